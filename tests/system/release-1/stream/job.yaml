model: {family: gpt2, layers: 1, heads: 2, width: 4, context: 8, dropout: 0.1}
data: {train: story.txt, validation_fraction: 0.2}
train: {steps: 12, global_batch: 4, precision: fp32}
optimizer: {lr: 0.05}
report: {tensorboard: false, html: false}
preemption: {notice: none}

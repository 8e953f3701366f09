model: {family: mlp, hidden: [4]}
data: {train: flowers.csv, validation_fraction: 0.2, label_column: species}
train: {steps: 12, global_batch: 4, precision: fp32}
optimizer: {lr: 0.05, min_lr: 0.005, shard: true}
comm: {reduce: exact}
report: {tensorboard: false, html: false}
preemption: {notice: none}

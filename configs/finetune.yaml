# Teaches a small chat model to answer questions about dptrain. Run it from the repository's root;
# docs/finetuning.md walks through it.
model:
  from: HuggingFaceTB/SmolLM2-135M-Instruct
data:
  train: configs/data/faq.jsonl
  # The last eight lines, which ask each question in new words.
  validation_fraction: 0.25
  holdout: end
train:
  epochs: 6
  global_batch: 8
  eval_every: 6
optimizer:
  # High, so that a few steps are enough. For real data, start near 2e-5.
  lr: 2e-4
  warmup_steps: 10%
  weight_decay: 0

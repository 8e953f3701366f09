# An image classifier on Zalando Research's Fashion-MNIST: apt install dataset-fashion-mnist
model:
  family: mlp
  hidden: [256, 128, 100]
  dropout: 0.1
data:
  train: /usr/share/datasets/fashion-mnist/train-images-idx3-ubyte.gz
  train_labels: /usr/share/datasets/fashion-mnist/train-labels-idx1-ubyte.gz
  validation: /usr/share/datasets/fashion-mnist/t10k-images-idx3-ubyte.gz
  validation_labels: /usr/share/datasets/fashion-mnist/t10k-labels-idx1-ubyte.gz
train:
  epochs: 20
  global_batch: 256
  eval_every: 1175 # Five epochs.
optimizer:
  lr: 2e-3
  warmup_steps: 5%

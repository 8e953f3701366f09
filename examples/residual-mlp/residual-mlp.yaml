# The plugin beside this file, on Fashion-MNIST: apt install dataset-fashion-mnist
model:
  family: plugin
  library: build/libresidual-mlp.so
  options:
    width: 128
    blocks: 2
    dropout: 0.1
data:
  train: /usr/share/datasets/fashion-mnist/train-images-idx3-ubyte.gz
  train_labels: /usr/share/datasets/fashion-mnist/train-labels-idx1-ubyte.gz
  validation: /usr/share/datasets/fashion-mnist/t10k-images-idx3-ubyte.gz
  validation_labels: /usr/share/datasets/fashion-mnist/t10k-labels-idx1-ubyte.gz
train:
  epochs: 10
  global_batch: 256
  eval_every: 1175
optimizer:
  lr: 2e-3
  warmup_steps: 5%

"""PyTorch's side of the benchmarks must not time steps that are not finite."""

from types import SimpleNamespace

import pytest
import torch
from pytorch_ddp import Loss, build_gpt2, train
from workloads import batch, gpt2


def test_a_loss_that_is_not_finite_ends_the_peer():
    shape = {**gpt2(1, 1, 8, 8, 256), **batch(1, 8, 1)}
    model, args = (
        Loss(build_gpt2(shape)),
        SimpleNamespace(shape=shape, precision="fp32", device="cpu"),
    )
    optimizer = torch.optim.AdamW(model.parameters())
    assert len(train(model, model, optimizer, 2, args)) == 2
    model.model.transformer.ln_f.bias.data[0] = torch.nan
    with pytest.raises(SystemExit, match="loss is nan"):
        train(model, model, optimizer, 1, args)

"""Networks for tables and images against PyTorch, and the Fashion-MNIST recipe."""

import numpy as np
import pytest
import torch
from harness import BUILD, ROOT, assert_close
from tables import CLASSES, configure, flowers, plugin
from torch.nn import functional as F

ROWS = flowers()
NUMBERS = np.array([row[:3] for row in ROWS])
STANDARD = torch.tensor((NUMBERS - NUMBERS.mean(0)) / NUMBERS.std(0), dtype=torch.float32)
LABELS = torch.tensor([CLASSES.index(row[3]) for row in ROWS])
ACTIVATIONS = {
    "relu": F.relu,
    "gelu": lambda x: F.gelu(x, approximate="tanh"),
    "tanh": F.tanh,
    "silu": F.silu,
}


def linear(w, scope, x):
    return F.linear(x, w[f"{scope}.weight"], w.get(f"{scope}.bias"))


def norm(w, scope, x):
    if f"{scope}.bias" in w:
        return F.layer_norm(x, x.shape[-1:], w[f"{scope}.weight"], w[f"{scope}.bias"])
    return F.rms_norm(x, x.shape[-1:], w[f"{scope}.weight"], 1e-5)


def mlp(activation, kind="none"):
    def forward(w, x):
        for layer in range(2):
            x = linear(w, f"layers.{layer}.linear", x)
            x = ACTIVATIONS[activation](x if kind == "none" else norm(w, f"layers.{layer}.norm", x))
        return linear(w, "head", x)

    return {"family": "mlp", "hidden": [16, 7], "activation": activation, "norm": kind}, forward


def residual_mlp(w, x):
    x = linear(w, "stem", x)
    for scope in ("blocks.0", "blocks.1"):
        x = x + linear(
            w, f"{scope}.down", F.relu(linear(w, f"{scope}.up", norm(w, f"{scope}.norm", x)))
        )
    return linear(w, "head", norm(w, "norm", x))


def tangle(w, x):
    a = F.tanh(linear(w, "a", x))
    stream = F.silu(ACTIVATIONS["gelu"](linear(w, "b", 2 * a)) + a) + 2 * a
    gates, ups = linear(w, "c", norm(w, "norm", stream)).chunk(2, -1)
    return linear(w, "head", F.silu(gates) * ups + stream + F.relu(linear(w, "skip", x)) + a)


MODELS = {
    "relu": (*mlp("relu"), "classify"),
    "gelu": (*mlp("gelu"), "regress"),
    "tanh, layer norm": (*mlp("tanh", "layer"), "regress"),
    "silu, rms norm": (*mlp("silu", "rms"), "classify"),
    "residual_mlp": (plugin(BUILD / "libdp_example_plugin.so", width=12), residual_mlp, "classify"),
    "tangle": (plugin(kind="tangle"), tangle, "classify"),
}


@pytest.fixture(params=MODELS)
def twin(request, work, device):
    """PyTorch's copy of the initial weights, and its loss over all rows."""
    model, forward, task = MODELS[request.param]
    data = {"train": "flowers.csv", "label_column": "species"}
    train = {"global_batch": 60, "micro_batch": 13, "label_smoothing": 0.1 * (task == "classify")}
    if task == "regress":
        data |= {"label_column": "weight_g", "ignore_columns": "species"}
    configure(work, model, data, train=train, optimizer={"schedule": "constant"})
    first = work.train("train.steps=1", "optimizer.lr=0", device=device).weights
    weights = {name: torch.tensor(weight, requires_grad=True) for name, weight in first.items()}
    if task == "regress":
        return weights, lambda: F.mse_loss(forward(weights, STANDARD[:, :2]), STANDARD[:, 2:])
    return weights, lambda: F.cross_entropy(forward(weights, STANDARD), LABELS, label_smoothing=0.1)


def test_every_gradient_and_twenty_losses(work, device, twin):
    weights, loss = twin
    rate = 2.0**30  # So long a step that the weights' own rounding vanishes beside it.
    sgd = (
        "optimizer.name=sgd",
        f"optimizer.lr={rate}",
        "optimizer.weight_decay=0",
        "optimizer.clip_norm=0",
    )
    moved = work.train("train.steps=1", *sgd, ranks=2, device=device).weights
    loss().backward()
    errors = [
        (((w.detach() - torch.tensor(moved[name])) / rate - w.grad).norm() / w.grad.norm()).item()
        for name, w in weights.items()
    ]
    assert_close(errors, [0] * len(errors), 1e-4)
    optimizer, losses = torch.optim.AdamW(weights.values(), 0.01, (0.9, 0.95), weight_decay=0), []
    for _ in range(20):
        optimizer.zero_grad()
        losses.append(loss())
        losses[-1].backward()
        torch.nn.utils.clip_grad_norm_(weights.values(), 1)
        optimizer.step()
    run = work.train(
        "train.steps=20", "optimizer.lr=0.01", "optimizer.weight_decay=0", device=device
    )
    expected = [each.item() for each in losses]
    apart = np.abs(np.subtract(run.losses, expected)).max()
    print(f"gradients within {max(errors):.1e}, losses {apart:.1e}")
    assert_close(run.losses, expected, 1e-4)


def test_the_fashion_mnist_recipe(work):
    recipe = {"config": ROOT / "configs/fashion-mnist.yaml", "timeout": 900}
    full, half = (work.train(f"train.precision={p}", ranks=2, **recipe) for p in ("fp32", "bf16"))
    accuracy, in_bf16 = (run.column("accuracy", "eval")[-1] for run in (full, half))
    print(f"accuracy {accuracy} in fp32 and {in_bf16} in bf16")
    assert accuracy >= 0.883 and abs(in_bf16 - accuracy) <= 0.005
    again = (
        f"model.from={full.folder}/model",
        "optimizer.lr=0",
        "train.epochs=0.001",
        "train.precision=fp32",
    )
    (on_three,) = work.train(*again, ranks=3, **recipe).events("eval")
    assert (on_three["samples"], on_three["accuracy"]) == (10_000, accuracy)

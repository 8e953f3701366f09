"""The shorter precisions against fp32, and against PyTorch's autocast and GradScaler."""

import copy

import numpy as np
import pytest
import torch
from harness import ROOT, assert_close, sample_text
from test_pytorch import cosine_after_warm_up, initial_model, loss_on, make_optimizer

TEXT, BATCH, LENGTH, RATE = sample_text(20_000), 5, 32, 1e-3
SETTINGS = (f"optimizer.lr={RATE}", "optimizer.warmup_steps=4")
# PyTorch has no TF32 on a CPU. fp16 has the same ten bits of fraction.
AUTOCAST = {"tf32": torch.float16, "bf16": torch.bfloat16, "fp16": torch.float16}


@pytest.fixture(autouse=True)
def configure(work):
    work.write("text.txt", TEXT)
    work.configure(
        model={"layers": 2, "heads": 4, "width": 64, "context": LENGTH},
        data={"shuffle": False},
        train={"global_batch": BATCH},
    )


def train_in_pytorch(model, dtype=None, scaler=None, overflows=()):
    """The losses and scales of 20 steps. Those in `overflows` get an infinite gradient."""
    scaler = scaler or torch.amp.GradScaler("cpu", enabled=dtype == torch.float16)
    optimizer = make_optimizer("adamw", model, RATE)
    losses, scales = [], []
    for index in range(20):
        for group in optimizer.param_groups:
            group["lr"] = RATE * cosine_after_warm_up(index)
        with torch.autocast("cpu", dtype, enabled=dtype is not None):
            loss = loss_on(model, TEXT, LENGTH, range(index * BATCH, (index + 1) * BATCH))
        losses.append(loss.item())
        scales.append(scaler.get_scale())
        scaler.scale(loss).backward()
        if index in overflows:
            model.transformer.ln_f.bias.grad[0] = torch.inf
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
    return np.array(losses), scales


def distances(work, device, precision, seed):
    """The largest distance of a step's loss from fp32's: dptrain's, and PyTorch's."""
    first = initial_model(work, device, seed)
    exact, _ = train_in_pytorch(copy.deepcopy(first))
    autocast, _ = train_in_pytorch(first, AUTOCAST[precision])
    fp32, short = (
        work.train(*SETTINGS, seed, f"train.precision={name}", device=device).losses
        for name in ("fp32", precision)
    )
    return np.abs(np.subtract(short, fp32)).max(), np.abs(autocast - exact).max()


@pytest.mark.parametrize("precision", AUTOCAST)
def test_losses_stay_as_close_to_fp32_as_autocast_does(work, device, precision):
    """Over three seeds, since autocast's own distance varies sevenfold between them."""
    if (device, precision) == ("cpu", "tf32"):
        pytest.skip("a CPU has no tf32")
    each = [distances(work, device, precision, f"run.seed={seed}") for seed in (1, 2, 3)]
    ours, theirs = np.mean(each, axis=0)
    print(f"{precision}: {ours:.1e} from fp32's losses, and autocast {theirs:.1e}")
    assert 0 < ours <= 2 * theirs


@pytest.mark.parametrize("growth, backoff, window", [(2, 0.5, 2), (8, 0.25, 3)])
def test_the_scale_moves_as_gradscalers_does(work, device, growth, backoff, window):
    """A scale that is too high plants overflows here, and PyTorch gets them in the same steps."""
    rules = {"": 2**22, "_growth": growth, "_backoff": backoff, "_window": window}
    scaling = [f"train.loss_scale{key}={value}" for key, value in rules.items()]
    run = work.train(*SETTINGS, "train.precision=fp16", *scaling, ranks=2, device=device)
    overflows = {index for index, skipped in enumerate(run.column("skipped")) if skipped}
    scaler = torch.amp.GradScaler("cpu", 2**22, growth, backoff, window)
    losses, scales = train_in_pytorch(initial_model(work, device), None, scaler, overflows)
    print(f"overflows in steps {sorted(index + 1 for index in overflows)}")
    assert max(overflows) >= len(overflows) >= 3 and run.column("loss_scale") == scales
    assert_close(run.losses, losses, 1e-3)  # So Adam, too, counts only the steps that it took.


def test_the_quickstart_ends_at_the_same_loss(work):
    def final_loss(precision):
        run = work.train(
            f"train.precision={precision}",
            config=ROOT / "configs/quickstart.yaml",
            ranks=2,
            timeout=900,
        )
        return run.column("loss", "eval")[-1]

    losses = {name: final_loss(name) for name in ("fp32", "bf16", "fp16")}
    print(f"validation losses: {losses}")
    assert_close([losses["bf16"], losses["fp16"]], [losses["fp32"]] * 2, 0.005 * losses["fp32"])

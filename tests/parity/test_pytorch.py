"""dptrain against PyTorch and Transformers, from the same weights and batches."""

import math

import numpy as np
import pytest
import torch
from harness import assert_close, sample_text
from transformers import AutoModelForCausalLM, AutoTokenizer

TEXT = sample_text(20_000)
BATCH = 5
SHAPES = {
    "even": {"layers": 2, "heads": 4, "width": 64, "context": 32},
    "odd": {"layers": 3, "heads": 3, "width": 21, "context": 41, "vocab_size": 263},
}
LENGTHS = {"even": 32, "odd": 37}
SPLIT = {"ranks": 2}
# One plain SGD step, so long that the weights' own rounding vanishes beside it.
LONG_RATE = 2.0**30
SGD = {"name": "sgd", "lr": LONG_RATE, "schedule": "constant", "weight_decay": 0, "clip_norm": 0}
LONG_STEP = ("train.steps=1", *(f"optimizer.{key}={value}" for key, value in SGD.items()))


@pytest.fixture(params=SHAPES)
def length(request, work):
    work.write("text.txt", TEXT)
    work.configure(
        model=SHAPES[request.param],
        data={"shuffle": False, "sequence_length": LENGTHS[request.param]},
        train={"global_batch": BATCH, "micro_batch": 2},
    )
    return LENGTHS[request.param]


def load(run):
    model, report = AutoModelForCausalLM.from_pretrained(
        run.folder / "model", output_loading_info=True
    )
    assert not any(report.values()), report
    return model


def initial_model(work, device, *overrides):
    return load(work.train("train.steps=1", "optimizer.lr=0", *overrides, device=device))


def loss_on(model, text, length, samples):
    tokens = torch.tensor([list(text[i * length : (i + 1) * length + 1]) for i in samples])
    tokens = tokens.to(model.device)
    logits = model(tokens[:, :-1]).logits
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1).float(), tokens[:, 1:].flatten())


def relative_error(actual, expected):
    return ((actual - expected).norm() / expected.norm()).item()


def gradients_of(run, model):
    """Those of a LONG_STEP that started from this model."""
    moved, start = run.weights, dict(model.named_parameters())
    assert moved.keys() == start.keys()
    return {
        name: (weight.detach() - torch.tensor(moved[name], device=weight.device)) / LONG_RATE
        for name, weight in start.items()
    }


def test_every_gradient_of_step_1(work, length, device):
    model = initial_model(work, device)
    loss_on(model, TEXT, length, range(BATCH)).backward()
    ours = gradients_of(work.train(*LONG_STEP, **SPLIT, device=device), model)
    errors = {
        name: relative_error(ours[name], weight.grad) for name, weight in model.named_parameters()
    }
    print(f"{len(errors)} gradients, largest relative error {max(errors.values()):.1e}")
    assert {name: error for name, error in errors.items() if not error <= 1e-4} == {}


def make_optimizer(name, model, rate):
    groups = [
        {"params": [p for p in model.parameters() if p.dim() >= 2], "weight_decay": 0.1},
        {"params": [p for p in model.parameters() if p.dim() < 2], "weight_decay": 0.0},
    ]
    if name == "sgd":
        return torch.optim.SGD(groups, lr=rate, momentum=0.9)
    return torch.optim.AdamW(groups, lr=rate, betas=(0.9, 0.95), eps=1e-8)


def cosine_after_warm_up(index):
    step = min(index + 1, 19.5)  # The last step is taken half a step before the end.
    return step / 4 if step <= 4 else 0.5 * (1 + math.cos(math.pi * (step - 4) / 16))


# The rates avoid loss spikes, across which PyTorch's own fp32 and fp64 runs differ by over 1e-4.
# The narrower model needs a higher one to learn as much.
RATES = {"adamw": {32: 1e-3, 37: 2e-3}, "sgd": {32: 0.05, 37: 0.05}}


@pytest.mark.parametrize("name", RATES)
def test_20_steps(work, length, device, name):
    rate = RATES[name][length]
    model = initial_model(work, device)
    optimizer = make_optimizer(name, model, rate)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, cosine_after_warm_up)
    losses, norms = [], []
    for first in range(0, 20 * BATCH, BATCH):
        loss = loss_on(model, TEXT, length, range(first, first + BATCH))
        loss.backward()
        losses.append(loss.item())
        norms.append(torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0).item())
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    settings = (f"optimizer.name={name}", f"optimizer.lr={rate}", "optimizer.warmup_steps=4")
    run = work.train(*settings, **SPLIT, device=device)
    print(f"largest loss difference {np.abs(np.subtract(run.losses, losses)).max():.1e}")
    assert losses[-1] < losses[0] - 0.5 and max(norms) > 1
    assert_close(run.losses, losses, 1e-4)
    assert_close(np.divide(run.column("grad_norm"), norms), [1] * 20, 1e-4)


def test_transformers_gets_the_same_validation_loss(work, length, device):
    held_out = sample_text(11 * length + 5, seed=1)
    work.write("held out.txt", held_out)
    options = ("train.steps=8", "model.dropout=0.1", "data.validation=held out.txt")
    run = work.train(*options, **SPLIT, device=device)
    expected = loss_on(load(run), held_out, length, range(11)).item()
    print(f"validation loss {run.column('loss', 'eval')[0]:.7f}, Transformers {expected:.7f}")
    assert_close(run.column("loss", "eval"), [expected], 1e-5)


def test_the_exported_tokenizer_maps_bytes_to_themselves(work):
    tokenizer = AutoTokenizer.from_pretrained(work.train("train.steps=1").folder / "model")
    text = "".join(map(chr, range(0x800))) + " two  spaces .\r\n梯度 🙂"
    assert tokenizer(text).input_ids == list(text.encode())
    assert tokenizer.decode(list(text.encode())) == text

"""Published models, by their hub ids. dptrain goes first, so Transformers reads its downloads."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from harness import PROGRAM, ROOT, assert_close
from published import CHAT_MODEL, MODELS, require_published
from test_pytorch import load, loss_on, make_optimizer
from transformers import AutoModelForCausalLM, AutoTokenizer

LICENCE = Path("/usr/share/common-licenses/GPL-3").read_text()[:3500]
STEPS, LENGTH, RATE = 10, 48, 1e-4


@pytest.fixture(autouse=True)
def one_thread():
    """As for dptrain. With so few tokens, more would mostly wait for each other."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def generate(work, model, *options):
    words = [PROGRAM, "generate", model, "--json", "--greedy", "--max-tokens=24", *options]
    result = work.start(words).finish(timeout=900)  # It may have to download.
    assert result.status == 0, result.stderr
    return json.loads(result.stdout)


def assert_same_text(result, model, tokenizer, prompt_ids):
    prompt = torch.tensor([prompt_ids])
    ids = model.generate(prompt, max_new_tokens=24, do_sample=False)[0, len(prompt_ids) :].tolist()
    print(repr(result["text"]))
    assert (result["prompt_ids"], result["ids"]) == (prompt_ids, ids)
    assert result["text"] == tokenizer.decode(ids, skip_special_tokens=True)


def fine_tune(model, ids):
    optimizer, losses = make_optimizer("adamw", model, RATE), []
    for group in optimizer.param_groups:
        group["fused"] = True  # Several times faster.
    for step in range(STEPS):
        loss = loss_on(model, ids, LENGTH, [step])
        loss.backward()
        losses.append(loss.item())
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
    return losses


@pytest.mark.parametrize("name", MODELS)
def test_text_loss_fine_tuning_and_export(work, name):
    require_published(name)
    prompt = "The capital of France, in the café's opinion, is"
    text = generate(work, name, "--prompt", prompt)
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    assert_same_text(text, model, tokenizer, tokenizer(prompt).input_ids)

    work.write("text.txt", LICENCE)
    config = work.configure(
        data={"shuffle": False, "sequence_length": LENGTH, "cache_dir": "cache"},
        train={"steps": STEPS, "global_batch": 1},
        optimizer={"lr": RATE, "schedule": "constant"},
    )
    work.write("config.yaml", json.dumps({**config, "model": {"from": name}, "comm": {}}))
    run = work.start_training().finish(timeout=900)
    assert run.status == 0, run.stderr
    ids = tokenizer(LICENCE).input_ids
    losses = fine_tune(model, ids)
    differences = np.abs(np.subtract(run.losses, losses))
    print(
        f"loss differs by {differences[0]:.1e}, and over {STEPS} steps by {differences.max():.1e}"
    )
    assert_close(run.losses[:1], losses[:1], 1e-4)
    assert_close(run.losses, losses, 1e-3)

    with torch.no_grad():
        after = [loss_on(m, ids, LENGTH, [STEPS]).item() for m in (load(run), model)]
    assert_close(after[:1], after[1:], 1e-3)
    exported = AutoTokenizer.from_pretrained(run.folder / "model")
    assert exported(LICENCE).input_ids == ids
    assert exported.chat_template == tokenizer.chat_template
    shutil.rmtree(run.folder)


def test_the_shipped_recipe_runs_and_its_model_chats(work):
    require_published(CHAT_MODEL)
    (work.path / "configs").symlink_to(ROOT / "configs")
    check = work.execute([PROGRAM, "check", "-n", 8, "--gpu-memory=24GiB", "configs/finetune.yaml"])
    assert check.status == 0, check.stderr
    job = work.start_training("data.cache_dir=cache", config="configs/finetune.yaml")
    run = job.finish(timeout=900)
    assert run.status == 0 and len(run.losses) == 18, run.stderr
    tokenizer, model = AutoTokenizer.from_pretrained(run.folder / "model"), load(run)
    # It keeps what it knew, and has learnt what it was taught.
    for question, phrase in [
        ("What is the capital of France?", "Paris"),
        ("What is dptrain?", "data-parallel trainer"),
    ]:
        answer = generate(work, run.folder, "--chat", "--prompt", question)
        prompt = tokenizer.apply_chat_template(
            [{"role": "user", "content": question}], add_generation_prompt=True, return_dict=False
        )
        assert_same_text(answer, model, tokenizer, prompt)
        assert phrase in answer["text"] and answer["stop"] == "end"
    shutil.rmtree(run.folder)

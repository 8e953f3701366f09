"""usage: read_exports.py TEXT FOLDER...

Prints, as JSON, what the Transformers on the path and llama.cpp's converter make of each folder.
"""

import json
import sys

import gguf
import torch
import transformers


def read(folder, text):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, output_loading_info=True
    )
    assert not any(report.values()), report
    inputs = tokenizer(text, return_tensors="pt")
    with torch.no_grad():
        loss = model(**inputs, labels=inputs.input_ids).loss.item()
    written = model.generate(**inputs, max_new_tokens=4, do_sample=False)
    ids = inputs.input_ids[0].tolist()
    return {
        "prompt_ids": ids,
        "ids": written[0, len(ids) :].tolist(),
        "loss": loss,
        "end": tokenizer.eos_token_id,
        "gguf_end": gguf.SpecialVocab(folder).special_token_ids.get("eos"),
    }


def attempt(folder, text):
    try:
        return read(folder, text)
    except (ValueError, TypeError, AttributeError, AssertionError) as error:
        return {"error": repr(error)}


if __name__ == "__main__":
    results = {folder: attempt(folder, sys.argv[1]) for folder in sys.argv[2:]}
    print(json.dumps({"version": transformers.__version__, **results}))

"""The models and batches on which dptrain and PyTorch are compared."""

import statistics

MODEL_KEYS = (
    "family",
    "layers",
    "heads",
    "kv_heads",
    "width",
    "ffn_width",
    "context",
    "vocab_size",
)


def gpt2(layers, heads, width, context, vocab_size):
    sizes = {"layers": layers, "heads": heads, "width": width}
    return {"family": "gpt2", **sizes, "context": context, "vocab_size": vocab_size}


def llama(layers, heads, width, context, vocab_size, **more):
    return {**gpt2(layers, heads, width, context, vocab_size), "family": "llama", **more}


def batch(micro_batch, sequence, micro_batches):
    return {"micro_batch": micro_batch, "sequence": sequence, "micro_batches": micro_batches}


TINY = gpt2(4, 4, 128, 64, 256)
GPT2_124M = gpt2(12, 12, 768, 1024, 50257)
SMOLLM2_135M = llama(30, 9, 576, 8192, 49152, kv_heads=3, ffn_width=1536)
QWEN25_05B = llama(24, 14, 896, 32768, 151936, kv_heads=2, ffn_width=4864)  # Without QKV bias.

WORKLOADS = {
    "quickstart": {**TINY, **batch(6, 64, 1), "steps": 120},
    "tiny": {**TINY, **batch(12, 64, 1), "steps": 80},
    "gpt2-124m": {**GPT2_124M, **batch(2, 256, 2), "steps": 3},
    "smollm2-135m": {**SMOLLM2_135M, **batch(1, 512, 2), "steps": 3},
}


def config_of(shape, precision, data):
    """For dptrain. It lacks only the run section."""
    tied = {"tie_embeddings": True} if shape["family"] == "llama" else {}
    return {
        "model": {key: shape[key] for key in MODEL_KEYS if key in shape} | tied,
        "data": {"train": str(data), "sequence_length": shape["sequence"]},
        "train": {
            "steps": shape["steps"],
            "micro_batch": shape["micro_batch"],
            "accumulation_steps": shape["micro_batches"],
            "precision": precision,
        },
        "optimizer": {"lr": 1e-4, "schedule": "constant"},
    }


def steady_rate(shape, seconds):
    """Tokens a second on one rank, from each step's time."""
    tokens = shape["micro_batch"] * shape["micro_batches"] * shape["sequence"]
    return tokens / statistics.median(seconds[max(1, len(seconds) // 4) :])


def flops_per_token(shape):
    width, layers = shape["width"], shape["layers"]
    key_width = width // shape["heads"] * shape.get("kv_heads", shape["heads"])
    hidden = 3 * shape["ffn_width"] if shape["family"] == "llama" else 8 * width
    weights = width * (layers * (2 * width + 2 * key_width + hidden) + shape["vocab_size"])
    return 6 * weights + 12 * layers * shape["sequence"] * width

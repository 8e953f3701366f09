"""A small table of flowers, and configs for models of rows."""

import csv
import io
import json

import numpy as np
from harness import BUILD, PROGRAM

NAMES = ["Petal length", "stem", "weight_g", "species"]
CLASSES = ["daisy", "Iris, wild", "rosé"]
TEST_PLUGIN = BUILD / "tests/libtest_plugin.so"


def flowers(count=60, seed=0):
    """Sorted by class, as such files often are."""
    draw = np.random.default_rng(seed)
    kinds = np.arange(count) * 3 // count
    numbers = draw.normal([5, -1, 1500], [0.4, 0.3, 200], (count, 3)) + np.outer(kinds, [2, 1, 0])
    return [
        [*map(float, row.round(2)), CLASSES[kind]] for row, kind in zip(numbers, kinds, strict=True)
    ]


def as_csv(rows, names=NAMES, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows([names, *rows])
    return text.getvalue()


def configure(work, model=None, data=None, **sections):
    config = {
        "model": model or {"family": "mlp", "hidden": [8]},
        "data": data or {"train": "flowers.csv", "label_column": "species"},
        "train": {"steps": 12, "global_batch": 10, "precision": "fp32"},
        "optimizer": {"lr": 0.05},
        "comm": {"bucket_size": "1KiB"},
    }
    for name, keys in sections.items():
        config.setdefault(name, {}).update(keys)
    work.write("flowers.csv", as_csv(flowers()))
    work.write("config.yaml", json.dumps(config, indent=1))


def plugin(library=TEST_PLUGIN, **options):
    return {"family": "plugin", "library": str(library), "options": options}


def model_config(run):
    return json.loads((run.folder / "model/config.json").read_text())


def predict(work, *arguments, **options):
    return work.execute([PROGRAM, "predict", *arguments], **options)


def predictions(work, *arguments, **options):
    result = predict(work, *arguments, **options)
    assert result.status == 0, result.stderr
    return list(csv.DictReader(io.StringIO(result.stdout)))

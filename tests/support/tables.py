"""Small tables, and reading them."""

from pathlib import Path

import numpy as np
import pandas as pd

import spikewright as sw
from spikewright.tasks.source import Source
from spikewright.tasks.tables.dataset import Dataset
from support.paths import DATA

CASES = DATA / "tables"
BRIEF = sw.NEAT(generations=2, population=8)


def frame(rows=60):
    rng = np.random.default_rng(0)
    kind = np.arange(rows) % 3
    return pd.DataFrame(
        {
            "größe": (kind + rng.normal(0, 0.2, rows)).round(2),
            "weight": rng.normal(1500, 600, rows).round(1),
            "colour": rng.choice(["red", "dark, blue", "grün"], rows),
            "kind": np.array(["café", "None", "thé"])[kind],
        }
    )


def houses(rows=200):
    rng = np.random.default_rng(0)
    area, age = rng.uniform(30, 200, rows).round(1), rng.uniform(0, 80, rows).round(1)
    price = (3 * area - 2 * age + 500 + rng.normal(0, 20, rows)).round(2)
    return pd.DataFrame({"area": area, "age": age, "price": price})


def read(file, target="kind", **options):
    return Dataset.read(str(file), target, sw.Table(**options), 0)


def features_in(table, schema, usual):
    return Source(task="t.csv", table=usual).questions(table, schema)[0].features


def written(text, name="t.csv", encoding="utf-8"):
    Path(name).write_bytes(text.encode(encoding))
    return name

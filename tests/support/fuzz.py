"""Feed the readers damaged copies of the stored agents, runs or graphs, under a cap on memory.

A file is cut, has bits flipped, or gets wrong content under a good checksum. It must then work, or
be refused with a `SpikewrightError`. The exit status is the number of files that did neither.
"""

import argparse
import json
import resource
import shutil
import sys
import tempfile
import time
import tomllib
import traceback
import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w

import spikewright as sw
from spikewright.core import storage
from spikewright.training.resolving import Resolver, draft_of

STORED = Path(__file__).parent.parent / "data" / "0.1.0"
CAP_BYTES = 3 * 2**30
ODD_NUMBERS = [0, 1, -1, 2, 3, 7, 255, 10**4, 10**9, 2**31, 2**63 - 1, -(2**63), 0.5, 1e300]
ODD_VALUES = [*ODD_NUMBERS, float("nan"), True, "", "none", "x" * 999, [], [[]], {}, {"name": 1}]


def places(tree: Any) -> Iterator[tuple[Any, Any]]:
    for key in list(tree) if isinstance(tree, dict) else range(len(tree)):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from places(tree[key])


def alter_tree(tree: Any, rng: np.random.Generator) -> str:
    spots = list(places(tree))
    parent, key = spots[rng.integers(len(spots))]
    if rng.random() < 0.15:
        del parent[key]
        return f"without {key}"
    values = ODD_NUMBERS if type(parent[key]) is int and rng.random() < 0.7 else ODD_VALUES
    value = values[rng.integers(len(values))]
    parent[key] = parent[key] * 2 if isinstance(parent[key], list) and value == 2 else value
    return f"{key} = {parent[key]!r:.40}"


def alter_arrays(arrays: storage.Arrays, rng: np.random.Generator) -> str:
    name = sorted(arrays)[rng.integers(len(arrays))]
    array, way = arrays.pop(name).copy(), rng.integers(10)
    if way > 5 and array.size:
        numbers = [*ODD_NUMBERS, np.nan] if array.dtype.kind == "f" else ODD_NUMBERS
        value = numbers[rng.integers(len(numbers))]
        array.flat[rng.integers(array.size)] = np.array(value).astype(array.dtype)
        arrays[name] = array
        return f"{name} has {value}"
    rows = np.atleast_1d(array)
    others = [rows[1:], rows[..., 1:], np.concatenate([rows] * 2), array[None], array.astype("f2")]
    if way < len(others):
        arrays[name] = others[way]
    return f"{name} in way {way}"


def alter_graph(file: Path, rng: np.random.Generator) -> str:
    import h5py

    with h5py.File(file, "r+") as root:
        root.visit((names := []).append)
        name, other = (names[each] for each in rng.integers(len(names), size=2))
        member, replacement = root[name], root[other]
        is_numeric = isinstance(member, h5py.Dataset) and member.dtype.kind in "iuf"
        arrays, change = {name: np.asarray(member[()])} if is_numeric else {}, f"without {name}"
        if is_numeric and rng.random() < 0.8:
            change = alter_arrays(arrays, rng)
        elif isinstance(replacement, h5py.Dataset):
            arrays, change = {name: replacement[()]}, f"{name} from {other}"
        del root[name]
        root.update(arrays)
    return change


def damage(file: Path, rng: np.random.Generator) -> str:
    content, way = bytearray(file.read_bytes()), rng.random()
    if way < 0.05:
        file.write_bytes(content[: rng.integers(len(content))])
        return "cut"
    if way < 0.15 or file.suffix == ".jsonl":
        content[rng.integers(len(content))] ^= 1 << rng.integers(8)
        file.write_bytes(content)
        return "flipped"
    if file.suffix == ".nir" and way < 0.4:  # HDF5 has no checksum, and much of a file is blank.
        for place in rng.choice(np.flatnonzero(content), 4):
            content[place] = rng.integers(256)
        file.write_bytes(content)
        return "scribbled on"
    if file.suffix == ".nir":
        return alter_graph(file, rng)
    if file.suffix == ".toml":
        change = alter_tree(draft := tomllib.loads(content.decode()), rng)
        file.write_text(tomli_w.dumps(draft))
        return change
    kind = file.stem if file.stem in ("agent", "checkpoint") else "journal"
    with storage.unpack(file, kind, 1) as (header, arrays):
        pass
    change = alter_tree(header, rng) if way < 0.55 else alter_arrays(arrays, rng)
    file.write_bytes(storage.pack(kind, 1, header, arrays))
    return change


def use_agent(folder: Path) -> None:
    agent, seen = sw.load(folder), sw.load(STORED / folder.name).design.observations
    agent.act(np.ones(seen.picture.shape if seen.picture else seen.size))
    json.dumps(sw.inspect(agent).summary())


def use_run(folder: Path) -> None:
    json.dumps([sw.Run(folder).metrics, sw.Run(folder).summary()])
    sw.resume(folder, threads=1, callback=lambda _: True, progress=False)


def use_experiment(folder: Path) -> None:
    with Resolver(None, 1) as resolver:
        resolver.resolve(draft_of(folder / "experiment.toml"))


def use_graph(folder: Path) -> None:
    agent = sw.load(folder / "graph.nir")
    agent.act(np.ones(agent.design.observations.size))
    json.dumps(sw.inspect(agent).summary())


GRAPHS = [(f"../nir/{name}", "graph.nir", use_graph) for name in ("convolutional", "recurrent")]
TARGETS = [
    *((name, "agent.*", use_agent) for name in ("neat", "table", "dqn", "dqn-image")),
    *((name, "experiment.toml", use_experiment) for name in ("neat", "table", "dqn")),
    *((f"{name}-unfinished", "checkpoint.*", use_run) for name in ("neat", "dqn")),
    ("dqn-unfinished", "replay/*", use_run),
    ("neat", "metrics.jsonl", use_run),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=5000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--graphs", action="store_true", help="NIR files, which read slowly")
    options = parser.parse_args()
    targets = GRAPHS if options.graphs else TARGETS
    resource.setrlimit(resource.RLIMIT_DATA, (CAP_BYTES, CAP_BYTES))
    warnings.simplefilter("ignore")
    outcomes, slowest = Counter[str](), 0.0
    for number in range(options.files):
        name, pattern, use = targets[number % len(targets)]
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(shutil.copytree(STORED / name, Path(scratch, Path(name).name)))
            if number < len(targets):
                use(folder)  # Undamaged, it must work. This also loads the kernels.
                continue
            change = damage(
                min(folder.glob(pattern)), np.random.default_rng([options.seed, number])
            )
            began = time.process_time()
            try:
                use(folder)
                outcomes["worked"] += 1
            except sw.SpikewrightError:
                outcomes["refused"] += 1
                slowest = max(slowest, time.process_time() - began)
            except Exception:
                outcomes["failed"] += 1
                print(f"{number}: {name}/{pattern}, {change}", traceback.format_exc(limit=-2))
    print(json.dumps({**outcomes, "slowest_refusal_seconds": slowest}))
    sys.exit(min(outcomes["failed"], 100))


if __name__ == "__main__":
    main()

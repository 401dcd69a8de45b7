"""The agent file: from an agent's fields to a header and arrays, and back."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from spikewright.agents import migrations
from spikewright.agents.costs import Activity
from spikewright.core import storage
from spikewright.core.errors import SpikewrightError
from spikewright.engine.network import Network
from spikewright.model.design import Design
from spikewright.model.layers import Layer
from spikewright.model.neurons import Neuron
from spikewright.model.scaling import Scaling
from spikewright.tasks import paths
from spikewright.tasks.source import Source

AGENT_FILE = "agent.safetensors"
FORMAT_VERSION = 2

Fields = dict[str, Any]


def write(file: Path, fields: Fields) -> None:
    storage.write_atomically(file, packed(fields, file.parent))


def packed(fields: Fields, folder: Path) -> bytes:
    """The content of a file in `folder`."""
    header, arrays = pack(fields | {"source": paths.shareable(fields["source"], folder)})
    return storage.pack("agent", FORMAT_VERSION, header, arrays)


@contextmanager
def read(path: Path) -> Iterator[Fields]:
    """What the body refuses is blamed on the file."""
    if not (file := path).exists():
        raise SpikewrightError(f"{path} does not exist; give an agent file or a run folder")
    if path.is_dir() and not (file := path / AGENT_FILE).exists():
        raise SpikewrightError(
            f"{path} holds no agent; give one run's folder, and resume it if it is unfinished"
        )
    with storage.unpack(file, "agent", FORMAT_VERSION) as content:
        fields = unpack(*content)
        yield fields | {"source": paths.located(fields["source"], file.parent)}


def pack(fields: Fields) -> tuple[dict[str, Any], storage.Arrays]:
    neuron, layers = fields["design"].neuron, fields["network"].layers
    header = {
        "format": FORMAT_VERSION,
        **{
            name: fields[name] and fields[name].describe()
            for name in ("design", "source", "activity")
        },
        "layers": [layer.describe() for layer in layers],
    }
    if type(neuron).__module__ != Neuron.__module__:
        header["response"] = neuron.response()
    arrays = {name: fields[name] for name in ("scaling", "seen_rows") if fields[name] is not None}
    own = {number: layer.arrays() for number, layer in enumerate(layers)}
    return header, storage.flatten({"layers": own, **arrays})


def unpack(header: dict[str, Any], arrays: storage.Arrays) -> Fields:
    header, arrays = migrations.agent(header, arrays)
    design, saved = Design(**header["design"]), storage.unflatten(arrays)
    if "response" in header:
        _require_response(design.neuron, header["response"])
    if (seen := saved.get("seen_rows")) is not None and (seen.dtype != np.uint64 or seen.ndim != 1):
        raise ValueError("the hashes of its rows are not a vector of uint64")
    layers = enumerate(header["layers"])
    return {
        "design": design,
        "scaling": Scaling(**saved["scaling"]),
        "network": Network([Layer.restore(each, saved["layers"][str(n)]) for n, each in layers]),
        "source": Source(**header["source"]),
        "activity": None if header["activity"] is None else Activity(**header["activity"]),
        "seen_rows": seen,
    }


def _require_response(neuron: Neuron, saved: list[float]) -> None:
    if len(own := neuron.response()) != len(saved) or not np.allclose(own, saved):
        raise SpikewrightError(
            f"the equations of the neuron {neuron.name!r} have changed since training; "
            "bring the old ones back, and give the new ones another name"
        )

"""A network as a NIR graph whose forward Euler steps are ours."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np

from spikewright.agents.agent import Agent
from spikewright.agents.export.nir_layers import BUILDERS
from spikewright.agents.export.nir_nodes import PLAIN, READERS, Graph, nir
from spikewright.core import storage
from spikewright.core.errors import SpikewrightError
from spikewright.engine.network import Network

_SEAL = "spikewright_digest"
_READOUT = {False: "its sum over the window is Q", True: "the readout's potential"}


def write_nir(
    subject: Agent | Network, file: Path, target: str, dt: float | None
) -> dict[str, Any]:
    """The result has the time step, which by default is the target's own, and who may read it."""
    storage.require_folder(file.parent)
    _require_ours(file)
    network = subject.network if isinstance(subject, Agent) else subject
    first, last = network.layers[0], network.layers[-1]
    shape, spikes = first.input_shape, getattr(first, "takes_spikes", False)
    if isinstance(subject, Agent):
        shape, spikes = subject.design.input_shape, subject.design.input_is_spikes
    graph = Graph(target, dt, shape, spikes)
    for number, layer in enumerate(network.layers, 1):
        graph.suffix = str(number)
        if len(shape) > len(layer.input_shape):
            # Counted from the end, so that PyTorch's libraries may put a batch in front.
            start = 0 if target == PLAIN else -len(shape)
            graph.extend(flatten=nir.Flatten({"input": np.array(shape)}, start_dim=start))
        BUILDERS[type(layer)](graph, layer)
        shape, graph.carries_spikes = layer.output_shape, True
    graph.finish(shape)
    metadata = {
        _SEAL: _digest(graph),
        "dt": graph.dt,
        "target": target,
        "reader": READERS[target],
        "integration": "forward Euler, from v_leak",
        "input": f"each input's {'spike' if spikes else 'current'}",
        "output": "each output neuron's spike" if last.neuron else _READOUT[bool(last.rest)],
        **({"cycle": "it delays by one step"} if graph.has_cycle else {}),
        **(_coding(subject) if isinstance(subject, Agent) else {}),
    }
    file.parent.mkdir(parents=True, exist_ok=True)
    with storage.drafting(file) as draft:
        nir.write(draft, nir.NIRGraph(graph.nodes, graph.edges, metadata=metadata))
    return {"file": str(file), "time_step": graph.dt, "reader": READERS[target]}


def _coding(agent: Agent) -> dict[str, Any]:
    design, scaling = agent.design, agent.scaling._asdict()
    parts = {"design": design.describe(), "scaling": {n: e.tolist() for n, e in scaling.items()}}
    if design.has_receptors:
        table = design.encoder.receptors(design.neuron, design.observations.size)._asdict()
        parts["receptors"] = {name: np.nan_to_num(each).tolist() for name, each in table.items()}
    return {"window": design.window} | {name: json.dumps(each) for name, each in parts.items()}


def _digest(graph: Any) -> str:
    content = hashlib.sha256(json.dumps(sorted(map(list, graph.edges))).encode())
    for name, node in sorted(graph.nodes.items()):
        for field, value in sorted(vars(node).items()):
            if isinstance(value, np.ndarray) and value.dtype.kind == "f":
                content.update(f"{name}.{field}".encode() + value.tobytes())
    return content.hexdigest()


def _require_ours(file: Path) -> None:
    if not (file.exists() or file.is_symlink()):
        return
    try:
        graph = nir.read(file)
        is_ours = graph.metadata[_SEAL] == _digest(graph)
    except Exception:
        is_ours = False
    if not is_ours:
        raise SpikewrightError(
            f"{file} was not written by an export, or has been edited since; choose another file"
        )

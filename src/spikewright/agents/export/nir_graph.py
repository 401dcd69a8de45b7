"""A network as a NIR graph whose forward Euler steps are ours."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from spikewright.agents import file as agent_file
from spikewright.agents.agent import Agent
from spikewright.agents.export.nir_layers import BUILDERS
from spikewright.agents.export.nir_nodes import PLAIN, READERS, Graph, nir
from spikewright.agents.importing import nir_file
from spikewright.agents.importing.nir_file import COPY, SEAL
from spikewright.core import storage
from spikewright.core.errors import SpikewrightError
from spikewright.engine.network import Network

_READOUT = {False: "its sum over the window is Q", True: "the readout's potential"}


def write_nir(
    network: Network, agent: Agent | None, file: Path, target: str, dt: float | None
) -> dict[str, Any]:
    """The result has the time step, which by default is the target's own, and who may read it."""
    storage.require_folder(file.parent)
    _require_ours(file)
    first, last = network.layers[0], network.layers[-1]
    shape, spikes = first.input_shape, getattr(first, "takes_spikes", False)
    if agent:
        # A convolution may take plain features, and a bare network has no encoder to go by.
        shape = max(agent.design.input_shape, first.input_shape, key=len)
        spikes = agent.design.input_is_spikes or (spikes and agent.source.is_import)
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
        SEAL: nir_file.digest({name: vars(e) for name, e in graph.nodes.items()}, graph.edges),
        "dt": graph.dt,
        "target": target,
        "reader": READERS[target],
        "integration": "forward Euler, from v_leak",
        "input": f"each input's {'spike' if spikes else 'current'}",
        "output": "each output neuron's spike" if last.neuron else _READOUT[bool(last.rest)],
        **({"cycle": "it delays by one step"} if graph.has_cycle else {}),
        **(_coding(agent) | _copy(agent, file.parent) if agent else {}),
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


def _copy(agent: Agent, folder: Path) -> dict[str, Any]:
    """NIR has no codings, so this is what loads back as the agent."""
    return {COPY: np.frombuffer(agent_file.packed(vars(agent), folder), np.uint8)}


def _require_ours(file: Path) -> None:
    if not (file.exists() or file.is_symlink()):
        return
    try:
        with storage.blaming(file, "NIR"):
            is_ours = file.is_file() and nir_file.Graph.read(file).is_unedited_export
    except SpikewrightError:
        is_ours = False
    if not is_ours:
        raise SpikewrightError(
            f"{file} was not written by an export, or has been edited since; choose another file"
        )

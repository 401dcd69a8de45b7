"""A network as a NIR graph whose forward Euler steps are ours."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np

from spikewright.agents.agent import Agent
from spikewright.agents.export.nir_nodes import PLAIN, SNNTORCH, Graph, Membrane, inexpressible, nir
from spikewright.core import storage
from spikewright.core.errors import SpikewrightError
from spikewright.engine.network import Network
from spikewright.model.layers import FeedForward

MAX_NEURONS = 16_384  # NIR's matrices are dense.
_SEAL = "spikewright_digest"


def write_nir(subject: Agent | Network, file: Path, target: str, dt: float | None) -> float:
    """The result is the time step, which by default is the target's own."""
    storage.require_folder(file.parent)
    _require_ours(file)
    agent = subject if isinstance(subject, Agent) else None
    network = subject.network if isinstance(subject, Agent) else subject
    if isinstance(network, FeedForward):
        assert agent is not None
        graph, coding = _deep(agent, network, target, dt)
    else:
        graph, coding = _recurrent(agent, network, target, dt)
    graph.keep_from_norse()
    metadata = {
        _SEAL: _digest(graph),
        "dt": graph.dt,
        "target": target,
        "integration": "forward Euler, from v_leak",
        **coding,
    }
    if agent:
        design, scaling = (
            agent.design,
            {name: each.tolist() for name, each in agent.scaling._asdict().items()},
        )
        metadata |= {
            "window": design.window,
            "design": json.dumps(design.describe()),
            "scaling": json.dumps(scaling),
        }
    file.parent.mkdir(parents=True, exist_ok=True)
    with storage.drafting(file) as draft:
        nir.write(draft, nir.NIRGraph(graph.nodes, graph.edges, metadata=metadata))
    return graph.dt


def _recurrent(
    agent: Agent | None, network: Network, target: str, dt: float | None
) -> tuple[Graph, dict[str, str]]:
    neuron, size = network.neuron, network.neurons
    gain = Membrane.of(neuron).gain
    if size > MAX_NEURONS:
        raise inexpressible(f"more than {MAX_NEURONS:,} sparsely joined neurons")
    inputs, outputs, pulses, coding = (
        size,
        slice(0, size),
        False,
        {"input": "each neuron's current"},
    )
    if agent:
        design, inputs = agent.design, agent.design.inputs
        table = design.encoder.receptors(neuron, design.observations.size)
        outputs, pulses = slice(inputs, inputs + design.outputs), bool(table.spike)
        receptors = {name: np.nan_to_num(value).tolist() for name, value in table._asdict().items()}
        coding = {
            "input": f"each input neuron's {'spike' if pulses else 'current'}",
            "receptors": json.dumps(receptors),
        }
    weights = np.zeros((size, size), np.float32)
    weights[network.post, network.pre] = network.weights * gain / (1 - neuron.synaptic_decay)
    if pulses and (weights[:inputs].any() or network.bias[:inputs].any()):
        raise inexpressible(
            "synapses into an input that the encoder makes fire (set recurrent=false)"
        )
    graph, has_currents = Graph(target, dt, (inputs,)), not pulses or network.bias.any()
    # One path leads to the neurons, since Norse would run a second a step late.
    decay, last = neuron.synaptic_decay * has_currents, "input"
    if pulses:
        last = graph.chain(last, input_weights=nir.Linear(weights[:, :inputs].copy()))
        last = graph.synapse(last, "input_synapses", decay, size)
    if has_currents:
        entry = np.eye(size) if pulses else np.eye(size, inputs) * gain
        bias = network.bias * np.float32(gain)
        last = graph.chain(last, currents=nir.Affine(entry.astype(np.float32), bias))
    neurons = graph.neurons(neuron, (size,), with_synapse=not has_currents)
    last = graph.chain(last, neurons=neurons, weights=nir.Linear(weights))
    last = graph.synapse(last, "synapses", decay, size)
    if target == SNNTORCH and not decay:  # Its importer fails on a cycle of two nodes.
        last = graph.chain(last, relay=nir.Linear(np.eye(size, dtype=np.float32)))
    graph.chain(last, neurons=None)
    chosen = np.eye(size, dtype=np.float32)[outputs]
    graph.chain("neurons", outputs=nir.Linear(chosen), output=nir.Output(np.array([len(chosen)])))
    if target == SNNTORCH:
        graph.number_nodes()
    return graph, coding | {
        "output": "each output neuron's spike",
        "cycle": "it delays by one step",
    }


def _deep(
    agent: Agent, network: FeedForward, target: str, dt: float | None
) -> tuple[Graph, dict[str, str]]:
    design, last = agent.design, "input"
    graph, shape = Graph(target, dt, design.input_shape), design.input_shape
    for number, (layer, sent) in enumerate(zip(network.layers, network.shapes[1:], strict=True), 1):
        own = layer.neuron
        factor = np.float32(Membrane.of(own).gain / (1 - own.synaptic_decay) if own else 1)
        weights, bias, nodes = layer.weights * factor, layer.bias * factor, {}
        if weights.ndim == 4:
            nodes[f"weights{number}"], shape = (
                nir.Conv2d(shape[1:], weights, layer.stride, 0, 1, 1, bias),
                sent,
            )
        else:
            if len(shape) > 1:
                # Counted from the end, so that PyTorch's libraries may put a batch in front.
                start = 0 if target == PLAIN else -len(shape)
                nodes["flatten"] = nir.Flatten({"input": np.array(shape)}, start_dim=start)
            nodes[f"weights{number}"], shape = nir.Affine(weights, bias), sent[:1]
        if layer.neuron:
            nodes[f"neurons{number}"] = graph.neurons(layer.neuron, shape, with_synapse=True)
        last = graph.chain(last, **nodes)
    graph.chain(last, output=nir.Output(np.array(shape)))
    return graph, {
        "input": f"the {design.encoder.name} encoder's",
        "output": "its sum over the window is Q",
    }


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

"""The agent in a NIR file."""

import math
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from spikewright.agents import file as agent_file
from spikewright.agents.importing import bare
from spikewright.agents.importing.nir_file import COPY, Graph, Node
from spikewright.agents.importing.nir_neurons import LEAKY, SPIKING, Dialect, GraphOptions
from spikewright.core import storage
from spikewright.core.errors import SpikewrightError
from spikewright.engine.network import Network
from spikewright.model.folding import Chain
from spikewright.tasks import paths


def _convolve(chain: Chain, node: Node) -> None:
    geometry = node["stride"], node["padding"], node["dilation"], int(node["groups"])
    chain.convolve(node["weight"], node.get("bias", None), *geometry)


def _pool(chain: Chain, node: Node) -> None:
    divisor = 1 if node.kind == "SumPool2d" else None
    chain.pool(node["kernel_size"], node["stride"], node["padding"], divisor)


_LINEAR: dict[str, Callable[[Chain, Node], None]] = {
    "Affine": lambda chain, node: chain.linear(node["weight"], node["bias"]),
    "Linear": lambda chain, node: chain.linear(node["weight"]),
    "Scale": lambda chain, node: chain.scale(node["scale"]),
    "Conv1d": _convolve,
    "Conv2d": _convolve,
    "AvgPool2d": _pool,
    "SumPool2d": _pool,
    "Flatten": lambda chain, _: chain.flatten(),
    "Input": lambda *_: None,
    "Output": lambda *_: None,
}
_RANKS = {"Conv1d": 2, "Conv2d": 3, "AvgPool2d": 3, "SumPool2d": 3}


@contextmanager
def read(file: Path, given: dict[str, Any]) -> Iterator[agent_file.Fields]:
    """What the body refuses is blamed on the file."""
    options = GraphOptions(**given)
    with storage.blaming(file, "NIR"):
        graph = Graph.read(file)
        if COPY in graph.metadata and not given:
            if graph.is_unedited_export:
                yield _copy_in(graph, file)
                return
            warnings.warn(
                f"{file} has been edited since its export, so it was read from its nodes, "
                "without the agent's coding",
                stacklevel=1,
            )
        with np.errstate(all="ignore"):  # A layer refuses whatever is not finite.
            shape, network = _network(graph, options)
        yield bare.fields(network, shape, file.name, options)


def _copy_in(graph: Graph, file: Path) -> agent_file.Fields:
    with tempfile.TemporaryDirectory() as folder:
        (copy := Path(folder, "agent")).write_bytes(graph.metadata[COPY].tobytes())
        with storage.unpack(copy, "agent", agent_file.FORMAT_VERSION) as packed:
            fields = agent_file.unpack(*packed)
    return fields | {"source": paths.located(fields["source"], file.parent)}


def _network(graph: Graph, options: GraphOptions) -> tuple[tuple[int, ...], Network]:
    """The shape of one step's input, and the layers."""
    taken = *SPIKING, *LEAKY, *_LINEAR
    for node in graph.nodes.values():
        if node.kind not in taken:
            raise SpikewrightError(f"{node} is not supported; use only {', '.join(taken[:-2])}")
    way = list(graph.walk())
    dialect = Dialect.of(graph, options)
    last = [node for node, _ in way if node.kind in SPIKING + LEAKY][-1]
    with _naming(way[0][0]):
        chain = Chain(shape := _input_shape([node for node, _ in way]))
    for node, cycle in way:
        with _naming(node):
            fires = node.kind in SPIKING and (options.last_fires or node is not last)
            if cycle is not None and not fires:
                raise SpikewrightError("only a cycle from spiking neurons back to them can be run")
            if fires:
                _fire(chain, node, cycle, dialect)
            elif node.kind in _LINEAR:
                _LINEAR[node.kind](chain, node)
            elif node is last:
                _integrate(chain, node, dialect)
            else:
                raise SpikewrightError("a leaky integrator must come after all spiking neurons")
    if chain.has_pending:
        if not chain.layers[-1].neuron:
            raise SpikewrightError(f"{last} does not fire, and so must be the last")
        chain.read_out()
    return shape, Network(chain.layers)


def _fire(chain: Chain, node: Node, cycle: list[Node] | None, dialect: Dialect) -> None:
    gain, recurrent = chain.spread(dialect.membrane(node).gain), None
    if cycle is not None:
        loop = Chain(chain.shape)
        for each in cycle:
            if each.kind not in _LINEAR:
                raise SpikewrightError(f"its cycle may hold only weights, and not {each}")
            _LINEAR[each.kind](loop, each)
        weights, bias = loop.folded()
        chain.scale(1.0, bias)
        recurrent = weights * gain.reshape(-1, 1)
    chain.scale(gain)
    chain.fire(*dialect.neurons(node, cycle is not None), recurrent)


def _integrate(chain: Chain, node: Node, dialect: Dialect) -> None:
    beta, synaptic_decay, gain = dialect.membrane(node)
    if np.any(synaptic_decay) or np.any(beta == 1) or np.abs(node["v_leak"]).max() > 1e-6:
        raise SpikewrightError("a readout needs a leak, a v_leak of 0 and no synaptic current")
    chain.scale(gain / (1 - beta))
    chain.read_out(beta)


def _input_shape(nodes: list[Node]) -> tuple[int, ...]:
    """Exporters often leave the batch of their sample in front, so the first weights decide."""
    shape = tuple(map(int, np.ravel(nodes[0]["shape"])[-8:]))
    for node in nodes[1:]:
        if node.kind in _RANKS:
            return shape[-_RANKS[node.kind] :]
        if node.kind in ("Affine", "Linear", *SPIKING):
            size = node["v_threshold"].size if node.kind in SPIKING else node["weight"].shape[-1]
            ends = (shape[-count:] for count in range(1, len(shape) + 1))
            return next((each for each in ends if math.prod(each) == size), shape[-1:])
    return shape


@contextmanager
def _naming(node: Node) -> Iterator[None]:
    try:
        yield
    except SpikewrightError as error:
        raise SpikewrightError(f"at {node}, {error}") from None

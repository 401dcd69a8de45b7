"""The one way in to every format."""

import dataclasses
import os
from typing import Any

from spikewright.agents.agent import AgentLike, loaded
from spikewright.agents.export.options import Options
from spikewright.core import storage
from spikewright.core.errors import SpikewrightError
from spikewright.engine.network import Network
from spikewright.tasks.source import Factory


@dataclasses.dataclass(frozen=True)
class Export:
    figures: dict[str, Any]

    def summary(self) -> dict[str, Any]:
        return dict(self.figures)


def export(
    agent: AgentLike | Network,
    out: str | os.PathLike[str],
    to: str = "c",
    *,
    integer: bool = False,
    prefix: str = "agent",
    max_loss: float = 0.02,
    accept_loss: bool = False,
    episodes: int | None = None,
    time_step: float | None = None,
    env: str | Factory | None = None,
    weight_bits: int | None = None,
    verify: str | None = None,
) -> Export:
    """Write C or an "arduino" library into the folder `out`, or NIR into the file `out`.

    The `integer` agent is scored beside the original, and refused if it loses more than the share
    `max_loss` of the score, unless `accept_loss` is set. `time_step` is NIR's, in seconds.
    `to` may also be "nir-norse" or "nir-snntorch", for that library's own importer.
    `weight_bits` is 8 or 16, and by default the fewer that keep the score. `verify` names a chip,
    on whose emulator the C is tested and measured.
    """
    options = Options(
        to=to,
        integer=integer,
        prefix=prefix,
        max_loss=max_loss,
        accept_loss=accept_loss,
        episodes=episodes,
        time_step=time_step,
        weight_bits=weight_bits,
        verify=verify,
    )
    path = storage.user_path(out).absolute()
    if options.is_nir:
        from spikewright.agents.export.nir_graph import write_nir

        subject = agent if isinstance(agent, Network) else loaded(agent)
        return Export(write_nir(subject, path, options.to, options.time_step))
    if isinstance(agent, Network):
        raise SpikewrightError("C is for an agent, which has a coding; a bare network goes to nir")
    from spikewright.agents.export.c_folder import write_c

    return Export(write_c(loaded(agent), path, options, env))

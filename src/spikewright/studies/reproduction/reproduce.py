"""Running either paper's experiments, and holding the results against its claims."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from importlib import import_module
from pathlib import Path
from typing import Any

from spikewright.core import storage
from spikewright.core.errors import SpikewrightError, require_extra, unknown
from spikewright.studies.plan import Plan
from spikewright.studies.pools import Compute
from spikewright.studies.reproduction import results
from spikewright.studies.reproduction.protocol import Arm, Outcome, Protocol
from spikewright.studies.study import Study
from spikewright.training.experiment import assign, plain

PAPERS = {"neuron-coding": "evolution_claims", "ternary-dqn": "q_learning_claims"}


@dataclasses.dataclass(frozen=True)
class Reproduction:
    outcomes: list[Outcome]
    """Of the arms that were asked for."""
    page: Path | None

    def summary(self) -> dict[str, Any]:
        arms: list[dict[str, Any]] = [
            {
                "name": each.arm.name,
                "published": each.arm.published,
                "scores": each.values("score"),
                "champion_scores": each.values("champion_score"),
                "failed": sum("error" in run for run in (*each.trials, *each.runs)),
                "runs_left": each.runs_left,
                "projected_seconds": each.runs_left * each.arm.seconds,
            }
            for each in self.outcomes
        ]
        totals = {
            name: sum(arm[name] for arm in arms) for name in ("runs_left", "projected_seconds")
        }
        return {"arms": arms, **totals, "results": self.page and str(self.page)}


def protocol_of(paper: str) -> Protocol:
    if paper.lower() not in PAPERS:
        raise unknown("paper", paper, PAPERS)
    return import_module(f"{__package__}.{PAPERS[paper.lower()]}").PROTOCOL  # type: ignore[no-any-return]


def reproduce(
    paper: str,
    out: str | os.PathLike[str] | None = None,
    *,
    only: str | Sequence[str] = (),
    seeds: int | None = None,
    trials: int | None = None,
    settings: Mapping[str, Any] | None = None,
    dry_run: bool = False,
    workers: int | None = None,
    cluster: str | None = None,
    threads: int | None = None,
    progress: bool = True,
) -> Reproduction:
    """Run the paper's protocol, or the arms whose names hold one of the patterns `only`.

    `seeds`, `trials` and `settings` replace the protocol's. `out` gets the runs, a result file for
    each arm, and `results.md`. An arm whose result file is complete is not run again.
    """
    require_extra("report", "matplotlib", "optuna")
    from spikewright.studies import coordinator
    from spikewright.studies.reproduction import page, verdicts

    protocol, compute = (
        protocol_of(paper),
        Compute(workers=workers, cluster=cluster, threads=threads),
    )
    if out is None and not dry_run:
        raise SpikewrightError("give a folder for the runs with --out, or add --dry-run")
    if any(count is not None and count < 1 for count in (seeds, trials)):
        raise SpikewrightError("seeds and trials must be 1 or more")
    folder = storage.user_path(out or os.devnull).absolute()
    arms = [
        arm.revised(seeds, trials, plain(settings or {}))
        for arm in _chosen(protocol, [only] if isinstance(only, str) else only)
    ]
    outcomes = [results.read(folder, arm) for arm in arms]
    if dry_run:
        return Reproduction(outcomes, None)
    open_arms = {
        folder / "studies" / each.arm.name: each.arm for each in outcomes if each.runs_left
    }

    def record(study: Study) -> None:
        results.write(folder, open_arms[study.path], study)

    coordinator.carry_out(
        {path: _plan(arm) for path, arm in open_arms.items()}, None, compute, progress, record
    )
    everything = outcomes_in(folder, protocol)
    changed = any(
        each.arm.trials != usual.trials or each.arm.settings != usual.settings
        for each, usual in zip(everything.values(), protocol.arms, strict=True)
    )
    caveat = "\n\n**Some runs had other settings than the protocol's.**" * changed
    text = page.markdown(paper.lower(), protocol, everything, folder / "figures", "figures")
    storage.write_atomically(folder / "results.md", f"{verdicts.RULES}{caveat}\n\n{text}".encode())
    return Reproduction([results.read(folder, arm) for arm in arms], folder / "results.md")


def outcomes_in(folder: Path, protocol: Protocol) -> dict[str, Outcome]:
    """Of every arm, each with the settings that its runs had."""
    return {arm.name: results.read(folder, arm, as_run=True) for arm in protocol.arms}


def _chosen(protocol: Protocol, patterns: Sequence[str]) -> list[Arm]:
    chosen = set()
    for pattern in patterns or [f"{protocol.own_series}/"]:
        names = {
            arm.name
            for arm in protocol.arms
            if fnmatchcase(arm.name.lower(), f"*{pattern.lower()}*")
        }
        if not names:
            raise SpikewrightError(
                f"no arm's name holds {pattern!r}; `--only '*' --dry-run` lists them"
            )
        chosen |= {name for name in names if name.lower() == pattern.lower()} or names
    return [arm for arm in protocol.arms if arm.name in chosen]


def _plan(arm: Arm) -> Plan:
    # The paper's trials follow one another.
    return Plan(
        base=assign({"task": arm.task}, arm.settings),
        seeds=arm.seeds,
        trials=arm.trials,
        in_flight=1,
    )

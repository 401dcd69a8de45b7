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
from spikewright.studies.reproduction.protocol import Outcome, PaperExperiment, Protocol
from spikewright.studies.study import Study
from spikewright.training.experiment import plain

PAPERS = {"neuron-coding": "evolution_claims", "ternary-dqn": "q_learning_claims"}


@dataclasses.dataclass(frozen=True)
class Reproduction:
    outcomes: list[Outcome]
    """Of the experiments that were asked for."""
    page: Path | None

    def summary(self) -> dict[str, Any]:
        rows: list[dict[str, Any]] = [
            {
                "name": each.experiment.name,
                "published": each.experiment.published,
                "scores": each.values("score"),
                "champion_scores": each.values("champion_score"),
                "failed": each.failed,
                "runs_left": each.runs_left,
                "projected_seconds": each.seconds_left,
            }
            for each in self.outcomes
        ]
        totals = {key: sum(row[key] for row in rows) for key in ("runs_left", "projected_seconds")}
        return {"arms": rows, **totals, "results": self.page and str(self.page)}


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
    """Run the paper's protocol, or the experiments whose names hold one of the patterns `only`.

    `seeds`, `trials` and `settings` replace the protocol's. `out` gets the runs, `results.md`, and
    a result file for each experiment. One whose file is complete is not run again.
    """
    require_extra("report", "matplotlib", "optuna")
    from spikewright.studies import coordinator
    from spikewright.studies.reproduction import page, verdicts

    protocol = protocol_of(paper)
    compute = Compute(workers=workers, cluster=cluster, threads=threads)
    if out is None and not dry_run:
        raise SpikewrightError("give a folder for the runs with --out, or add --dry-run")
    if any(count is not None and count < 1 for count in (seeds, trials)):
        raise SpikewrightError("seeds and trials must be 1 or more")
    folder = storage.user_path(out or os.devnull).absolute()
    chosen = _chosen(protocol, [only] if isinstance(only, str) else only)
    chosen = [each.revised(seeds, trials, plain(settings or {})) for each in chosen]
    outcomes = [results.read(folder, each) for each in chosen]
    if dry_run:
        return Reproduction(outcomes, None)
    left = {folder / "studies" / o.experiment.name: o.experiment for o in outcomes if o.runs_left}
    plans = {  # The paper's trials follow one another.
        path: Plan(base=each.draft, seeds=each.seeds, trials=each.trials, in_flight=1)
        for path, each in left.items()
    }

    def record(study: Study) -> None:
        results.write(folder, left[study.path], study)

    coordinator.run_studies(plans, None, compute, progress, record)
    everything = outcomes_in(folder, protocol)
    changed = any(
        each.experiment.trials != usual.trials or each.experiment.settings != usual.settings
        for each, usual in zip(everything.values(), protocol.experiments, strict=True)
    )
    caveat = "\n\n**Some runs had other settings than the protocol's.**" * changed
    text = page.markdown(paper.lower(), protocol, everything, folder)
    storage.write_atomically(folder / "results.md", f"{verdicts.RULES}{caveat}\n\n{text}".encode())
    return Reproduction([results.read(folder, each) for each in chosen], folder / "results.md")


def outcomes_in(folder: Path, protocol: Protocol) -> dict[str, Outcome]:
    """Of every experiment, each with the settings that its runs had."""
    return {each.name: results.read(folder, each, as_run=True) for each in protocol.experiments}


def _chosen(protocol: Protocol, patterns: Sequence[str]) -> list[PaperExperiment]:
    named, chosen = {each.name.lower(): each for each in protocol.experiments}, set()
    for pattern in patterns or [f"{protocol.own_series}/"]:
        wanted = pattern.lower()
        if not (names := {name for name in named if fnmatchcase(name, f"*{wanted}*")}):
            raise SpikewrightError(
                f"no experiment's name holds {pattern!r}; `--only '*' --dry-run` lists them"
            )
        chosen |= names & {wanted} or names
    return [each for name, each in named.items() if name in chosen]

"""A reproduction's results as Markdown, with its figures."""

from itertools import groupby
from pathlib import Path

from spikewright.studies.reports.canvas import save_as
from spikewright.studies.reproduction.protocol import Outcome, Protocol, Section


def markdown(paper: str, protocol: Protocol, outcomes: dict[str, Outcome], folder: Path) -> str:
    """For a page in `folder`. The figures are saved in its folder `figures`."""
    parts = [f"## {protocol.title}"]
    for section in [*protocol.sections(outcomes), _compute(paper, outcomes)]:
        if section.table:
            header, *rows = section.table
            lines = [f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows)]
            parts += [f"### {section.title}", section.text, "\n".join(lines)]
        if section.figure:
            file = save_as(section.figure, folder / "figures", f"{paper} {section.title}", "svg")
            parts.append(f"![{section.title}](figures/{file.name})")
    return "\n\n".join(filter(None, parts)) + "\n"


def duration(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.3g} {unit}"
    return f"{seconds:.0f} seconds"


def _compute(paper: str, outcomes: dict[str, Outcome]) -> Section:
    def group(outcome: Outcome) -> str:
        return "/".join(outcome.experiment.name.split("/")[:2])

    rows = [["Part", "Runs made", "Failed", "Time used", "Runs left", "Projected time", "Command"]]
    for name, members in groupby(sorted(outcomes.values(), key=group), group):
        own = list(members)
        made = [run for each in own for run in (*each.trials, *each.runs)]
        used = duration(sum(run.get("seconds", 0) for run in made)) if made else ""
        failed, left = sum(each.failed for each in own), sum(each.runs_left for each in own)
        projected = duration(sum(each.seconds_left for each in own))
        rest = [f"{left:,}", projected, f"`spikewright reproduce {paper} --only {name}/ --out DIR`"]
        done = [name, f"{len(made):,}", str(failed or ""), used]
        rows.append(done + (rest if left else [""] * 3))
    text = (
        "Times are for one core. Those used are training times, often beside other jobs, and those "
        "projected are rough, from the rates in the benchmarks."
    )
    return Section("Compute, and what was not run", text, rows)

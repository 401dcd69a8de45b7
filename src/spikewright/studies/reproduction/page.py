"""A reproduction's results as Markdown, with its figures."""

import re
from itertools import groupby
from pathlib import Path

from spikewright.studies.reports.canvas import save
from spikewright.studies.reproduction.protocol import Outcome, Protocol, Section


def markdown(
    paper: str, protocol: Protocol, outcomes: dict[str, Outcome], figures: Path, link: str
) -> str:
    """The figures are saved in the folder `figures`, to which the page's way is `link`."""
    parts = [f"## {protocol.title}"]
    for section in [*protocol.sections(outcomes), _compute(paper, outcomes)]:
        if section.table:
            header, *rows = section.table
            lines = [f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows)]
            parts += [f"### {section.title}", section.text, "\n".join(lines)]
        if section.draw:
            name = re.sub(r"\W+", "-", f"{paper} {section.title}".lower()).strip("-") + ".svg"
            figures.mkdir(parents=True, exist_ok=True)
            save(section.draw(), figures / name)
            parts.append(f"![{section.title}]({link}/{name})")
    return "\n\n".join(filter(None, parts)) + "\n"


def duration(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.3g} {unit}"
    return f"{seconds:.0f} seconds"


def _compute(paper: str, outcomes: dict[str, Outcome]) -> Section:
    def group(outcome: Outcome) -> str:
        return "/".join(outcome.arm.name.split("/")[:2])

    rows = [["Part", "Runs made", "Failed", "Time used", "Runs left", "Projected time", "Command"]]
    for name, members in groupby(sorted(outcomes.values(), key=group), group):
        own = list(members)
        made = [run for each in own for run in (*each.trials, *each.runs)]
        used, left = sum(run.get("seconds", 0) for run in made), sum(each.runs_left for each in own)
        projected = duration(sum(each.runs_left * each.arm.seconds for each in own))
        rest = (
            [f"{left:,}", projected, f"`spikewright reproduce {paper} --only {name}/ --out DIR`"]
            if left
            else [""] * 3
        )
        failed = sum("error" in run for run in made)
        rows.append([name, f"{len(made):,}", str(failed or ""), duration(used) * bool(made), *rest])
    text = (
        "Times are for one core. Those used are training times, often beside other jobs, and those "
        "projected are rough, from the rates in the benchmarks."
    )
    return Section("Compute, and what was not run", text, rows)

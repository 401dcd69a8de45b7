"""`report`, which imports Matplotlib only when it is called."""

import dataclasses
import os
from pathlib import Path
from typing import Any

from spikewright.core import storage
from spikewright.core.errors import SpikewrightError, require_extra
from spikewright.tasks.source import Factory


@dataclasses.dataclass(frozen=True)
class Report:
    path: Path
    figures: list[Path]

    def summary(self) -> dict[str, Any]:
        return {"report": str(self.path), "figures": list(map(str, self.figures)) or None}


def report(
    folder: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    figures: str | os.PathLike[str] | None = None,
    figure_format: str = "pdf",
    env: str | Factory | None = None,
) -> Report:
    """Write the report on a run or a study, by default to `report.html` in its folder.

    `figures` is a folder that also gets each figure as a file.
    """
    require_extra("report", "matplotlib", "scipy")
    from spikewright.studies.reports.page import write

    page = storage.user_path(folder) / "report.html" if out is None else storage.user_path(out)
    if page.suffix.lower() not in (".html", ".htm"):
        raise SpikewrightError(f"a report is HTML, so {page.name} should end in .html")
    return Report(page.absolute(), write(folder, page, figures, figure_format, env))

"""A study as users open it."""

from typing import Any

from spikewright.studies.folder import StudyFolder


class Study(StudyFolder):
    """What `tune` and `compare` return. `Study(path)` opens one, finished or not."""

    def summary(self) -> dict[str, Any]:
        from spikewright.studies.analysis import summarise  # It needs SciPy.

        return summarise(self)

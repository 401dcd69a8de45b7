"""An agent's answers for a table, as columns and as CSV."""

import dataclasses
from collections.abc import Sequence
from typing import Any, TextIO

import numpy as np
from numpy.typing import NDArray

from spikewright.agents.agent import AgentLike, loaded
from spikewright.agents.rows import up_to_date
from spikewright.core.errors import SpikewrightError
from spikewright.core.spreadsheet import write_csv
from spikewright.model.schema import Format


@dataclasses.dataclass(frozen=True)
class Predictions:
    """One entry for each row, or for each recording, in the table's order."""

    labels: NDArray[Any]
    """Or the numbers, for a numeric target. That has no classes."""
    probabilities: NDArray[np.float64]
    """[row, class], in the order of `classes`."""
    classes: tuple[str, ...]
    kept: dict[str, list[str]]
    """The columns that were asked for, as the table has them, after those that name a recording."""

    @property
    def values(self) -> NDArray[Any]:
        """`labels`, under a name that suits numbers."""
        return self.labels

    def write_csv(self, file: TextIO, probabilities: bool = False) -> None:
        if probabilities and not self.classes:
            raise SpikewrightError("the agent predicts a number; leave out --probabilities")
        columns: list[tuple[str, Sequence[Any]]] = [
            *self.kept.items(),
            ("prediction", self.labels.tolist()),
        ]
        if probabilities:
            shares = np.round(self.probabilities, 6).T.tolist()
            columns += zip([f"p({label})" for label in self.classes], shares, strict=True)
        write_csv(
            file, [name for name, _ in columns], zip(*(cells for _, cells in columns), strict=True)
        )


def predict(agent: AgentLike, table: Any, *, keep: Sequence[str] = (), **form: Any) -> Predictions:
    """Predict the rows or recordings of a file or a data frame, whose columns are found by name.

    `keep` names columns to carry along. `form` is `encoding`, `separator`, `decimal`, `sheet`,
    `header` or `accept_unknown`.
    """
    from spikewright.tasks.tables import dataset
    from spikewright.tasks.tables.sheet import as_text

    agent, written = up_to_date(loaded(agent)), Format(**form)
    schema = agent.schema
    sheet = dataset.sheet_for(table, schema, written, agent.source.table)
    names = [keep] if isinstance(keep, str) else list(keep)
    if recording := schema.recording:
        own = (*recording.ids, recording.time if recording.per_sample else None)
        names[:0] = [name for name in own if name and sheet.find(name) is not None]
    places = list(map(sheet.require, names))
    samples, rows = dataset.questions(sheet, schema, written, agent.source.table)
    kept = {sheet.names[p]: as_text(sheet.columns[p]).take(rows).to_pylist() for p in places}
    labels = schema.spelt(samples.decide(agent.population, rows)[0])
    shares = np.zeros((len(rows), 0))
    if schema.labels:
        evidence = samples.decide(agent.population, rows, graded=True)[0]
        shares = agent.design.decoder.calibrated.probabilities(evidence)
    return Predictions(labels, shares, schema.labels, kept)

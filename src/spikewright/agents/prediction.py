"""A classifier's answers for a table, as columns and as CSV."""

import dataclasses
from collections.abc import Sequence
from typing import Any, TextIO

import numpy as np
from numpy.typing import NDArray

from spikewright.agents.agent import AgentLike, loaded
from spikewright.agents.rows import up_to_date
from spikewright.core.spreadsheet import write_csv
from spikewright.model.schema import Format


@dataclasses.dataclass(frozen=True)
class Predictions:
    """One entry for each row, in the table's order."""

    labels: NDArray[np.str_]
    probabilities: NDArray[np.float64]
    """[row, class], in the order of `classes`."""
    classes: tuple[str, ...]
    kept: dict[str, list[str]]
    """The columns that were asked for, as the table has them."""

    def write_csv(self, file: TextIO, probabilities: bool = False) -> None:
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
    """Classify the rows of a file or a data frame, whose columns are found by name.

    `keep` names columns to carry along. `form` is `encoding`, `separator`, `decimal`, `sheet`,
    `header` or `accept_unknown`.
    """
    from spikewright.tasks.tables import dataset
    from spikewright.tasks.tables.sheet import as_text

    agent, written = up_to_date(loaded(agent)), Format(**form)
    schema = agent.schema
    sheet = dataset.sheet_for(table, schema, written, agent.source.table)
    places = [sheet.require(name) for name in ([keep] if isinstance(keep, str) else keep)]
    kept = {sheet.names[place]: as_text(sheet.columns[place]).to_pylist() for place in places}
    features = dataset.features_from(sheet, schema, written, agent.source.table)
    labels = np.array(schema.labels)[agent.classify(features)]
    return Predictions(labels, agent.predict_proba(features), schema.labels, kept)

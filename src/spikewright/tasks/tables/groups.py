"""Whether a column says whose row it is. The rows decide, and its name is only a prior."""

import re
import shlex
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spikewright.core.errors import SpikewrightError
from spikewright.tasks.tables.categories import Categories
from spikewright.tasks.tables.identifiers import FEW
from spikewright.tasks.tables.sheet import Cells, Rows, is_missing
from spikewright.tasks.tables.splits import row_hashes

Coded = tuple[NDArray[np.float64], bool]
"""A column's values, and whether they are places among texts."""

_PERSONS = "patient|participant|person|volunteer|proband|subj|subject|speaker|recording|serial"
_OWNER = (
    rf"(.*[ _.-])?({_PERSONS}|user|customer|client|student|employee|player|driver|household|family"
    "|animal|machine|pump|device|unit|engine|turbine|bearing|vehicle|asset|specimen|sample|batch"
    "|lot|session|trial|take|run|experiment|case|clip|video|file|filename)[ _.-]?"
)
_NAMED = rf"(?i){_OWNER}(id|uuid|guid)|id[ _.-]{_OWNER}"
_NUMBERED = rf"(?i)id|uuid|guid|{_PERSONS}|{_OWNER}(no|nr|num|number|#)\.?"
_HINTED = rf"(?i){_OWNER}(name|code|key|ref|tag)?|(.*[ _.-])?id"
_KINDS = r"(?i)(.*[ _.-])?(type|kind|category|class|model|brand|species|city|region|state|country)"
_PAIRS, _COMPARED, _LEAK = 2000, 32, 0.25


class _Signs(NamedTuple):
    """What the rows of one value have in common. Each share is 0 by chance and 1 at most."""

    values: int
    tells: float = 0
    """How often they have one label."""
    alike: float = 0
    """How much nearer they are in the other columns than to the next value's rows of that class."""
    near: float = 0
    """The same, against any rows."""

    @property
    def leak(self) -> float:
        return self.alike * self.tells**2


def is_named_as_owner(name: str) -> bool:
    return bool(re.fullmatch(_NAMED, name) or re.fullmatch(_NUMBERED, name))


def is_named_as_group(name: str, cells: Cells) -> bool:
    """Such as pump_id, or patient if that holds five codes or more."""
    if not is_named_as_owner(name):
        return False
    keys = Categories(cells := cells.filter(~is_missing(cells)), False).keys
    if len(keys) == len(cells) or any(re.fullmatch(r"-?\d*[.,]\d+", key) for key in keys):
        return False
    is_id = re.fullmatch(_NAMED, name)
    return bool(is_id) or len(keys) > (4 if all(re.search(r"\d", key) for key in keys) else FEW)


def coded(cells: Cells) -> Coded:
    return np.where(is_missing(cells), np.nan, Categories(cells, False).codes), True


def find_groups(
    names: list[str],
    suspects: dict[int, Coded],
    features: dict[int, Coded],
    classes: Rows,
    presumed: set[int],
    settled: set[int],
) -> dict[int, int]:
    """By place, 2 if a group's rows give their label away, 1 if they are only alike, and else 0.

    The `presumed` look like identifiers. The user has been heard on the `settled`.
    """
    from scipy.stats import rankdata

    compared = {
        place: (own if is_text else rankdata(np.nan_to_num(own)), is_text)
        for place, (own, is_text) in list(features.items())[:: 1 + len(features) // _COMPARED]
    }

    def signs(place: int, rows: Rows) -> _Signs:
        values, others = suspects[place][0], [compared[p] for p in compared if p != place]
        return _signs(values, rows[np.isfinite(values[rows])], others, classes)

    def once_each(*columns: NDArray[Any]) -> Rows:
        return rows[np.sort(np.unique(row_hashes(columns)[rows], return_index=True)[1])]

    rows = np.random.default_rng(0).permutation(len(classes))
    originals = once_each(*(own for own, _ in features.values()))  # Copies are alike under any.
    first = {place: signs(place, rows if place in presumed else originals) for place in suspects}
    found, lead = {}, None
    for place in sorted(first, key=lambda own: (own not in presumed, -first[own].leak)):
        (values, is_text), name, own = suspects[place], names[place], first[place]
        traits = name, place in presumed, np.isfinite(values).sum() if is_text else np.inf
        if lead is not None and place not in presumed and _verdict(own, *traits) is not False:
            # A patient's age is alike in that patient's rows, so each patient counts once.
            own = signs(place, once_each(lead, values))
        if (verdict := _verdict(own, *traits)) is None and place not in settled:
            quoted, kind = shlex.quote(name), "categorical" if is_text else "numeric"
            raise SpikewrightError(
                f"the column {name!r} may name individuals or kinds; if new rows will have other "
                f"values in it give --group {quoted}, and if not, --set table.{kind}={quoted}"
            )
        if verdict is not False:
            found[place] = 2 if own.leak > _LEAK else int(own.alike > _LEAK)
            lead = values if lead is None and found[place] else lead
    return found


def _verdict(signs: _Signs, name: str, is_presumed: bool, texts: float) -> bool | None:
    """Whether it names groups, or None if the rows cannot tell."""
    count, is_alike, tells = signs.values, signs.alike > _LEAK, signs.tells > 0.5
    if is_presumed:  # With two or three values, each class may have only one.
        return None if 3 < count <= FEW and tells and not is_alike else True
    if re.fullmatch(_KINDS, name) and signs.near < 0.9:
        return False
    is_hinted = bool(re.fullmatch(_HINTED, name))
    if (count >= 5 and signs.leak > _LEAK) or (count >= FEW / 2 and is_hinted and is_alike):
        return count > FEW or (signs.near > 0.9 and (is_hinted or count >= FEW / 2)) or None
    # So many texts with so few rows each are not all that there are.
    return bool(tells and count > max(FEW, texts / 10)) and (signs.alike > 0.1 or None)


def _signs(values: NDArray[np.float64], rows: Rows, others: list[Coded], classes: Rows) -> _Signs:
    """From pairs of these shuffled rows. A measurement's next value is alike too, and cancels."""
    distinct, codes = np.unique(values[rows], return_inverse=True)
    labels, rng = classes[rows], np.random.default_rng(0)

    def pairs(keys: Rows) -> tuple[Rows, Rows]:
        """Of rows with one key, and of rows with neighbouring keys in one class."""
        own = keys[order := np.argsort(keys, kind="stable")]
        same = rng.permutation(np.flatnonzero(own[1:] == own[:-1]))[:_PAIRS]
        starts = np.searchsorted(own, own[same], "right") % len(own)
        beyond = order[rng.integers(starts, np.searchsorted(own, own[starts], "right"))]
        is_next = (starts > 0) & (labels[beyond] == labels[order[same]])
        return rows[order[[same, same + 1]]], rows[np.array([order[same], beyond])[:, is_next]]

    def distances(pair: Rows) -> NDArray[np.float64]:
        gaps = [(own[pair[0]] - own[pair[1]], is_text) for own, is_text in others]
        return np.array([np.mean(gap != 0 if is_text else gap**2) for gap, is_text in gaps])

    if len(distinct) == len(rows):
        return _Signs(len(rows))
    by_value, (same, beside) = pairs(codes)[0], pairs(labels * len(distinct) + codes)
    differing = np.mean(np.not_equal(*classes[by_value]))
    by_chance = 1 - ((np.bincount(classes) / len(classes)) ** 2).sum()
    # Each is less what so few pairs may show by chance.
    tells = max(0, float(1 - differing / by_chance - by_value.shape[1] ** -0.5))
    spread = distances(rng.integers(len(classes), size=(2, _PAIRS)))
    if not (beside.size and (varies := spread > 0).any()):
        return _Signs(len(distinct), tells)
    own, other = (float(np.mean(distances(p)[varies] / spread[varies])) for p in (same, beside))
    return _Signs(len(distinct), tells, other - own - beside.shape[1] ** -0.5, 1 - own)

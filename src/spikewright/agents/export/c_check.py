"""Whether the integer C plays well enough beside the original."""

from typing import Any

from spikewright.core.errors import SpikewrightError

_FEW = 10  # In a class with fewer rows found, even one counts.


def holds(figures: dict[str, Any], max_loss: float) -> bool:
    try:
        require_small_loss(figures, max_loss)
    except SpikewrightError:
        return False
    return True


def require_small_loss(figures: dict[str, Any], max_loss: float) -> None:
    for label, own in figures.get("classes", {}).items():
        found = own["original_found"]
        # One row on a boundary can fall either way, which says nothing of the arithmetic.
        slack = float(max_loss > 0 and found >= _FEW)
        alarms = own["false_alarms"] - own["original_false_alarms"]
        if found - own["found"] > max(max_loss * found, slack):
            loss = f"finds {own['found']} of the {own['rows']} rows of {label!r:.40}"
            raise _refusal(f"{loss} and the original {found}", max_loss)
        if alarms > max(max_loss * own["rows"], slack):
            loss = f"takes {own['false_alarms']} other rows for {label!r:.40}"
            raise _refusal(f"{loss} and the original {own['original_false_alarms']}", max_loss)
    if "tolerance" in figures:  # Near an R² of 1, the score hides even a doubled error.
        error, before = figures["mean_absolute_error"], figures["original_mean_absolute_error"]
        if error - before > max(max_loss * before, figures["tolerance"] * (max_loss > 0)):
            raise _refusal(
                f"is off by {error:.4g} on average and the original {before:.4g}", max_loss
            )
    score, original = figures["score"], figures["original_score"]
    if original - score > max_loss * abs(original):
        cure = "check with more --episodes" if "episodes" in figures else "leave out --integer"
        raise _refusal(f"scores {score:.4g} and the original {original:.4g}", max_loss, cure)


def _refusal(loss: str, max_loss: float, cure: str = "leave out --integer") -> SpikewrightError:
    return SpikewrightError(
        f"the integer agent {loss}, a loss of over {max_loss:.1%}; {cure}, or add --accept-loss"
    )

"""A run's metrics for TensorBoard."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

from spikewright.core.errors import import_extra
from spikewright.core.storage import flatten
from spikewright.training.run.folder import Run

TENSORBOARD = "tensorboard"


def require_tensorboard() -> Any:
    return import_extra("tensorboardX", "tensorboard")


@contextmanager
def logger(run: Run, wanted: bool) -> Iterator[Callable[[dict[str, Any]], None]]:
    """A function that logs a round. The log starts anew from the last checkpoint's metrics."""
    if not wanted:
        yield lambda _: None
        return
    library = require_tensorboard()
    for stale in (run.path / TENSORBOARD).glob("events.out.tfevents.*"):
        stale.unlink()
    with closing(library.SummaryWriter(str(run.path / TENSORBOARD), flush_secs=5)) as writer:

        def log(record: dict[str, Any]) -> None:
            layers = {f"layer {n}": layer for n, layer in enumerate(record.get("layers", ()), 1)}
            for name, value in flatten({**record, "layers": {}, **layers}).items():
                if value.dtype != object:
                    tag = name.replace(" ", "_").replace(".", "/")
                    writer.add_scalar(tag, float(value), record["steps"])

        for record in run.metrics:
            log(record)
        yield log

"""How a learner computes."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from spikewright.core.errors import SpikewrightError
from spikewright.core.seeds import stream
from spikewright.nn.precision import one_thread, true_float32


@contextmanager
def training_mode() -> Iterator[None]:
    """Sums that are those of the saved agent, in float32, and the same in every run."""
    deterministic, torch.backends.cudnn.deterministic = torch.backends.cudnn.deterministic, True
    cpu, cuda = (torch.autocast(kind, enabled=False) for kind in ("cpu", "cuda"))
    try:
        with torch.enable_grad(), one_thread(), true_float32(), cpu, cuda:
            yield
    except torch.OutOfMemoryError:
        raise SpikewrightError("the GPU ran out of memory; lower batch_size or window") from None
    finally:
        torch.backends.cudnn.deterministic = deterministic


@contextmanager
def founding(seed: int) -> Iterator[None]:
    """First weights that follow from the run's seed, and leave the user's generator alone."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(stream(seed, "founding").integers(2**63)))
        yield

"""The hashes by which an agent knows a row or a recording again, even with fewer digits."""

import numpy as np

from spikewright.model.schema import Schema
from spikewright.tasks.samples import Samples, starts_of
from spikewright.tasks.tables.splits import Hashes, case_hashes, rounded_hashes

_BITS = range(3, 21, 2)


def remembered(samples: Samples, schema: Schema) -> list[Hashes]:
    """Exact, and on a grid one step finer than the coarsest that tells the cases apart."""
    exact, outline = case_hashes(samples.features.T, samples.lengths), _outline(samples)
    distinct = len(np.unique(exact))
    for bits in _BITS[:-1]:
        if len(np.unique(_rounded(outline, schema, bits)[0])) > 0.999 * distinct:
            break
    return [exact, *_rounded(outline, schema, bits + _BITS.step)]


def possible(samples: Samples, schema: Schema) -> list[Hashes]:
    """All under which an agent may have remembered each row."""
    outline = _outline(samples)
    rounded = [own for bits in _BITS[1:] for own in _rounded(outline, schema, bits)]
    return [case_hashes(samples.features.T, samples.lengths), *rounded]


def _outline(samples: Samples) -> Samples:
    """One row for each case. A plain mean would be 0 for all recordings that were centred."""
    features, lengths = samples
    if lengths is None:
        return samples
    starts = starts_of(lengths)
    ramp = np.arange(1, len(features) + 1) - np.repeat(starts, lengths)
    totals = np.column_stack([np.add.reduceat(own * ramp, starts) for own in features.T])
    return Samples(totals / np.add.reduceat(ramp, starts)[:, None], lengths)


def _rounded(outline: Samples, schema: Schema, bits: int) -> list[Hashes]:
    hashes, lengths = rounded_hashes(outline.features, schema, bits), outline.lengths
    if lengths is None:
        return hashes
    return [np.repeat(own + (lengths.astype(np.uint64) << 8), lengths) for own in hashes]

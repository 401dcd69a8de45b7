"""An HDF5 file as plain arrays, and nothing that it points to.

The HDF5 library can crash or hang on a damaged file, so this module runs as a process of its own
to call it. It imports nothing of ours.
"""

import io
import math
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

SIGNATURE = b"\x89HDF\r\n\x1a\n"

_MAX_ENTRIES, _MAX_DEPTH, _MAX_TEXTS = 20_000, 32, 20_000
_MAX_COMPRESSION = 1100  # Just over what deflate can reach.
_SECONDS, _BYTES_PER_SECOND = 10, 2**20
_REFUSED = 3


def read(file: Path, limit: int) -> dict[str, Any]:
    """Nested dicts of arrays. Text is an array of str. All of it may hold `limit` bytes."""
    if (size := file.stat().st_size) > limit:
        raise ValueError(f"it is larger than the limit of {limit:,} bytes")
    command = sys.executable, "-P", __file__, str(file.absolute()), str(limit)
    environment = os.environ | {"HDF5_PLUGIN_PRELOAD": "::", "OPENBLAS_NUM_THREADS": "1"}
    seconds = _SECONDS + size / _BYTES_PER_SECOND
    try:
        done = subprocess.run(command, capture_output=True, env=environment, timeout=seconds)
    except subprocess.TimeoutExpired:
        raise ValueError(f"HDF5 did not read it within {seconds:.0f} s") from None
    if done.returncode:
        told = done.stdout.decode(errors="replace") if done.returncode == _REFUSED else ""
        raise ValueError(told or "HDF5 failed on it")
    tree: dict[str, Any] = {}
    with np.load(io.BytesIO(done.stdout), allow_pickle=False) as arrays:
        for number, path in enumerate(arrays["paths"].tolist()):
            *groups, name = path.split("/")
            branch = tree
            for group in groups:
                branch = branch.setdefault(group, {})
            branch[name] = arrays[f"arr_{number}"]
    return tree


def _packed(file: str, limit: int) -> bytes:
    import h5py  # type: ignore[import-untyped]

    with h5py.File(file, "r", locking=False) as root:
        datasets = dict(_datasets(root, "", iter(range(_MAX_ENTRIES))))
        # Every size is checked before any data is read.
        if sum(_checked_size(*each) for each in datasets.items()) > limit:
            raise ValueError(f"its arrays are larger than the limit of {limit:,} bytes")
        arrays = [_values(each, limit) for each in datasets.values()]
    packed = io.BytesIO()
    np.savez(packed, *arrays, paths=np.array(list(datasets), str))
    return packed.getvalue()


def _datasets(group: Any, path: str, allowance: Iterator[int]) -> Iterator[tuple[str, Any]]:
    import h5py

    if path.count("/") > _MAX_DEPTH:
        raise ValueError(f"it is nested more than {_MAX_DEPTH} deep")
    for name in group:
        if next(allowance, None) is None:
            raise ValueError(f"it has more than {_MAX_ENTRIES:,} entries")
        if not isinstance(group.get(name, getlink=True), h5py.HardLink):
            raise ValueError(f"{path + name!r:.60} is a link, which is never followed")
        if isinstance(member := group[name], h5py.Group):
            yield from _datasets(member, f"{path}{name}/", allowance)
        else:
            yield path + name, member


def _checked_size(path: str, dataset: Any) -> int:
    import h5py

    layout, name = dataset.id.get_create_plist(), f"{path!r:.60}"
    if dataset.is_virtual or layout.get_external_count():
        raise ValueError(f"{name} is stored in another file, which is never opened")
    filters = [layout.get_filter(n)[0] for n in range(layout.get_nfilters())]
    known = h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_LZF
    harmless = h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_FLETCHER32
    if not set(filters) <= {*known, *harmless} or sum(each in known for each in filters) > 1:
        raise ValueError(f"{name} needs a filter other than gzip or lzf")
    is_text = h5py.check_string_dtype(dataset.dtype) is not None
    if dataset.shape is None or not (is_text or dataset.dtype.kind in "biuf"):
        raise ValueError(f"{name} holds neither numbers nor text")
    if is_text and math.prod(dataset.shape) > _MAX_TEXTS:
        raise ValueError(f"{name} holds more than {_MAX_TEXTS:,} texts")
    size = max(map(math.prod, (dataset.shape, dataset.chunks or ()))) * dataset.dtype.itemsize
    stored = min(dataset.id.get_storage_size(), dataset.file.id.get_filesize())
    if size > 2**16 + _MAX_COMPRESSION * stored:
        raise ValueError(f"{name} claims more data than the file holds")
    return int(size)


def _values(dataset: Any, limit: int) -> Any:
    if dataset.dtype.kind in "biuf":
        return np.asarray(dataset[()])
    texts = np.asarray(dataset.asstr("utf-8")[()], object)
    if texts.size * max(map(len, texts.flat), default=0) > limit // 64:
        raise ValueError("its texts are too long")
    return texts.astype(str)


def _cap_memory(limit: int) -> None:
    """A damaged length could otherwise ask for all there is."""
    if sys.platform == "linux":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
        resource.setrlimit(resource.RLIMIT_DATA, (limit if soft < 0 else min(soft, limit), hard))


if __name__ == "__main__":
    try:
        most = min(int(sys.argv[2]), _MAX_COMPRESSION * Path(sys.argv[1]).stat().st_size)
        _cap_memory(2**29 + 4 * most)
        sys.stdout.buffer.write(_packed(sys.argv[1], int(sys.argv[2])))
    except Exception as error:
        sys.stdout.buffer.write(f"{error!s:.200}".encode(errors="replace"))
        sys.exit(_REFUSED)

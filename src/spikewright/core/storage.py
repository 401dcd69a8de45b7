"""Files that are written whole or not at all, and that refuse to load when damaged."""

import dataclasses
import hashlib
import json
import os
import uuid
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from spikewright.core.errors import SpikewrightError

Arrays = dict[str, NDArray[Any]]

MAX_BYTES = {"agent": 2**31, "checkpoint": 2**33, "journal": 2**31}
MAX_HEADER, MAX_DEPTH = 20_000_000, 32

_METADATA_KEY = "spikewright"  # Only one: safetensors writes several in a random order.


def user_path(path: str | os.PathLike[str]) -> Path:
    # Unlike `Path.expanduser`, this leaves a "~name" that is no user's home as it is.
    return Path(os.path.expanduser(path))  # noqa: PTH111


def require_folder(path: Path) -> None:
    """That it is one, or can be made."""
    for each in (path, *path.parents):
        if each.exists() and not each.is_dir():
            raise SpikewrightError(
                f"{each} is a file, where a folder is needed; choose another path"
            )


def write_atomically(path: Path, content: bytes) -> None:
    """Replace `path`, so that a reader or a crash finds the old content or the new."""
    with drafting(path) as draft:
        draft.write_bytes(content)


@contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """A file to write, which replaces `path` once that has gone well."""
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}.tmp")
    try:
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        with suppress(OSError):
            draft.unlink()


def remove_drafts(folder: Path) -> None:
    """Delete what a killed `write_atomically` left behind."""
    for draft in folder.glob(f".*.{'[0-9a-f]' * 32}.tmp"):
        draft.unlink()


def pack(kind: str, version: int, header: Mapping[str, Any], arrays: Arrays) -> bytes:
    """A safetensors file of `arrays`, with a JSON header and a checksum over both."""
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    envelope = {"kind": kind, "version": version, "header": header}
    envelope["sha256"] = _checksum(header, arrays)
    return safetensors.numpy.save(arrays, {_METADATA_KEY: json.dumps(envelope)})


@contextmanager
def unpack(path: Path, kind: str, version: int) -> Iterator[tuple[dict[str, Any], Arrays]]:
    """The header and arrays of a packed file. What the body fails to parse is blamed on it."""
    with blaming(path, kind):
        if not path.is_file():
            raise SpikewrightError("it is missing, or is not a regular file")
        if path.stat().st_size > (limit := MAX_BYTES[kind]):
            raise ValueError(f"it is larger than the limit of {limit:,} bytes")
        with safetensors.safe_open(path, "numpy") as file:
            text = (file.metadata() or {}).get(_METADATA_KEY, "{}")
            if len(text) > MAX_HEADER:
                raise ValueError(f"its header is longer than the limit of {MAX_HEADER:,} bytes")
            if (envelope := json.loads(text)).get("kind") != kind:
                raise ValueError(f"it holds no Spikewright {kind}")
            require_version(envelope["version"], version)
            require_shallow(envelope)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if envelope["sha256"] != _checksum(envelope["header"], arrays):
            raise ValueError("its checksum does not match")
        yield envelope["header"], arrays


@contextmanager
def blaming(path: Path, kind: str) -> Iterator[None]:
    """Turn whatever goes wrong while its content is parsed into a refusal of the file."""
    try:
        yield
    except (SpikewrightError, OSError) as error:
        raise SpikewrightError(f"cannot load {path}: {error}") from None
    except (
        safetensors.SafetensorError,
        ArithmeticError,
        AttributeError,
        LookupError,
        RecursionError,
        TypeError,
        ValueError,
        zlib.error,
    ) as error:
        raise SpikewrightError(
            f"{path} is damaged or is not a Spikewright {kind} file ({error}); use another copy"
        ) from None


def require_version(found: int, known: int) -> None:
    if found > known:
        raise SpikewrightError(
            f"its format is version {found} and this release reads up to {known}; "
            "upgrade Spikewright"
        )


def require_shallow(data: Any) -> None:
    level = [data]
    for _ in range(MAX_DEPTH):
        members = (each.values() if isinstance(each, dict) else each for each in level)
        level = [each for own in members for each in own if isinstance(each, dict | list)]
    if level:
        raise ValueError(f"it is nested more than {MAX_DEPTH} deep")


def require_like(saved: Arrays, model: Arrays, resizable: tuple[str, ...] = ()) -> None:
    """The same names, types and shapes. Names that start with a `resizable` may differ in size."""
    if strays := saved.keys() ^ model.keys():
        raise ValueError(f"{min(strays)} is missing or out of place")
    for name, array in saved.items():
        like = model[name]
        fits = array.ndim == like.ndim if name.startswith(resizable) else array.shape == like.shape
        if not fits or array.dtype != like.dtype:
            raise ValueError(f"{name} has the wrong shape or type")


def flatten(tree: Any, prefix: str = "") -> Arrays:
    """Nested dicts, dataclasses and named tuples of arrays, under dotted names."""
    if dataclasses.is_dataclass(tree):
        tree = vars(tree)
    elif hasattr(tree, "_asdict"):
        tree = tree._asdict()
    if not isinstance(tree, dict):
        return {prefix.removesuffix("."): np.asarray(tree)}
    return {
        k: v for name, part in tree.items() for k, v in flatten(part, f"{prefix}{name}.").items()
    }


def unflatten(dotted: Mapping[str, Any]) -> dict[str, Any]:
    """Nested dicts from dotted names."""
    tree: dict[str, Any] = {}
    for name, value in dotted.items():
        *parents, leaf = name.split(".")
        branch = tree
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[leaf] = value
    return tree


def _checksum(header: Mapping[str, Any], arrays: Arrays) -> str:
    digest = hashlib.sha256(json.dumps(header).encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(array.reshape(-1).data)
    return digest.hexdigest()

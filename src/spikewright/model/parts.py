"""The arrays that a Gymnasium space is made of, and the ways that lead to them."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import gymnasium

Path = tuple[int | str, ...]
"""Keys and positions, from the outside in."""

LOOSEST_BOUND = 1e30  # The largest float is often written for infinity.


def leaves(
    space: "gymnasium.Space[Any]", path: Path = ()
) -> Iterator[tuple[Path, "gymnasium.Space[Any]"]]:
    """Whatever is not a Dict or a Tuple with something in it."""
    from gymnasium import spaces

    if isinstance(space, spaces.Dict | spaces.Tuple) and len(space):
        children = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space)
        for key, child in children:
            yield from leaves(child, (*path, key))
    else:
        yield path, space


def is_empty(space: "gymnasium.Space[Any]") -> bool:
    from gymnasium import spaces

    if isinstance(space, spaces.Dict | spaces.Tuple):
        return not len(space)
    return space.shape is not None and not all(space.shape)


def categories(space: "gymnasium.Space[Any]") -> tuple[list[int], list[int]]:
    """For a Discrete or a MultiDiscrete, the count and the start of each entry."""
    from gymnasium import spaces

    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return [], []
    counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return np.ravel(counts).tolist(), np.ravel(space.start).tolist()


def follow(path: Path, whole: Any) -> Any:
    for key in path:
        whole = whole[key]
    return whole


def nested(pieces: list[tuple[Path, Any]]) -> Any:
    """Dicts and tuples, with each piece at the end of its path."""
    if not pieces[0][0]:
        return pieces[0][1]
    branches: dict[int | str, list[tuple[Path, Any]]] = {}
    for path, piece in pieces:
        branches.setdefault(path[0], []).append((path[1:], piece))
    whole = {key: nested(branch) for key, branch in branches.items()}
    return tuple(whole.values()) if list(whole) == list(range(len(whole))) else whole


def spelt(path: Path) -> str:
    """As it follows a name in Python, such as `['arm'][0]`."""
    return "".join(f"[{key!r}]" for key in path)

"""The modules that a model calls on an example, in order, and what each gives."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from spikewright.core.errors import SpikewrightError


class Call(NamedTuple):
    name: str
    module: Any
    given: Tensor
    sent: Tensor

    def __str__(self) -> str:
        return f"{self.name or 'the model'!r:.60} ({type(self.module).__name__})"


def calls_of(model: nn.Module, example: Tensor, whole: tuple[type, ...]) -> tuple[list[Call], Any]:
    """And the model's own result. Modules of the kinds in `whole` are not looked into."""
    calls: list[Call] = []
    names = dict(_leaves(model, "", whole))

    def note(module: nn.Module, arguments: Any, keywords: Any, result: Any) -> None:
        given, sent = first_tensor((*arguments, *keywords.values())), first_tensor(result)
        # A later operation may work in place.
        calls.append(Call(names[module], module, given.clone(), sent.clone()))

    hooks = [module.register_forward_hook(note, with_kwargs=True) for module in names]
    try:
        return calls, model(example.clone())
    except Exception as error:
        raise SpikewrightError(
            f"the model cannot run on the example of shape {list(example.shape)} "
            f"({type(error).__name__}: {error!s:.200}); give what model(example) takes"
        ) from error
    finally:
        for hook in hooks:
            hook.remove()


def first_tensor(result: Any) -> Tensor:
    """Of spikes and a state, the spikes."""
    while not isinstance(result, Tensor):
        if isinstance(result, dict):
            result = list(result.values())
        if not isinstance(result, tuple | list) or not result:
            raise SpikewrightError(f"a module gave a {type(result).__name__}; return a tensor")
        result = result[0]
    return result


def joined(calls: list[Call], axis: int) -> list[Call]:
    """The calls of a loop over the steps, as one call of each module on all the steps."""

    def along(pieces: list[Tensor]) -> Tensor:
        return torch.cat(pieces, min(axis, pieces[0].ndim - 1))

    groups: dict[nn.Module, list[Call]] = {}
    for call in calls:
        groups.setdefault(call.module, []).append(call)
    return [
        own[0]._replace(given=along([e.given for e in own]), sent=along([e.sent for e in own]))
        for own in groups.values()
    ]


def _leaves(module: nn.Module, name: str, whole: tuple[type, ...]) -> Iterator[tuple[Any, str]]:
    children = list(module.named_children())
    if isinstance(module, whole) or not children:
        yield module, name
        return
    for own, child in children:
        yield from _leaves(child, f"{name}.{own}".lstrip("."), whole)

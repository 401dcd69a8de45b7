"""A tree of C statements: its text, what in it is dead, and how many operations it can take."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from spikewright.agents.export.c_text import names, without_comments

_OPERATOR = re.compile(r" (?:[-+*/%&|^]=?|<<|>>|[<>]=?|[=!]=) |\+\+")
_CALL = re.compile(r"\b(\w+)\(")
_DECLARED = re.compile(r"(?:const )?(?:float|int|u?int\d+_t) (\*?)(\w+)")
_ASSIGNED = re.compile(r"(\w+)(?:\[\d+\])*(?: [-+|]?= |\+\+|--)")


@dataclass
class Block:
    head: str = ""
    """Such as `if (...)`. With none, the statements need no braces."""
    times: int = 1
    """How often it runs, at most."""
    tail: str = ""
    body: list["str | Block"] = field(default_factory=list)

    @property
    def is_alternative(self) -> bool:
        return self.head.startswith("else")

    @property
    def _is_one_choice(self) -> bool:
        """Whether it holds nothing but an `if` and its alternatives."""
        words = [getattr(each, "head", "").partition(" ")[0] for each in self.body]
        return words[:1] == ["if"] and set(words[1:]) <= {"else"}

    def lines(self) -> Iterator[str]:
        for each in self.body:
            if isinstance(each, str):
                yield each
            elif not each.head:
                yield from each.lines()
            elif each.head == "else" and each._is_one_choice:
                first, *rest = each.lines()
                yield from (f"else {first}", *rest)
            else:
                yield f"{each.head} {{"
                yield from (f"    {line}".rstrip() for line in each.lines())
                yield f"}} {each.tail}".rstrip()

    def text(self) -> str:
        indented = "\n".join(f"    {line}".rstrip() for line in self.lines())
        return re.sub(r"\}\n *else", "} else", indented).strip("\n")

    def worst_case(self, calls: Mapping[str, int]) -> int:
        """Operations in one run of it, where a choice always takes its dearest branch."""
        total = dearest = 0
        for each in self.body:
            if isinstance(each, str):
                total += operations(each, calls)
                continue
            total += operations(each.head + each.tail, calls) * each.times
            own = each.worst_case(calls) * each.times
            before = dearest if each.is_alternative else 0
            dearest = max(before, own)
            total += dearest - before
        return total

    def drop_dead_code(self) -> None:
        """Local variables that nothing reads, and the blocks which that leaves empty."""
        while True:
            before = list(self.lines())
            self._drop(_unread(before))
            if list(self.lines()) == before:
                return

    def _drop(self, variables: set[str]) -> None:
        kept: list[str | Block] = []
        for each in reversed(self.body):
            if isinstance(each, str):
                is_needed = _target(each) not in variables
            else:
                each._drop(variables)
                has_alternative = bool(kept) and getattr(kept[-1], "is_alternative", False)
                is_needed = has_alternative or any(map(without_comments, each.lines()))
            if is_needed:
                kept.append(each)
        self.body = kept[::-1]


def operations(text: str, calls: Mapping[str, int]) -> int:
    """Its arithmetic and its comparisons, with those of the functions that it calls."""
    code = without_comments(text)
    return len(_OPERATOR.findall(code)) + sum(calls.get(name, 0) for name in _CALL.findall(code))


def _target(line: str) -> str | None:
    found = _DECLARED.match(line.lstrip()) or _ASSIGNED.match(line.lstrip())
    return found.groups()[-1] if found else None


def _unread(lines: list[str]) -> set[str]:
    """A pointer is also needed if something is written through it."""
    reads, mentions = Counter[str](), Counter[str]()
    for line in lines:
        mentions.update(own := names(line).keys())
        reads.update(own - {_target(line) or ""})
    declared = (found.groups() for line in lines if (found := _DECLARED.match(line.lstrip())))
    return {name for star, name in declared if (mentions[name] < 2 if star else not reads[name])}

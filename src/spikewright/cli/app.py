"""The Typer application, and how a function becomes one of its commands."""

import json
from collections.abc import Callable, Iterator
from inspect import Signature, signature
from typing import Annotated, Any

import typer
from typer import Option

import spikewright as sw
from spikewright.cli import output
from spikewright.cli.options import Arguments, Imports

Declaration = Callable[..., Arguments | None]

app = typer.Typer(add_completion=False, rich_markup_mode=None)


def command(
    *groups: Declaration, lines: Callable[[dict[str, Any]], Iterator[str]] = output.figures
) -> Callable[[Declaration], None]:
    """Make a command that calls `spikewright`'s function of the same name, and prints its summary.

    The decorated function declares the command's own options as its parameters, and the `groups`
    those that it shares. The options are passed on by name, unless the function that declares
    them returns other arguments in their place.
    """

    def register(own: Declaration) -> None:
        def invoke(imports: list[str] | None, as_json: bool, **given: Any) -> None:
            arguments: Arguments = {}
            with output.working(imports):
                for declaration in (*groups, own):
                    values = {name: given[name] for name in signature(declaration).parameters}
                    changed = declaration(**values)
                    arguments |= values if changed is None else changed
                summary = getattr(sw, own.__name__)(**arguments).summary()
            print(json.dumps(summary) if as_json else "\n".join(lines(summary)))

        options = [
            option.replace(kind=option.KEYWORD_ONLY)
            for declaration in (*groups, own, _of_every_command)
            for option in signature(declaration).parameters.values()
        ]
        invoke.__signature__ = Signature(options)  # type: ignore[attr-defined]
        invoke.__annotations__ = {option.name: option.annotation for option in options}
        app.command(own.__name__, help=own.__doc__)(invoke)

    return register


def _of_every_command(
    imports: Imports = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
) -> None: ...


def _print_version(asked: bool) -> None:
    if asked:
        print(f"spikewright {sw.__version__}")
        raise typer.Exit


@app.callback()
def _spikewright(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Train spiking neural networks to act and to classify."""

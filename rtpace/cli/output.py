"""Standard output carries results alone. Whatever the user's code prints goes to standard error."""

import contextlib
import sys
from collections.abc import Callable, Iterable
from typing import Any

import click

_RESULTS = "rtpace.results"


def with_prints_diverted(command: click.Command) -> click.Command:
    """A copy of the command, within which only results reach standard output."""
    work: Callable[..., Any] | None = command.callback
    assert work is not None

    def diverted(**arguments: Any) -> None:
        click.get_current_context().meta[_RESULTS] = sys.stdout
        with contextlib.redirect_stdout(sys.stderr):
            work(**arguments)

    return click.Command(command.name, callback=diverted, params=command.params, help=command.help)


def print_result(text: object, nl: bool = True) -> None:
    click.echo(text, click.get_current_context().meta[_RESULTS], nl)


def print_lines(lines: Iterable[str]) -> None:
    """Each as soon as it comes, and in less time than `print_result` takes."""
    results = click.get_current_context().meta[_RESULTS]
    for line in lines:
        print(f"{line}\n", end="", file=results, flush=True)

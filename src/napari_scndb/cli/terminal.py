"""What the two commands share: progress on stderr, and failures as one line."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import NoReturn

import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from napari_scndb.errors import InputError, describe

_LOG_INTERVAL_SECONDS = 30


def make_app(summary: str) -> typer.Typer:
    return typer.Typer(
        help=summary,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )


def tell(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def warn(message: str) -> None:
    tell(f"warning: {message}")


def markdown_table(titles: list[str], rows: list[list[str]]) -> str:
    lines = (titles, ["---"] * len(titles), *rows)
    return "\n".join(
        "| " + " | ".join(c.replace("|", "\\|") for c in line) + " |" for line in lines
    )


def require_extra(module: str, extra: str) -> None:
    if not find_spec(module):
        raise InputError(f'this needs the {extra} extra: pip install ".[{extra}]" in the checkout')


def run_app(app: typer.Typer) -> NoReturn:
    """Exit with 0, with 2 for a wrong command line, or with 1 for any other failure."""
    logging.getLogger("nibabel.global").disabled = True  # it prints what its exception says again
    try:
        sys.exit(app(standalone_mode=False))
    except (KeyboardInterrupt, typer.Abort):
        sys.exit(130)
    except Exception as error:
        # Typer keeps its usage errors' classes private.
        if format_message := getattr(error, "format_message", None):
            message = format_message()
            tell(message if message.startswith("Usage:") else f"error: {message}")
            sys.exit(2)
        tell(f"error: {describe(error)}")
        sys.exit(1)


@contextmanager
def progress(label: str, total: int, done: int = 0) -> Iterator[Callable[..., None]]:
    """Yield ``advance(detail="")``. A terminal gets a bar, and a log a line now and then."""
    console = Console(stderr=True)
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.fields[detail]}", markup=False),
    )
    bar = Progress(
        *columns,
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    )
    task = bar.add_task(label, total=total, completed=done, detail="")
    started = logged = time.monotonic()

    def advance(detail: str = "") -> None:
        nonlocal logged
        bar.update(task, advance=1, detail=detail)
        if not console.is_terminal and time.monotonic() - logged > _LOG_INTERVAL_SECONDS:
            logged, state = time.monotonic(), bar.tasks[0]
            left = (logged - started) / 60 * (total - state.completed) / (state.completed - done)
            tell(f"{label}: {state.completed:.0f} of {total}, {left:.0f} min left {detail}")

    if not console.is_terminal:
        yield advance
        return
    with bar:
        yield advance

"""Printing: results to stdout; progress and warnings to stderr."""

import json
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from refmodel.vectorset.manifest import Check

_CHECKERS = {"onnxruntime": "onnxruntime", "literal": "the literal model", "engine": "the engine"}


def print_json(result: Any) -> None:
    click.echo(json.dumps(result, indent=2))


def warn(message: str) -> None:
    click.echo(f"warning: {message}", err=True)


def print_table(rows: Iterable[Sequence[object]], indent: str = "") -> None:
    """Aligned columns that are never cut or wrapped. Numbers go to the right."""
    table = [[f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    is_numeric = [
        all(cell[:1] in "-0123456789" and "x" not in cell for cell in column[1:]) and len(table) > 1
        for column in zip(*table, strict=True)
    ]
    for row in table:
        cells = zip(row, widths, is_numeric, strict=True)
        line = "  ".join(cell.rjust(w) if right else cell.ljust(w) for cell, w, right in cells)
        click.echo(indent + line.rstrip())


def quoted(path: object) -> str:
    """For a command that the user may paste."""
    return shlex.quote(str(path))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def print_checks(checks: "dict[str, Check]") -> None:
    for name, check in checks.items():
        for layer, reason in (check.not_expressible or {}).items():
            click.echo(
                f"{layer} is not expressible in ONNX: {reason}. Its literal sample is larger."
            )
        if check.verdict == "skipped":
            click.echo(f"NOT checked against {_CHECKERS[name]}.")
        elif check.values:
            share = "all " if check.verdict == "passed" else ""
            share = "a sample of " if name == "literal" else share
            click.echo(f"Checked {share}{check.values:,} values against {_CHECKERS[name]}: equal.")


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[int, int], None] | None]:
    """On a terminal, a bar that appears once a job proves to have several batches."""
    if not sys.stderr.isatty():
        yield None
        return
    bars: list[Any] = []

    def advance(done: int, total: int) -> None:
        if not bars and done < total:
            from rich.console import Console
            from rich.progress import Progress

            bars.append(Progress(console=Console(stderr=True), transient=True))
            bars[0].add_task(title, total=total)
            bars[0].start()
        for bar in bars:
            bar.update(bar.task_ids[0], completed=done, total=total)

    try:
        yield advance
    finally:
        for bar in bars:
            bar.stop()

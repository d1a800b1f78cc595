"""The `refmodel` command. Each subcommand is one file, which imports its work when it runs."""

import atexit
import errno
import gc
import os
from contextlib import suppress
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import click

from refmodel import sealed
from refmodel.errors import CheckError, InputError
from refmodel.stopping import unwinding_on_sigterm

_COMMANDS = (
    "gen-vectors",
    "show",
    "verify",
    "export-onnx",
    "export-c",
    "testbench",
    "compare",
    "fit",
    "explain",
    "qualify",
    "report",
    "fuzz",
    "import",
    "evaluate",
)


class _Result(NamedTuple):
    """A file that can say "pass"."""

    command: str
    kind: sealed.Kind
    option: str
    """That names it, or its folder."""
    default: str | None = None
    name_in_folder: str = ""


_RESULTS = (
    _Result("compare", sealed.JUNIT, "--junit"),
    _Result("report", sealed.REPORT, "--out"),
    _Result("fuzz", sealed.JUNIT, "--junit"),
    _Result("fuzz", sealed.FUZZ, "--out", sealed.FUZZ_FOLDER, sealed.FUZZ_SUMMARY),
)


def _withdraw_results(args: list[str]) -> None:
    """This comes before parsing and imports, so that no usage error or kill leaves an old pass."""
    if "-h" in args or "--help" in args:
        return
    command = next((word for word in args if word in _COMMANDS), None)
    for result in _RESULTS:
        place = _value(result.option, args) or result.default
        if result.command == command and place:
            with suppress(OSError):  # the command reports this when it comes to write
                result.kind.withdraw(Path(place, result.name_in_folder), "--force" in args)


def _value(option: str, args: list[str]) -> str | None:
    """The last one given, which is the one that the command will take."""
    found = None
    for word, following in pairwise([*args, ""]):
        if word == option:
            found = following or found
        elif word.startswith(f"{option}="):
            found = word.partition("=")[2]
    return found


class _Commands(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not ctx.resilient_parsing:  # as it is for a shell's completion
            _withdraw_results(args)
        return super().parse_args(ctx, args)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name not in _COMMANDS:
            return None
        module = "import_model" if name == "import" else name.replace("-", "_")
        command: click.Command = import_module(f"refmodel.cli.{module}").command
        command.short_help = (command.help or "").partition("\n")[0]  # never cut short
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except CheckError as error:
            status, message = 1, f"FAILED: {error}"
        except InputError as error:
            status, message = 2, f"error: {error}"
        except MemoryError:
            status, message = 2, "error: out of memory; use a smaller network or a larger machine"
        except KeyboardInterrupt:
            status, message = 130, "interrupted"
        except OSError as error:
            if error.errno == errno.EPIPE:
                raise
            place = f"{error.filename}: " if error.filename else ""
            status, message = 2, f"error: {place}{error.strerror or error}"
        click.echo(message, err=True)
        ctx.exit(status)


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Example: refmodel gen-vectors --layer conv1",
)
@click.version_option(package_name="refmodel")
def refmodel() -> None:
    """Golden vectors for CNN accelerators, from a bit-accurate model.

    Exit status: 0 good, 1 a check failed, 2 the input was unusable.
    """


def main() -> None:
    # The engine spreads its batches over the cores itself, and idle BLAS threads only spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports make many objects that live to the end, and searching them for cycles finds none.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    with unwinding_on_sigterm():
        refmodel(prog_name="refmodel")

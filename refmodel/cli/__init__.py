"""The `refmodel` command. Each subcommand is one file, which imports its work when it runs."""

import errno
import os
import signal
import sys
from importlib import import_module
from typing import Any

import click

from refmodel.errors import CheckError, InputError

_COMMANDS = (
    "gen-vectors",
    "show",
    "verify",
    "export-onnx",
    "testbench",
    "compare",
    "explain",
    "qualify",
    "report",
    "import",
    "evaluate",
)


class _Commands(click.Group):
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
    # A scheduler's SIGTERM then unwinds as Ctrl-C does, which clears away unfinished files.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    # The engine spreads its batches over the cores itself, and idle BLAS threads only spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    refmodel(prog_name="refmodel")

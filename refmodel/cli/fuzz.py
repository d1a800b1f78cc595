import signal
from pathlib import Path
from threading import current_thread, main_thread
from typing import TYPE_CHECKING, Any

import click

from refmodel import sealed
from refmodel.cli import gen_vectors, options, output
from refmodel.cli.options import NATURAL, PATH, POSITIVE
from refmodel.errors import RefmodelError

if TYPE_CHECKING:
    from refmodel.fuzzing import Fuzzing
    from refmodel.network import Network

_EXAMPLE = """\b
Example: refmodel fuzz --net npu.toml --vary 'input.shape=[1..40,4..300,4..300]' \\
  --vary 'conv1.kernel=1|3|5' --vary conv1.filters=1..40 --run ./simulate.sh --out regression"""
_NOT_FROM_GEN_VECTORS = ("each_layer",)


@click.command("fuzz", epilog=_EXAMPLE)
@options.network
@click.option(
    "--vary",
    multiple=True,
    metavar="LAYER.KEY=VALUES",
    help="A key of --set, with ranges (1..40, 4..64:4), choices (1|3|5), or a list of them.",
)
@click.option(
    "--where",
    multiple=True,
    metavar="CONDITION",
    help="A limit of the design, such as 'input.height * input.width <= 4096'.",
)
@click.option(
    "--run",
    metavar="COMMAND",
    help="Simulates the set $REFMODEL_SET, and writes its output to $REFMODEL_DUMP. "
    "Without it, the sets are only written.",
)
@click.option("--runs", type=POSITIVE, default=100, show_default=True, help="Layers to draw.")
@click.option("--out", type=PATH, default=sealed.FUZZ_FOLDER, show_default=True, metavar="DIR")
@click.option("--jobs", type=POSITIVE, help="Simulations at a time. Default: one for each core.")
@click.option(
    "--timeout", default=600.0, metavar="SECONDS", help="For each simulation. Default: 600."
)
@click.option("--shard", metavar="K/N", help="Only run K, and every Nth after it.")
@click.option("--fail-fast", is_flag=True, help="Draw no more layers after a failure.")
@click.option(
    "--shrink-runs",
    type=NATURAL,
    default=300,
    show_default=True,
    help="The most simulations to spend on a failure.",
)
@click.option("--keep", is_flag=True, help="Also keep the sets that pass.")
@click.option("--junit", type=PATH, metavar="FILE", help="Also write JUnit XML.")
def command(network: "Network", junit: Path | None, as_json: bool, **rest: Any) -> None:
    """Run your simulator on many layers, and shrink a failure to the smallest one."""
    from refmodel.compare.junit import write_junit
    from refmodel.fuzzing import fuzz, words

    if junit:
        sealed.JUNIT.require_room(junit, rest["force"])
    _stop_on_hangup()
    try:
        with output.progress_bar("runs") as progress:
            result = fuzz(network, progress=progress, **gen_vectors.arguments(rest))
    except (RefmodelError, OSError) as error:
        if junit:
            write_junit(error, "fuzz", junit, rest["force"])
        raise
    if junit:  # before anything is printed, since stdout may be closed
        words.write_junit(result, junit, rest["force"])
    if as_json:
        output.print_json(result.as_json())
    else:
        _print(result)
    for warning in result.warnings:
        output.warn(warning)
    raise SystemExit(1 if result.failed else 0)


_taken = {*(option.name for option in command.params), *_NOT_FROM_GEN_VECTORS}
command.params += [option for option in gen_vectors.command.params if option.name not in _taken]


def _stop_on_hangup() -> None:
    """The simulators have sessions of their own, so a closed terminal would not reach them."""
    if current_thread() is main_thread() and signal.getsignal(signal.SIGHUP) is signal.SIG_DFL:
        signal.signal(signal.SIGHUP, signal.getsignal(signal.SIGTERM))


def _print(result: "Fuzzing") -> None:
    from refmodel.compare import words as compared
    from refmodel.fuzzing import words

    output.print_table(words.coverage_rows(result))
    for line in words.pairs(result):
        click.echo(line)
    click.echo()
    for line in words.failures(result):
        click.echo(line)
    if smallest := result.smallest:
        wrong = None if smallest.comparison is None else smallest.comparison.first_wrong
        if wrong is not None and wrong.first:
            output.print_table(compared.difference_rows(wrong), "  ")
            click.echo(f"Pattern: {compared.pattern(wrong)}.")
            for line in compared.diagnosis(wrong):
                click.echo(line)
        for line in words.way_back(smallest):
            click.echo(line)
        click.echo()
    click.echo(words.verdict(result))

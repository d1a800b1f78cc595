from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from refmodel.cli import options, output

if TYPE_CHECKING:
    from refmodel.fitting import Fit


@click.command("fit", epilog="Example: refmodel fit vectors/rough dump.txt --out mine.toml")
@options.vector_set
@click.argument("dump", type=options.PATH)
@click.option(
    "--out", type=options.PATH, required=True, metavar="FILE", help="The network file to write."
)
@options.dump_reading
@options.force
@options.as_json
def command(vectors: Path, dump: Path, out: Path, as_json: bool, **rest: Any) -> None:
    """Write the network file that reproduces a design's dump, or a folder of them."""
    from refmodel.fitting import fit

    with output.progress_bar("fitting") as progress:
        result = fit(vectors, dump, out, progress=progress, **rest)
    if as_json:
        output.print_json(result.as_json())
    else:
        _print(result)
    if result.is_own_file:
        output.warn(f"{dump} is the set's own golden file, so this says nothing about a design")
    raise SystemExit(0 if result.match else 1)


def _print(result: "Fit") -> None:
    if result.match:
        layers = ", ".join(result.layers)
        click.echo(f"Wrote {result.out}. It reproduces all {result.compared:,} values of {layers}.")
    else:
        click.echo(f"NO MATCH, and no file was written. {result.reason}")
    changes = [f"--set {output.quoted(setting)}" for setting in result.set]
    changes += [f"--layout {name}={order}" for name, order in result.layouts.items()]
    changes += [f"--lane-order {name}={order}" for name, order in result.lane_orders.items()]
    if changes:
        click.echo("The design differs from the description:" if result.match else "So far:")
        click.echo("\n".join(f"  {line}" for line in changes))
    elif result.match:
        click.echo("The description was right as it stood.")
    if result.not_fitted:
        click.echo(f"No dump shows {', '.join(result.not_fitted)}; left as described.")
    for choice in result.open:
        click.echo(f"Open: {choice['text']}.")
    for line in result.settle:
        click.echo(f"To settle that, simulate these vectors and fit again: {line}")
    if result.match and not result.settle:
        click.echo(f"Next: {result.generate}")

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from refmodel.cli import options, output
from refmodel.cli.options import NATURAL, PATH, POSITIVE

if TYPE_CHECKING:
    from refmodel.network import Network


@click.command(
    "evaluate",
    epilog="Example: refmodel evaluate --input t10k-images-idx3-ubyte.gz "
    "--labels t10k-labels-idx1-ubyte.gz --set '*.output.rounding=floor'",
)
@options.network
@click.option("--labels", type=PATH, required=True, help="Class numbers: IDX, .npy or text.")
@click.option("--cases", type=POSITIVE, help="Default: all.")
@click.option("--first-case", type=NATURAL, default=0, help="Where to start, counting from 0.")
@options.input_files(required=True)
@options.as_json
def command(network: "Network", as_json: bool, **rest: Any) -> None:
    """Measure the accuracy of the bit-accurate network."""
    from refmodel.evaluation import evaluate

    reading = options.take_input_options(rest)
    with output.progress_bar("cases") as progress:
        result = evaluate(network, input_options=reading, progress=progress, **rest)
    if as_json:
        output.print_json({"network": network.name, **asdict(result), "accuracy": result.accuracy})
        return
    click.echo(
        f"{network.name}: {result.correct:,} of {result.total:,} right, {result.accuracy:.2%}"
    )
    if result.ties:
        click.echo(
            f"In {output.counted(result.ties, 'case')}, classes tied for the top score "
            "and the first of them was taken."
        )

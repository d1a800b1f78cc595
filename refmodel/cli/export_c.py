from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click
from click.core import ParameterSource

from refmodel.cli import options, output

if TYPE_CHECKING:
    from refmodel.network import Network


@click.command("export-c", epilog="Example: refmodel export-c --net lenet5 --out model")
@options.network
@options.layers("One layer, or a fused run FIRST:LAST. Default: all.")
@click.option(
    "--vectors",
    type=options.PATH,
    metavar="SET",
    help="Export this set's network, and unpack its cases for the self-test.",
)
@click.option("--out", type=options.PATH, metavar="DIR", required=True, help="The folder.")
@click.option(
    "--weights",
    type=click.Choice(["built-in", "run-time"], case_sensitive=False),
    default="built-in",
    show_default=True,
    help="Whether weights and biases are constants or arguments.",
)
@click.option(
    "--prefix", default="refmodel", show_default=True, help="Starts the names of files and in C."
)
@options.force
@options.as_json
def command(
    network: "Network",
    layer: str | None,
    vectors: Path | None,
    out: Path,
    weights: str,
    prefix: str,
    force: bool,
    as_json: bool,
) -> None:
    """Write the bit-exact model in C, with a DPI-C package and a self-test."""
    from refmodel.export.c import export_c

    cases = None
    if vectors:
        from refmodel.vectorset import VectorSet

        source = click.get_current_context().get_parameter_source
        if any(source(name) != ParameterSource.DEFAULT for name in ("net", "settings", "layer")):
            raise click.UsageError("--vectors names the network; drop --net, --set and --layer")
        opened = VectorSet(vectors)
        network = opened.network
        cases = next(opened.batches([*network.specs, *network.varying], opened.cases))
    with output.progress_bar("Writing C") as progress:
        model = export_c(
            network.part(layer),
            out,
            weights=weights,
            prefix=prefix,
            cases=cases,
            force=force,
            progress=progress,
        )
    if as_json:
        output.print_json(asdict(model) | {"folder": str(out)})
        return
    click.echo(f"Wrote {out}: {', '.join(name for name in model.files if name[-4:] != '.hex')}")
    reads = ", then ".join(f"{name} ({size:,})" for name, size in model.inputs.items())
    last, size = list(model.outputs.items())[-1]
    click.echo(f"{prefix}_run reads {reads}, and fills {last} ({size:,})")
    files = " ".join(output.quoted(out / f"{prefix}{end}.c") for end in ("", "_selftest"))
    tested = output.quoted(out) if vectors else "SET"
    click.echo(f"Next: cc -O2 {files} -o selftest && ./selftest {tested}")

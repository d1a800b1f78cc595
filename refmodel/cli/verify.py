from pathlib import Path

import click

from refmodel.cli import options, output
from refmodel.errors import CheckError


@click.command("verify", epilog="Example: refmodel verify vectors/lenet5-conv1")
@options.vector_set
@options.as_json
def command(vectors: Path, as_json: bool) -> None:
    """Check a set again: hashes, the literal model, and its model.onnx in onnxruntime.

    SET may be a folder that `gen-vectors --each-layer` wrote.
    """
    from refmodel.vectorset.verify import verify

    try:
        with output.progress_bar("layers") as progress:
            result = verify(vectors, progress)
    except CheckError as error:
        if as_json:
            output.print_json({"good": False, "error": str(error)})
        raise
    if as_json:
        output.print_json(result.as_json())
        return
    if result.layers:
        rows: list[tuple[object, ...]] = [("layer", "files", "cases", "values")]
        for name, each in result.layers.items():
            rows.append((name, each.files, each.cases, each.checks["engine"].values))
        output.print_table(rows)
    click.echo(f"All {result.files} files match their hashes.")
    output.print_checks(result.checks)
    sets = f" in {output.counted(len(result.layers), 'set')}" if result.layers else ""
    click.echo(f"{vectors} is good: {output.counted(result.cases, 'case')}{sets}.")

from pathlib import Path

import click

from refmodel.cli import options, output
from refmodel.errors import CheckError


@click.command("verify", epilog="Example: refmodel verify vectors/lenet5-conv1")
@options.vector_set
@options.as_json
def command(vectors: Path, as_json: bool) -> None:
    """Check a set again: hashes, the literal model, and its model.onnx in onnxruntime."""
    from refmodel.vectorset.verify import verify

    try:
        result = verify(vectors)
    except CheckError as error:
        if as_json:
            output.print_json({"good": False, "error": str(error)})
        raise
    if as_json:
        checks = {name: check.written() for name, check in result.checks.items()}
        output.print_json(
            {"good": True, "files": result.files, "cases": result.cases, "checks": checks}
        )
        return
    click.echo(f"All {result.files} files match their hashes.")
    output.print_checks(result.checks)
    click.echo(f"{vectors} is good: {output.counted(result.cases, 'case')}.")

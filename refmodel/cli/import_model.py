import re
from dataclasses import asdict
from math import isfinite
from typing import TYPE_CHECKING, Any

import click

from refmodel.cli import options, output
from refmodel.cli.options import PATH, POSITIVE, lower_case
from refmodel.errors import CheckError

if TYPE_CHECKING:
    from refmodel.importers import Imported, LayerReport


def _sizes(ctx: click.Context, option: click.Parameter, text: str | None) -> list[int] | None:
    if text is not None and not re.fullmatch(r"[0-9]{1,9}([x, ]+[0-9]{1,9})*", text):
        raise click.BadParameter(f"{text!r} is not a shape; write one like 3,224,224")
    return [int(size) for size in re.findall("[0-9]+", text)] if text else None


@click.command(
    "import",
    epilog="Example: refmodel import model.onnx --calibrate pictures/ --scale 1/255 --out net",
)
@click.argument("model", type=PATH)
@click.option("--out", type=PATH, metavar="DIR", required=True, help="For network.toml.")
@click.option(
    "--calibrate",
    multiple=True,
    metavar="[INPUT=]FILE",
    help="Sample inputs: IDX, .npy, a picture or a folder of pictures. A float model needs some.",
)
@click.option("--from", "from_", multiple=True, metavar="TENSOR", help="Start here. Repeatable.")
@click.option("--to", multiple=True, metavar="TENSOR", help="End here. Repeatable.")
@click.option("--cases", type=POSITIVE, help="How many to use. Default: all, and 32 generated.")
@click.option(
    "--weight-bits",
    multiple=True,
    metavar="[LAYER=]N",
    help="For a float model: 2 to 32, for all layers or for some. Default: 8.",
)
@click.option("--activation-bits", multiple=True, metavar="[LAYER=]N", help="Likewise.")
@click.option("--per-channel", is_flag=True, help="Give each filter a scale of its own: a shift.")
@click.option("--multiplier-bits", type=int, metavar="N", help="And a multiplier this wide.")
@click.option("--scale", metavar="X", help="The model expects (data * scale - mean) / std.")
@click.option("--mean", metavar="X", help="Each is a number, a fraction such as 1/255,")
@click.option("--std", metavar="X", help="or a list with one for each channel: 0.5,0.4,0.3.")
@click.option("--keep-batchnorm", is_flag=True, help="As a depthwise 1x1 layer, not folded in.")
@click.option("--keep-softmax", is_flag=True, help="Import a trailing softmax as a layer too.")
@click.option("--runtime", callback=lower_case, help="For TFLite: litert (default), tflite-micro.")
@click.option("--fit", callback=lower_case, help="For data of another size: resize or pad.")
@click.option(
    "--input-shape", callback=_sizes, metavar="C,H,W", help="Where an ONNX model leaves it open."
)
@options.input_meaning
@click.option("--name", help="Of the network. Default: that of the model's file.")
@options.force
@options.as_json
def command(as_json: bool, **given: Any) -> None:
    """Turn an ONNX or TFLite model into a network file, and compare the two."""
    from refmodel.importers import import_model

    result = import_model(**given)
    if as_json:
        output.print_json(_as_json(result))
    else:
        _print_summary(result)
    for warning in result.warnings:
        output.warn(warning)
    if result.differing:
        layers = ", ".join(layer.name for layer in result.layers if layer.differing)
        raise CheckError(
            f"{layers}: {output.counted(result.differing, 'value')} not as in {result.runtime}. "
            f"The files in {result.folder} were written, but are not bit-exact."
        )


def _as_json(result: "Imported") -> dict[str, Any]:
    def record(layer: "LayerReport") -> dict[str, Any]:
        has_snr = layer.snr_db is not None and isfinite(layer.snr_db)  # JSON has no infinity
        return asdict(layer) | {"snr_db": layer.snr_db if has_snr else None}

    keys = (
        *("quantised", "runtime", "cases", "exact", "differing", "top1_agreement"),
        *("notes", "warnings", "inputs", "outputs"),
    )
    return {
        "folder": str(result.folder),
        "network": result.network.name,
        **{key: getattr(result, key) for key in keys},
        "layers": [record(layer) for layer in result.layers],
        "as_deployed": result.as_deployed and record(result.as_deployed),
    }


def _print_summary(result: "Imported") -> None:
    network, layers = result.network, output.counted(len(result.layers), "layer")
    inputs = ", ".join(f"{name} {network.specs[name]}" for name in network.inputs)
    click.echo(f"Wrote {result.folder}: {network.name}, {layers}, {inputs}")
    for title, ports in (("Inputs", result.inputs), ("Outputs", result.outputs)):
        if len(ports) > 1:
            pairs = (f"{name} is {tensor!r}" for tensor, name in ports.items())
            click.echo(f"{title}: {', '.join(pairs)}.")
    for note in result.notes:
        click.echo(note)
    click.echo(f"Compared with {result.runtime} on {output.counted(result.cases, 'input')}:")
    (_print_differences if result.quantised else _print_noise)(result)
    if not result.differing:
        click.echo(
            f"Next: refmodel gen-vectors --net {output.quoted(result.folder / 'network.toml')}"
        )


def _print_noise(result: "Imported") -> None:
    rows = [("layer", "weights", "type", "SNR (dB)", "saturated")]
    for layer in result.layers:
        weights = result.network[layer.name].tensors.get("weights")
        stored = str(weights.type) if weights else ""
        rows.append(
            (layer.name, stored, layer.type, f"{layer.snr_db:.1f}", f"{layer.saturated:.3%}")
        )
    output.print_table(rows, "  ")
    if result.top1_agreement is not None:
        click.echo(f"Top-1 agreement: {result.top1_agreement:.2%}")


def _print_differences(result: "Imported") -> None:
    in_float = [layer for layer in result.layers if layer.float_difference is not None]
    rows: list[list[object]] = [["layer", "type", "compared", "differ", "by at most", "in float"]]
    for layer in result.layers:
        found = (layer.differing, layer.largest_difference) if layer.compared else ("-", "-")
        rows.append([layer.name, layer.type, layer.compared, *found, "-"])
        if layer.float_difference is not None:
            rows[-1][-1] = layer.float_difference
    output.print_table((row if in_float else row[:-1] for row in rows), "  ")
    compared = sum(layer.compared for layer in result.layers)
    if result.differing:
        click.echo(f"{result.differing:,} of {compared:,} values DIFFER.")
    elif compared:
        click.echo(f"All {compared:,} values compared are equal.")
    if unchecked := [layer.name for layer in result.layers if not layer.compared]:
        click.echo(f"NOT checked: {', '.join(unchecked)}.")
    if in_float:
        worst = max(in_float, key=lambda layer: layer.float_difference or 0)
        verdict = "and gives the same values"
        if worst.float_difference:
            verdict = f"and then differs by at most {worst.float_difference}, in {worst.name}"
        click.echo(
            f"The source runtime itself computes {output.counted(len(in_float), 'layer')} in "
            f"float (see the last column), {verdict}."
        )
    if (last := result.as_deployed) and last.differing:
        click.echo(
            f"A default onnxruntime session on this machine computes otherwise: "
            f"{last.differing:,} of {last.compared:,} values of {last.name} differ, by at most "
            f"{last.largest_difference}. It may run nodes in float, or saturate without VNNI."
        )
    elif last:
        click.echo(f"A default onnxruntime session gives the same {last.compared:,} outputs too.")

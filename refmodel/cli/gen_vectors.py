from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from refmodel.cli import options, output
from refmodel.cli.options import NATURAL, PATH, POSITIVE, lower_case

if TYPE_CHECKING:
    from refmodel.network import Network
    from refmodel.vectorset import VectorSet


@click.command("gen-vectors", epilog="Example: refmodel gen-vectors --layer conv1 --lanes 4")
@options.network
@options.layers("One layer, or a fused run FIRST:LAST. Default: all.")
@click.option("--out", type=PATH, metavar="DIR", help="Default: vectors/<net>-<layer>.")
@click.option("--cases", type=POSITIVE, help="Default: up to 32 for mixed; all of --input.")
@click.option("--first-case", type=NATURAL, default=0, help="For shards that join up.")
@click.option(
    "--stimulus", callback=lower_case, help="mixed (default), random, ramp, impulse or corners."
)
@click.option("--loop-order", metavar="ORDER", help="Sets loop_order on the chosen layers.")
@click.option(
    "--per-case",
    metavar="TENSORS",
    default="",
    help="Those that differ from case to case: weights,bias,multiplier,shift.",
)
@click.option(
    "--partials",
    multiple=True,
    metavar="[LAYER=]LOOP",
    help="Also write the accumulators after each pass of this loop, such as channel/4.",
)
@options.packing
@click.option("--trace", is_flag=True, help="Also write every accumulator step.")
@click.option("--no-check", is_flag=True, help="Skip the checks. The manifest records this.")
@options.input_files(required=False)
@options.force
@options.as_json
def command(network: "Network", out: Path | None, as_json: bool, **rest: Any) -> None:
    """Write a vector set, checked against onnxruntime."""
    from refmodel.vectorset.generate import gen_vectors

    with output.progress_bar("cases") as progress:
        vectors = gen_vectors(network, out, progress=progress, **arguments(rest))
    if as_json:
        output.print_json({"folder": str(vectors.folder)} | vectors.manifest.written())
    else:
        _print_summary(vectors)
    for warning in vectors.manifest.warnings:
        output.warn(warning)


def arguments(rest: dict[str, Any]) -> dict[str, Any]:
    """From the options to the Python function's arguments. `fuzz` takes both as they are."""
    is_packed = rest["layout"] or rest["lanes"] or rest["weight_lanes"] or rest["fill"] != "zero"
    if rest["format"] == "npy" and (is_packed or rest["weight_layout"] != "oihw"):
        output.warn("npy files have no layout or lanes; maps are [cases, channel, height, width]")
    rest["input_options"] = options.take_input_options(rest)
    rest["check"] = not rest.pop("no_check")
    return rest


def _print_summary(vectors: "VectorSet") -> None:
    from refmodel.folder import MANIFEST
    from refmodel.vectorset.manifest import Stored

    manifest, folder = vectors.manifest, output.quoted(vectors.folder)
    cases = output.counted(manifest.cases, "case")
    how = f"{manifest.stimulus}, seed {manifest.seed}"
    if manifest.fill == "noise":
        how += ", noise in empty slots"
    click.echo(f"Wrote {vectors.folder}: {cases} ({how})")
    rows: list[tuple[object, ...]] = [("file", "type", "shape", "words", "bits", "layout")]
    for name, f in manifest.files.items():
        if isinstance(f, Stored):
            rows.append((name, f.type, "x".join(map(str, f.shape)), f.depth, f.width, f.layout))
    output.print_table(rows, "  ")
    others = [name for name, entry in manifest.files.items() if not isinstance(entry, Stored)]
    click.echo(f"  {', '.join([*others, MANIFEST])}")
    output.print_checks(manifest.checks)
    click.echo(f"Next: refmodel testbench {folder} --lang sv --out tb")
    click.echo(f"  or, with a dump from your own testbench: refmodel compare {folder} DUMP")

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from refmodel.cli import options, output
from refmodel.cli.options import NATURAL, PATH, POSITIVE, lower_case

if TYPE_CHECKING:
    from refmodel.network import Network
    from refmodel.vectorset import VectorSet
    from refmodel.vectorset.each_layer import LayerSets
    from refmodel.vectorset.manifest import Manifest


@click.command("gen-vectors", epilog="Example: refmodel gen-vectors --layer conv1 --lanes 4")
@options.network_for_a_set
@options.layers("One layer, or a fused run FIRST:LAST. Default: all.")
@click.option("--each-layer", is_flag=True, help="One set for each layer, in folders under --out.")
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
def command(
    network: "Network", out: Path | None, each_layer: bool, as_json: bool, **rest: Any
) -> None:
    """Write a vector set, checked against onnxruntime."""
    from refmodel.vectorset.generate import gen_vectors

    if each_layer:
        with output.progress_bar("layers") as progress:
            sets = gen_vectors(network, out, each_layer=True, progress=progress, **arguments(rest))
        _print_layers(sets, as_json)
        return
    with output.progress_bar("cases") as progress:
        vectors = gen_vectors(network, out, progress=progress, **arguments(rest))
    if as_json:
        output.print_json(_as_json(vectors))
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


def _as_json(vectors: "VectorSet") -> dict[str, Any]:
    return {"folder": str(vectors.folder)} | vectors.manifest.written()


def _print_layers(sets: "LayerSets", as_json: bool) -> None:
    from refmodel.vectorset.manifest import Check

    opened, folder = dict(sets), output.quoted(sets.folder)
    manifests = [each.manifest for each in opened.values()]
    cases = sum(manifest.cases for manifest in manifests)
    checks = Check.totals([manifest.checks for manifest in manifests])
    if as_json:
        totals = {name: check.written() for name, check in checks.items()}
        layers = {name: _as_json(each) for name, each in opened.items()}
        output.print_json(
            {"folder": str(sets.folder), "cases": cases, "checks": totals, "layers": layers}
        )
    else:
        counts = f"{output.counted(cases, 'case')} in {output.counted(len(sets), 'set')}"
        click.echo(f"Wrote {sets.folder}: {counts} ({_how(manifests[0])})")
        rows: list[tuple[object, ...]] = [("folder", "cases", "input", "output")]
        for name, each in opened.items():
            maps = (each.storage(tensor) for tensor in ("input", f"{name}.output"))
            shapes = (f"{'x'.join(map(str, m.order.shape))} {m.type}" for m in maps)
            rows.append((name, each.cases, *shapes))
        output.print_table(rows, "  ")
        output.print_checks(checks)
        click.echo(f"Next: refmodel qualify {folder}")
        first = output.quoted(sets.folder / next(iter(sets)))
        click.echo(f"  or, for one layer: refmodel testbench {first} --lang sv --out tb")
    for warning in (warning for manifest in manifests for warning in manifest.warnings):
        output.warn(warning)


def _how(manifest: "Manifest") -> str:
    noise = ", noise in empty slots" if manifest.fill == "noise" else ""
    return f"{manifest.stimulus}, seed {manifest.seed}{noise}"


def _print_summary(vectors: "VectorSet") -> None:
    from refmodel.folder import MANIFEST
    from refmodel.vectorset.manifest import Stored

    manifest, folder = vectors.manifest, output.quoted(vectors.folder)
    cases = output.counted(manifest.cases, "case")
    click.echo(f"Wrote {vectors.folder}: {cases} ({_how(manifest)})")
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

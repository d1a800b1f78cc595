"""The `gen-vectors` command for cases that would decide what a dump leaves open."""

import shlex

from refmodel.order import Order
from refmodel.vectorset import VectorSet


def command(vectors: VectorSet, options: tuple[str, ...]) -> str | None:
    """The same network and the same files, so that the testbench reads the new set as it is."""
    if not options:
        return None
    folder = vectors.folder.resolve() if vectors.folder.name in ("", "..") else vectors.folder
    words = ["refmodel", "gen-vectors", "--net", str(folder), *options]
    words += ["--seed", str(vectors.manifest.seed + 1), *_packing(vectors)]
    return shlex.join([*words, "--out", f"{folder}-more"])


def _packing(vectors: VectorSet) -> list[str]:
    format = vectors.storage("input").format
    words = [] if format == "hex" else ["--format", format]
    if vectors.manifest.fill != "zero":
        words += ["--fill", vectors.manifest.fill]
    for layer, loop in (vectors.manifest.partials or {}).items():
        words += ["--partials", f"{layer}={loop}"]
    for tensor, storage in vectors.storages.items():
        order = storage.order
        if tensor in vectors.partials or str(order) != str(Order.plain(order.axes, order.shape)):
            words += ["--layout", f"{tensor}={order}"]
        if storage.lanes > 1:
            words += ["--lanes", f"{tensor}={storage.lanes}"]
            words += ["--lane-order", f"{tensor}={storage.lane_order}"]
    return words

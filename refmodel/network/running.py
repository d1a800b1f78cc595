"""Running a network on any number of cases."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from refmodel.engine.copying import blank, copy
from refmodel.engine.threads import each
from refmodel.errors import InputError
from refmodel.network.graph import Maps, Network


def run(network: Network, x: Any, outputs: str | Iterable[str] | None = None) -> Maps:
    """The layers' stored integers, as int64 (uint64 for u64), for any number of cases.

    `outputs` names the layers to keep. By default that is all of them.
    """
    names = [outputs] if isinstance(outputs, str) else outputs
    layers = network.layers if names is None else [network[name] for name in names]
    if not layers:
        raise InputError("outputs is empty; name a layer, or leave it out to keep them all")
    inputs = network.checked(x)
    cases = len(inputs["input"])
    step = network.run_cases(cases)
    kept = {
        layer.name: blank(
            (cases, *layer.output.shape),
            np.dtype(np.uint64 if layer.output.type.range.high >> 63 else np.int64),
        )
        for layer in layers
    }

    def fill(start: int) -> None:
        batch = {name: values[start : start + step] for name, values in inputs.items()}
        for name, values in network.each_map(batch, kept):
            copy(values, kept[name][start : start + step])

    for _ in each(fill, range(0, cases, step)):
        pass
    return kept

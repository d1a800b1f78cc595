"""Running a graph in onnxruntime, and holding the engine's values against it."""

from typing import Any

import numpy as np
import onnxruntime

from refmodel.errors import CheckError
from refmodel.network import Maps
from refmodel.network.partials import place


def session(model: bytes | str, optimise: bool = False) -> Any:
    """An onnxruntime session on the CPU."""
    # The variable that refmodel sets comes too late for a program that imported onnxruntime first.
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # batches are spread over the cores instead
    options.log_severity_level = 4
    options.enable_cpu_mem_arena = False  # each session would keep the most that it ever needed
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


class Checker:
    """Checks batches against an exported model. It may be called from several threads."""

    def __init__(self, model: bytes) -> None:
        self._session = session(model)
        self.inputs = [port.name for port in self._session.get_inputs()]
        self.outputs = [port.name for port in self._session.get_outputs()]
        self._takes_one_case = self._session.get_inputs()[0].shape[0] == 1

    def run(self, maps: Maps) -> Maps:
        feed = {name: np.ascontiguousarray(maps[name], np.int64) for name in self.inputs}
        if not self._takes_one_case:
            return dict(zip(self.outputs, self._session.run(None, feed), strict=True))
        cases = [
            self._session.run(None, {name: values[n : n + 1] for name, values in feed.items()})
            for n in range(len(feed[self.inputs[0]]))
        ]
        return dict(zip(self.outputs, map(np.concatenate, zip(*cases, strict=True)), strict=True))

    def check(self, maps: Maps, first_case: int, first_row: int = 0) -> int:
        """Raise at the first difference. Returns how many values were compared."""
        compared = 0
        for name, theirs in self.run(maps).items():
            ours = maps[name]
            if ours.shape != theirs.shape:
                raise CheckError(
                    f"{name}: onnxruntime gives shape {theirs.shape}, not {ours.shape}"
                )
            if (differs := ours != theirs).any():
                at = tuple(np.argwhere(differs)[0].tolist())
                where = place((*at[1:-2], first_row + at[-2], at[-1]))
                raise CheckError(
                    f"{name}: onnxruntime gives {theirs[at]}, not {ours[at]}, in case "
                    f"{first_case + at[0]} at {where}"
                )
            compared += ours.size
        return compared

"""The arithmetic of mac_tb.sv, and small VCD files."""

from pathlib import Path

import numpy as np
from strategies import build

import refmodel

X = (np.arange(4)[:, None] * 37 + np.arange(4) * 53) % 256 - 128
WEIGHTS = (np.arange(3)[:, None] * 29 + np.arange(4) * 71) % 256 - 128
BIAS = 100
SUMS = BIAS + np.cumsum(X[:, None] * WEIGHTS, axis=2)
"""[case, unit, step]"""
OUTPUTS = (((SUMS[:, :, -1] >> 6) + 128) % 256 - 128).ravel().tolist()


def write_set(folder):
    """The layer and the cases of mac_tb.sv."""
    dense = {"name": "fc", "op": "dense", "units": 3, "accumulator": {"bits": 20}}
    dense["weights"] = {"type": "s8", "raw": WEIGHTS.reshape(3, 4, 1, 1).tolist()}
    dense["bias"] = {"type": "s8", "raw": [BIAS] * 3}
    dense["output"] = {"type": "s8", "shift": 6, "rounding": "floor", "overflow": "wrap"}
    np.save(folder / "x.npy", X.reshape(4, 4, 1, 1))
    network = build([4, 1, 1], "s8", dense)
    refmodel.gen_vectors(network, folder / "set", input=[folder / "x.npy"], partials="channel")
    return folder / "set"


def write_vcd(signals, timescale="1ns", path="wave.vcd"):
    """`signals` has, by a name such as `dut.data:8`, a value for each cycle.

    Those of cycle n are set at time 10 n, on a rising edge of tb.clk, as a flip-flop's are. So
    the falling edge at 10 n + 5 and the rising one at 10 n + 10 see them.
    """
    lines = [f"$timescale {timescale} $end", "$scope module tb $end", "$var wire 1 ! clk $end"]
    widths = {}
    for code, key in enumerate(signals):
        path_in_tb, _, width = key.partition(":")
        *scopes, name = path_in_tb.split(".")
        widths[key] = int(width or 1)
        lines += [f"$scope module {scope} $end" for scope in scopes]
        lines += [f"$var wire {widths[key]} s{code} {name} $end", *["$upscope $end"] * len(scopes)]
    lines += ["$upscope $end", "$enddefinitions $end"]
    for cycle, values in enumerate(zip(*signals.values(), strict=True)):
        lines += [f"#{10 * cycle}", "1!"]
        for code, (value, width) in enumerate(zip(values, widths.values(), strict=True)):
            bits = value if isinstance(value, str) else f"{int(value) % (1 << width):b}"
            lines.append(f"b{bits} s{code}")
        lines += [f"#{10 * cycle + 5}", "0!"]
    Path(path).write_text("\n".join([*lines, f"#{10 * cycle + 10}", "1!", ""]))
    return Path(path)

"""Plant bugs in copies of the example Verilog, simulate them, and see what `compare` says.

    python tools/planted_bugs.py [WORD ...]

prints a Markdown table, for the bugs whose description has one of the words, or else for all.
It exits 1 unless the default vectors expose each bug and `compare` names it. It needs Icarus.
"""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import refmodel


class Target(NamedTuple):
    """A layer of a built-in network, and the options of `gen-vectors` for it."""

    layer: str
    net: str = "lenet5"
    settings: tuple[str, ...] = ()
    lanes: int = 1

    def __str__(self) -> str:
        options = [f"`--set {setting}`" for setting in self.settings]
        options += [f"`--lanes {self.lanes}`"] if self.lanes > 1 else []
        return " ".join([self.net, self.layer, *options])


class Bug(NamedTuple):
    """In `example_<file>`, the text `old` becomes `new`."""

    description: str
    fault: str
    target: Target
    file: str
    old: str
    new: str


CONV1, POOL2, FC2, FC3 = map(Target, ("conv1", "pool2", "fc2", "fc3"))
AVERAGE, TANH = Target("pool2", "lenet5-tanh"), Target("tanh2", "lenet5-tanh")
PADDED = Target("conv1", "prewitt", ("conv1.padding=1",))
SATURATING = Target("conv1", "prewitt", ("conv1.accumulator.bits=9",))
PLAIN_ADD = "acc = acc + (product <<< -TERM_DROP);"
HALF_UP = "ROUND_HALF_UP:          up = rest >= half;"
FIRST_BIAS = (
    "if (BIAS_COUNT > 0 && !BIAS_LAST) acc = step(acc, bias, BIAS_FRACTION - ACC_FRACTION);"
)
WEIGHT_PLACE = "weight_place(tap(t, 0), tap(t, 1), tap(t, 2))"

# fmt: off
BUGS = (
    Bug("Accumulator one bit too narrow, wrapping", "accumulator_width", FC2, "conv.sv",
        "logic signed [ACC_WIDTH-1:0] acc;", "logic signed [ACC_WIDTH-2:0] acc;"),
    Bug("Accumulator one bit too narrow, saturating", "accumulator_width", CONV1, "conv.sv",
        PLAIN_ADD, "acc = fit(acc + product, ACC_BITS - 1, 1, refmodel_pkg::OVERFLOW_SATURATE);"),
    Bug("Accumulator cleared only at power-up", "accumulator_not_cleared", FC3, "conv.sv",
        "      acc = 0;\n", "      if (^acc === 1'bx) acc = 0;\n"),
    Bug("Ties rounded down", "rounding", FC2, "casts.svh",
        HALF_UP, "ROUND_HALF_UP: up = rest > half;"),
    Bug("Negative ties rounded away from zero", "rounding", FC3, "casts.svh",
        HALF_UP, "ROUND_HALF_UP: up = value < 0 ? rest > half : rest >= half;"),
    Bug("Low bits dropped without rounding", "rounding", AVERAGE, "casts.svh",
        "round_off = up ? down + 1 : down;", "round_off = down;"),
    Bug("Output wraps and does not saturate", "overflow", CONV1, "output.sv",
        "stage = fit(y, OUT_BITS, OUT_SIGNED, OUT_OVERFLOW);", "stage = y[OUT_BITS-1:0];"),
    Bug("Saturation stops one above the lowest value", "overflow", FC3, "casts.svh",
        "? -high : -high - 1;", "? -high : -high;"),
    Bug("Table index wraps", "overflow", TANH, "lookup.sv",
        "INDEX_SIGNED, INDEX_OVERFLOW);", "INDEX_SIGNED, refmodel_pkg::OVERFLOW_WRAP);"),
    Bug("`>>` for `>>>`", "logical_shift", FC3, "casts.svh",
        "down = value >>> drop;", "down = value >> drop;"),
    Bug("Output shifted one place too far", "shift", FC2, "output.sv",
        "drop = POINT_DROP + shift;", "drop = POINT_DROP + shift + 1;"),
    Bug("Each product cut to the output's fraction", "product_rounding", FC3, "conv.sv",
        "product = x * w;",
        "product = x * w & -ONE <<< EXACT_FRACTION - refmodel_pkg::OUT_FRACTION;"),
    Bug("Weight bus one bit too narrow", "operand_width", FC2, "conv.sv",
        "$signed(weights[filter+weight_offset[t]]);",
        "$signed(weights[filter+weight_offset[t]][WEIGHT_BITS-2:0]);"),
    Bug("Pixel read as signed", "signedness", CONV1, "conv.sv",
        "{IN_SIGNED && in_data[IN_BITS-1], in_data}", "$signed(in_data)"),
    Bug("Weight read as unsigned", "signedness", FC3, "conv.sv",
        "w = $signed(weights[filter+weight_offset[t]]);", "w = weights[filter+weight_offset[t]];"),
    Bug("Bias never added", "bias_missing", FC2, "conv.sv", FIRST_BIAS, ""),
    # A whole number of output steps passes through the rounding untouched.
    Bug("Bias added after rounding", "bias_position", FC2, "conv.sv",
        FIRST_BIAS,
        "acc = round_off(bias, BIAS_FRACTION - refmodel_pkg::OUT_FRACTION, "
        "refmodel_pkg::L1_OUT_ROUNDING) <<< ACC_FRACTION - refmodel_pkg::OUT_FRACTION;"),
    Bug("Bias not lined up with the sum", "bias_alignment", Target("fc3", "lenet5-tanh"), "conv.sv",
        FIRST_BIAS, "acc = bias;"),
    Bug("Last tap skipped", "tap_dropped", CONV1, "conv.sv",
        "      for (t = 0; t < TAP_SLOTS;", "      for (t = 0; t < TAP_SLOTS - 1;"),
    Bug("Kernel flipped", "kernel_flipped", CONV1, "conv.sv",
        WEIGHT_PLACE, "weight_place(tap(t, 0), KERNEL_H-1 - tap(t, 1), KERNEL_W-1 - tap(t, 2))"),
    Bug("Kernel transposed", "kernel_transposed", CONV1, "conv.sv",
        WEIGHT_PLACE, "weight_place(tap(t, 0), tap(t, 2), tap(t, 1))"),
    Bug("Window one column to the right", "window_offset", PADDED, "conv.sv",
        "left = width * STRIDE_W - PAD_LEFT;", "left = width * STRIDE_W - PAD_LEFT + 1;"),
    Bug("Padding repeats the edge", "padding", PADDED, "conv.sv",
        "if (PAD_EDGE) begin", "begin"),
    Bug("ReLU left out", "activation", Target("fc2", settings=("fc2.output.type=s9f6",)),
        "output.sv", "if (RELU) y = y < OUT_ZERO_POINT ? OUT_ZERO_POINT : y;", ""),
    Bug("Kernel summed by columns into a saturating accumulator", "loop_order", SATURATING,
        "conv.sv", "tap = index_at(TAP_ORDER, t, axis);",
        "tap = index_at(TAP_ORDER, t, axis == 0 ? 0 : 3 - axis);"),
    Bug("Pooling always reads channel 0", "pool_channel", POOL2, "pool.sv",
        "frame[(depth*IN_HEIGHT+row)*IN_WIDTH+column]", "frame[row*IN_WIDTH+column]"),
    Bug("Average not divided", "pool_divide", AVERAGE, "output.sv",
        "sticky_quotient(y <<< guard, count);", "y <<< guard;"),
    Bug("Output bit 0 stuck at 0", "stuck_bit", POOL2, "output.sv",
        "stage(sum, count, multiplier, shift, bias);",
        "stage(sum, count, multiplier, shift, bias) & ~1;"),
    Bug("Data one beat behind valid", "latency", TANH, "lookup.sv",
        "out_data <= entries[address(pixel)];\n  end",
        "begin late <= entries[address(pixel)]; out_data <= late; end\n  end\n"
        "  logic [OUT_BITS-1:0] late = 0;"),
    Bug("Output lanes swapped", "lane_order", POOL2._replace(lanes=4), "pack.sv",
        "HIGH_FIRST ? LANES-1-lane : lane", "HIGH_FIRST ? lane : LANES-1-lane"),
    Bug("Rows and columns of the output exchanged", "layout", POOL2, "pool.sv",
        ") scan (.*);", ") scan (.height(width), .width(height), .*);"),
)
# fmt: on


class Outcome(NamedTuple):
    exposed: bool
    causes: list[str]


class Lab:
    """A folder with the vector sets that the bugs share."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._sets: dict[tuple[Target, str], refmodel.VectorSet] = {}

    def vectors(self, target: Target, stimulus: str) -> refmodel.VectorSet:
        """The default vectors, or as many cases of another stimulus."""
        if (target, stimulus) not in self._sets:
            options: dict[str, Any] = {}
            if stimulus != "default":
                options = {"stimulus": stimulus, "cases": self.vectors(target, "default").cases}
            self._sets[target, stimulus] = refmodel.gen_vectors(
                refmodel.load(target.net, target.settings),
                self._folder / f"set{len(self._sets)}",
                layer=target.layer,
                lanes=target.lanes,
                **options,
            )
        return self._sets[target, stimulus]

    def run(self, bug: Bug, stimulus: str = "default") -> Outcome:
        vectors = self.vectors(bug.target, stimulus)
        with TemporaryDirectory(dir=self._folder) as folder:
            bench = refmodel.write_testbench(vectors, "sv", folder)
            plant(bug, bench.folder)
            command = ("make", "-C", folder, "SIM=icarus")
            simulation = subprocess.run(command, capture_output=True, text=True, check=False)
            if not bench.dump.exists():
                raise RuntimeError(f"{bug.description}: {simulation.stdout}{simulation.stderr}")
            compared = refmodel.compare_dump(vectors, bench.dump)
        if compared.match != (simulation.returncode == 0):
            raise RuntimeError(f"{bug.description}: the testbench and compare disagree")
        return Outcome(not compared.match, [cause["fault"] for cause in compared.causes])


def plant(bug: Bug, folder: Path) -> None:
    path = folder / f"example_{bug.file}"
    source = path.read_text()
    if (found := source.count(bug.old)) != 1:
        raise RuntimeError(
            f"{bug.description}: {path.name} has {bug.old!r} {found} times, not once"
        )
    path.write_text(source.replace(bug.old, bug.new))


def main(words: list[str]) -> int:
    bugs = [bug for bug in BUGS if not words or any(word in bug.description for word in words)]
    if not bugs:
        sys.exit(f"no bug's description has any of: {', '.join(words)}")
    print("| Bug | Layer | Exposed by default vectors | Named as | Exposed by random |")
    print("|---|---|---|---|---|")
    exposed = named = by_random = 0
    with TemporaryDirectory() as folder:
        lab = Lab(Path(folder))
        for bug in bugs:
            default, random = lab.run(bug), lab.run(bug, "random")
            causes = ", ".join(f"`{fault}`" for fault in dict.fromkeys(default.causes)) or "nothing"
            causes += "" if bug.fault in default.causes else f" (**not** `{bug.fault}`)"
            seen = ["yes" if outcome.exposed else "**no**" for outcome in (default, random)]
            print(f"| {bug.description} | {bug.target} | {seen[0]} | {causes} | {seen[1]} |")
            exposed += default.exposed
            named += bug.fault in default.causes
            by_random += random.exposed
    print(
        f"\nOf {len(bugs)} bugs, the default vectors expose {exposed} and `compare` names {named}. "
        f"As many random cases expose {by_random}."
    )
    return 0 if exposed == named == len(bugs) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

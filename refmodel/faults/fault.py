"""What a fault is, and what each kind of fault looks like in RTL."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from refmodel.faults.datapath import Datapath
from refmodel.layers.base import Layer
from refmodel.memory import Storage
from refmodel.primitives import WindowMac

LOOK_FOR = {
    "rounding": "the constant added before the shift, and how ties and negative values go",
    "overflow": "the clamp after the shift: a part-select wraps, and both limits need a compare",
    "accumulator_width": "the width of the accumulator, and of each partial-sum port and memory",
    "accumulator_not_cleared": "the accumulator's reset or load on the first tap of an output",
    "product_rounding": "a shift, a part-select or a divide between the multiplier and the adder",
    "tap_dropped": "a loop bound, or the first or last enable of the accumulator",
    "operand_width": "the widths of the multiplier's ports, and of the wire that takes its result",
    "signedness": "one unsigned operand, which makes a Verilog expression unsigned, or a lost sign",
    "logical_shift": ">> where >>> was meant, or >>> on an operand that is not signed",
    "pool_divide": "the divisor, shift or reciprocal after the window's sum",
    "shift": "the shift count or the part-select that moves the binary point",
    "bias_missing": "the bias memory's load and address, and what the accumulator starts from",
    "bias_position": "where in the pipeline the bias is added",
    "bias_alignment": "the shift that lines the bias up with the sum's binary point",
    "kernel_flipped": "the direction of the weight address or of the window's shift register",
    "kernel_transposed": "row and column swapped in the weight address or the window buffer",
    "padding": "the bounds test on the row and the column, and the value used outside the map",
    "window_offset": "the input address, the line buffer's delay, and the stride and dilation",
    "activation": "the compare that makes the ReLU or the clamp, and what a maximum starts from",
    "loop_order": "the nesting of the loop counters, and where the adder tree ends",
    "pool_channel": "the channel term of the pooling input's address",
    "pool_mode": "the select between the comparator and the adder",
    "zero_point": "the subtractor before the multiplier, and the adder after the rounding",
    "channel_scale": "the address of the multiplier and shift memories",
    "address": "the address counter of that memory, and its read latency",
    "layout": "the order of the address counters",
    "lane_order": "which end of a word takes its first element",
    "latency": "the delay of valid against the data, and when the testbench starts to write",
    "stuck_bit": "an unconnected or undriven bit, or a bus that is too narrow",
}


@dataclass(frozen=True, eq=False)
class Fault:
    kind: str
    text: str
    """A sentence about the hardware. `{}` stands for the layer's name."""
    edit: Callable[[Datapath], Datapath]
    settings: tuple[str, ...] = ()
    """`--set` values, less the layer's name, under which the model does the same."""
    graded: bool = True
    """False for a further guess that only diagnosis tries."""
    harmless: bool = False
    """No fault by itself, but it shapes what another one does."""
    equivalent: str | None = None
    """Why it cannot show, where that follows from the fault itself."""

    @property
    def variant(self) -> str:
        """What it has in common with the same fault in another layer."""
        return re.split(r";|, not |, where ", self.text)[0]


@dataclass(frozen=True, eq=False)
class Subject:
    """A layer, as the catalogue sees it."""

    layer: Layer[Any]
    files: Mapping[str, Storage] = field(default_factory=dict)
    """How its `input` and `weights` lie in memory, where the design reads them from a file."""

    @cached_property
    def model(self) -> Datapath:
        return Datapath.of(self.layer)

    @property
    def mac(self) -> WindowMac | None:
        return self.model.mac if self.layer.mac else None

    @property
    def op(self) -> str:
        return str(self.layer.fields.op)


@dataclass(frozen=True, eq=False)
class Planted:
    """A fault in a particular layer."""

    subject: Subject
    fault: Fault

    @cached_property
    def datapath(self) -> Datapath:
        return self.fault.edit(self.subject.model)

    @property
    def layer(self) -> str:
        return self.subject.layer.name

    def record(self) -> dict[str, Any]:
        fault, spec, fields = self.fault, self.subject.layer.output, self.subject.layer.fields
        settings, output = list(fault.settings), getattr(fields, "output", None)
        keeps_type = (output and output.type) or getattr(fields, "mode", "sum") != "sum"
        if settings and not keeps_type:
            # Left open, the type would follow the change; the hardware's stays as it is.
            settings.insert(0, f"output.type={spec.type}")
        return record(fault.kind, self.layer, fault.text, [f"{self.layer}.{s}" for s in settings])


def record(kind: str, layer: str, text: str, settings: list[str]) -> dict[str, Any]:
    """A fault as the JSON of `compare` and `qualify` has it."""
    return {"fault": kind, "layer": layer, "text": text.replace("{}", layer), "set": settings}

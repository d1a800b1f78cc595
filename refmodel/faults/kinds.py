"""The kinds of fault, the likeliest first, and what each looks like in RTL."""

LOOK_FOR = {
    "rounding": "the constant added before the shift, and how ties and negative values go",
    "overflow": "the clamp after the shift: a part-select wraps, and both limits need a compare",
    "accumulator_width": "the width of the accumulator, and of each partial-sum port and memory",
    "accumulator_not_cleared": "the accumulator's reset or load on the first tap of an output",
    "product_rounding": "a shift, a part-select or a divide between the multiplier and the adder",
    "tap_dropped": "a loop bound, or the first or last enable of the accumulator",
    "spare_lanes": "the mask or the loop bound that keeps the lanes past a last tile's end out",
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
    "comparison": "the comparator: > for >=, or which of two equal values is kept",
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

_NEVER_GRADED = {
    "most_negative": "a negation or a magnitude in the multiplier, which needs one more bit",
    "packing": "the fields of a word that neighbours share, and the sign of the lower one",
}

REMEDY = {
    "rounding": "round as the model does, and only where it does",
    "overflow": "keep every bit up to the last limit, and there use the model's overflow rule",
    "accumulator_width": "widen that register to the width that the sum needs",
    "accumulator_not_cleared": "load the accumulator with the bias, or zero, for each output",
    "product_rounding": "add the products at the precision that the model gives them",
    "tap_dropped": "let the loop and the accumulator's enable cover every tap",
    "spare_lanes": "mask the lanes past the end of the last tile, or give them zero weights",
    "operand_width": "widen that port or wire until it holds every value",
    "signedness": "declare both operands with the model's signedness, and extend them by it",
    "logical_shift": "use >>> on a signed operand",
    "pool_divide": "divide the finished sum once, by the model's count",
    "shift": "correct the shift count by that many bits",
    "bias_missing": "load the bias, and add it once to each output",
    "bias_position": "add the bias once, at the point where the model adds it",
    "bias_alignment": "shift the bias to the sum's binary point before adding it",
    "kernel_flipped": "reverse that count of the weight address, or store the kernel flipped",
    "kernel_transposed": "exchange row and column in the weight address",
    "padding": "give every cell outside the map the model's padding, on all four sides",
    "window_offset": "start each window at output * stride - padding, and step by the dilation",
    "activation": "apply the model's activation and limits, after the zero point",
    "comparison": "make the comparison as strict as the model's",
    "loop_order": "add the terms in the model's order",
    "pool_channel": "add the output's channel to the input address",
    "pool_mode": "select the model's pooling mode",
    "zero_point": "subtract each operand's zero point once, and add the output's once",
    "channel_scale": "address these constants by the output's whole channel number",
    "address": "make that counter wide enough, and step it as the memory is laid out",
    "layout": "nest the address counters as the file is laid out",
    "lane_order": "take a word's elements from the other end",
    "latency": "delay valid by as much as the data, and write one word for each handshake",
    "stuck_bit": "connect that bit, or widen the bus",
    "most_negative": "give the magnitude one more bit, or keep that value out of the data",
    "packing": "extend each field by its own sign, and add the lower one's sign to the upper",
}

SYMPTOM = {
    **dict.fromkeys(("rounding", "product_rounding", "overflow", "accumulator_width"), "residue"),
    **dict.fromkeys(("stuck_bit", "logical_shift", "operand_width", "signedness"), "residue"),
    **dict.fromkeys(("bias_missing", "bias_position", "bias_alignment", "zero_point"), "offset"),
    **dict.fromkeys(("shift", "pool_divide", "channel_scale"), "gain"),
    **dict.fromkeys(("padding", "activation", "comparison", "pool_mode"), "region"),
    "accumulator_not_cleared": "offset",
    "pool_channel": "copied",
}
"""The kind of finding that a fault is, where it explains only some values. Others are `weights`."""


def look_for(kind: str) -> str:
    return (LOOK_FOR | _NEVER_GRADED)[kind]


def advice(kind: str) -> dict[str, str]:
    """The keys of a cause that say where to look, and what to do."""
    return {"look_for": look_for(kind), "remedy": REMEDY.get(kind, "do as the model does there")}

"""Bugs in arithmetic, timing and state, from public reports. `field_bug_addressing` has the rest.

Each is restated on an integer layer. Where a report gives only the symptom, or leaves a detail
open, the docstring says what is assumed. The rubrics were written before any diagnosis was run.
"""

from dataclasses import replace
from functools import partial

import field_bug_addressing
import numpy as np
from field_bug_model import int8, layer, mac, reported, wrap

BUGS = []
bug = partial(reported, BUGS)


@bug(
    "https://github.com/uxlfoundation/oneDNN/issues/518",
    mac("dense", [32, 1, 1], {"type": "u8"}, units=12),
    "Intermediate sums of products (adjacent pairs) saturate at 16 bits.",
)
def pairs_saturate(d):
    """oneDNN: each two neighbouring u8 x s8 products are added in 16 saturating bits."""
    products = d.products()
    return d.finish(d.sums(np.clip(products[..., ::2] + products[..., 1::2], -32768, 32767)))


@bug(
    "https://github.com/microsoft/onnxruntime/issues/31573",
    mac("dense", [32, 1, 1], units=8),
    "A 16-bit intermediate wraps: errors are multiples of 65536, and need operands of -128.",
)
def pairs_wrap(d):
    """onnxruntime: products k and k + 8 share a 16-bit lane, which two of -128 x -128 overflow."""
    products = d.products()
    lanes = products.reshape(*products.shape[:4], -1, 2, 8).sum(-2)
    return d.finish(d.sums(wrap(lanes, 16).reshape(*products.shape[:4], -1)))


@bug(
    "https://github.com/fastmachinelearning/hls4ml/issues/311",
    layer("pool", [3, 8, 8], {"type": "s10"}, mode="avg", kernel=8, output={"rounding": "floor"}),
    "The pool's sum is too narrow: it saturates, at the input's 10 bits, before the division.",
)
def average_sums_in_input_type(d):
    """hls4ml: an average pool adds in its input's saturating type.

    The adders are taken to form a tree.
    """
    terms = d.windows()
    while terms.shape[-1] > 1:
        terms = np.clip(terms[..., ::2] + terms[..., 1::2], *d.limits)
    return d.divide(terms[..., 0], 64)


@bug(
    "https://github.com/apache/tvm/pull/20298",
    layer("pool", [4, 12, 12], mode="avg", kernel=3, output={"rounding": "half_away"}),
    "The average is truncated toward zero, not rounded to nearest.",
)
def average_truncates(d):
    """TVM: an integer average pool truncates its quotient, where TFLite rounds it."""
    sums = d.windows().sum(-1)
    return np.sign(sums) * (abs(sums) // 9)


@bug(
    "https://github.com/tenstorrent/tt-metal/pull/56327",
    layer(
        "requantize",
        [4, 8, 8],
        {"type": "s16"},
        output={"type": "u8", "multiplier": 77, "shift": 13},
    ),
    "Negative results come out as their magnitude, where they should clamp to 0.",
)
def negatives_become_magnitudes(d):
    """tt-metal: the conversion to u8 works on the magnitude, and nothing clamps at zero first."""
    return d.finish(abs(d.x))


@bug(
    "https://github.com/google/ruy/pull/272",
    mac("dense", [64, 1, 1], {"range": [-4, 4]}, units=12, output=int8(4, zero_point=9)),
    "Very large positive results overflow a 16-bit stage after scaling, and land on the low limit.",
)
def zero_point_add_wraps(d):
    """ruy: the output's zero point is added to a saturated 16-bit value by an add that wraps."""
    narrow = np.clip(d.scaled(d.sums()), -32768, 32767)
    return np.clip(wrap(narrow + d.output_zero, 16), *d.limits)


@bug(
    "https://github.com/Xilinx/finn/pull/1561",
    mac(
        "dense",
        [32, 1, 1],
        {"type": "s4"},
        units=8,
        weights={"type": "s4"},
        bias={"type": "s8", "raw": [0] * 8},
        thresholds={"type": "s8", "raw": [[3 * c - 70, 2 * c - 5, 60 + c] for c in range(8)]},
        output={"type": "u2"},
    ),
    "The sum wraps to 8 bits before it meets the thresholds.",
)
def sum_cut_to_threshold_type(d):
    """FINN: the sum is cut to the thresholds' narrower type for the comparison."""
    return d.finish(wrap(d.sums(), 8))


@bug(
    "https://github.com/Xilinx/mlir-aie/pull/2827",
    mac("conv", [16, 4, 4], filters=8, kernel=1),
    "Signed operands, both inputs and weights, are multiplied as unsigned.",
)
def unsigned_mac(d):
    """mlir-aie: an s8 matrix product is issued with the opcode of the unsigned MAC."""
    return replace(d, x=d.x & 255, weights=d.weights & 255).output()


@bug(
    "https://github.com/uxlfoundation/oneDNN/pull/1677",
    layer("pool", [4, 12, 12], mode="max", kernel=2),
    "The maximum starts at 0, so that a window of negative values gives 0.",
)
def maximum_starts_at_zero(d):
    """oneDNN: a max pool starts from (almost) zero, and not from the lowest value."""
    return np.maximum(d.output(), 0)


@bug(
    "https://github.com/gittensor-ai-lab/sparkinfer/pull/723",
    mac("dense", [32, 1, 1], units=8, weights={"type": "s4", "random": [-7, 7]}),
    "Some weights are read as 1 too low: those that follow a negative weight in a packed word.",
)
def unpacking_borrows(d):
    """sparkinfer: one 32-bit subtraction sign-extends four s4 weights, so that lanes borrow."""
    lanes = d.weights.reshape(-1, 4).copy()
    for lane in range(1, 4):
        lanes[:, lane] -= lanes[:, lane - 1] < 0
    return replace(d, weights=lanes.reshape(d.weights.shape)).output()


@bug(
    "https://github.com/espressif/esp-nn/issues/6",
    layer("add", [8, 6, 6], output=int8(1)),
    "Channel 2 alone is wrong, and has half its value.",
)
def add_halves_a_channel(d):
    """esp-nn: an elementwise add gives one slice of its output as if shifted right once more.

    The report has only the symptom. The slice is taken to be a channel.
    """
    y = d.output()
    y[:, 2] >>= 1
    return y


@bug(
    "https://github.com/UCLA-VAST/AutoSA/issues/20",
    mac("conv", [16, 4, 8], filters=8, kernel=1, bias={"type": "s32", "raw": [0] * 8}),
    "Accumulators are not cleared between tiles: each row has the row before it added in.",
)
def accumulators_never_cleared(d):
    """AutoSA: the PEs' accumulators are drained after a tile, but not cleared.

    A tile is 8 filters by one row of 8 pixels, and each case starts from reset.
    """
    return d.finish(d.sums().cumsum(2))


@bug(
    "https://github.com/apache/tvm/pull/3637",
    mac("conv", [32, 4, 6], filters=16, kernel=1, output=int8(10)),
    "Only the last pixel of each case is wrong; in full, it lacks input channels 16 to 31.",
)
def done_before_write_back(d):
    """VTA: the GEMM unit signals that it is done while its last result is still in the pipeline.

    The store is taken to read the last sum without its final block of 16 input channels.
    """
    products = d.products()
    products[:, :, -1, -1, 16:] = 0
    return d.finish(d.sums(products))


@bug(
    "https://github.com/apache/tvm/pull/4392",
    mac("dense", [64, 1, 1], units=16, output=int8(10)),
    "Whole blocks of the sum are lost: inputs 0 to 15 and 32 to 47 take no part.",
)
def accumulate_reads_stale_sum(d):
    """VTA: the pipelined adder is slower than the issue of steps that add to the same address.

    Each step of 16 inputs is taken to read the sum of two steps before.
    """
    products = d.products()
    blocks = products.reshape(*products.shape[:4], -1, 16).sum(-1)
    return d.finish(d.sums(blocks[..., 1::2]))


@bug(
    "https://github.com/black-parrot/black-parrot/issues/1080",
    mac("conv", [3, 8, 8], filters=4, kernel=3, output=int8(9)),
    "Single words are missing from the stream, first word 211, and the rest is right but early.",
)
def words_dropped_under_congestion(d):
    """BlackParrot: the dot-product accelerator misuses ready, and drops data under congestion.

    Three results are taken to meet a stall.
    """
    return np.delete(d.output().ravel(), [211, 530, 977])


@bug(
    "https://github.com/cornell-zhang/allo/issues/473",
    mac("conv", [8, 4, 4], filters=16, kernel=1),
    "Every second tile of four filters (channels 4 to 7 and 12 to 15) is zero.",
)
def odd_tiles_are_zero(d):
    """Allo: with a dataflow schedule on its tile loop, a systolic array gives zeros in odd tiles.

    A tile is taken to be four filters.
    """
    y = d.output()
    y[:, np.arange(16) // 4 % 2 == 1] = 0
    return y


BUGS += field_bug_addressing.BUGS

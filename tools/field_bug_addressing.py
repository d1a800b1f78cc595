"""Bugs in addresses, edges and layouts, from public reports. See `field_bug_list`."""

from dataclasses import replace
from functools import partial

import numpy as np
from field_bug_model import int8, layer, leftovers, mac, reported

BUGS = []
bug = partial(reported, BUGS)


def later_in_memory(x, pixels):
    """The maps as they read from hwc memory, cases end to end, at an address `pixels` too high."""
    memory = x.transpose(0, 2, 3, 1)
    return np.roll(memory, -pixels * x.shape[1]).transpose(0, 3, 1, 2)


@bug(
    "https://github.com/tensorflow/tflite-micro/pull/2602",
    mac(
        "dense",
        [48, 1, 1],
        units=8,
        output=int8(17, multiplier=[151, 97, 203, 120, 176, 88, 139, 230], zero_point=-3),
    ),
    "Every channel is scaled by channel 0's multiplier, and not by its own.",
)
def one_scale_for_all_channels(d):
    """TFLite Micro: a dense layer with a scale for each channel is run as if it had one.

    That one is taken to be the first.
    """
    return replace(d, multiplier=d.multiplier[0]).output()


@bug(
    "https://github.com/pytorch/executorch/pull/13576",
    mac("conv", [3, 8, 8], {"zero_point": -21}, filters=6, kernel=3, padding=1, output=int8(9)),
    "The padding holds stored 0, and not the input's zero point.",
)
def pads_with_stored_zero(d):
    """ExecuTorch, NXP: a quantised map is padded with 0 in place of its zero point."""
    return d.output(d.windows(d.padded(-d.input_zero)))


@bug(
    "https://github.com/espressif/esp-nn/issues/31",
    mac("conv", [4, 10, 9], filters=8, kernel=3, stride=2, padding=[0, 1, 1, 1], output=int8(9)),
    "Only the last output row is wrong, where the window reads the bottom padding.",
)
def bottom_padding_missing(d):
    """esp-nn: uneven "same" padding lacks its bottom row, so the window reads past the buffer."""
    padded = d.padded()
    padded[:, :, -1] = leftovers(padded[0, :, -1].shape)
    return d.output(d.windows(padded))


@bug(
    "https://github.com/modular/modular/issues/6712",
    mac("conv", [2, 4, 16], filters=4, kernel=[1, 8], padding=[0, 7], output=int8(9)),
    "Only columns 6 and 16 are wrong; in full, they read the neighbouring row for padding.",
)
def edge_tiles_too_narrow(d):
    """MAX: only 6 columns at each end get the code that pads, where 7 touch the padding."""
    windows = d.windows()
    windows[:, :, :, 6, 0] = later_in_memory(d.x, -1)[..., 0]
    windows[:, :, :, 16, -1] = later_in_memory(d.x, 1)[..., -1]
    return d.output(windows)


@bug(
    "https://github.com/fastmachinelearning/hls4ml/pull/757",
    layer("pool", [3, 10, 10], mode="max", kernel=3, padding=1),
    "The windows read one row too low and one column too far right: the padding's offset is lost.",
)
def pool_address_ignores_padding(d):
    """hls4ml: a pool masks its padding, but does not take the top and left off its addresses."""
    return replace(d, x=later_in_memory(d.x, d.x.shape[3] + 1)).output()


@bug(
    "https://github.com/pytorch/executorch/pull/18783",
    mac("conv", [4, 1, 32], filters=6, kernel=[1, 5], padding=[0, 2], output=int8(9)),
    "The left padding is not applied, so that every output is that of two columns further right.",
)
def padding_on_the_wrong_axis(d):
    """ExecuTorch, HiFi: a 1-D conv passes its padding as the height's, and so runs with none.

    Reads past the end of the row are taken to give zero.
    """
    return replace(d, padding=(0, 0, 0, 4)).output()


@bug(
    "https://github.com/ucb-bar/gemmini-rocc-tests/issues/21",
    mac("conv", [6, 8, 8], filters=6, groups=6, kernel=3, output=int8(8)),
    "Every filter reads input channel 0, and not its own.",
)
def depthwise_input_not_advanced(d):
    """Gemmini: a depthwise conv moves on to each channel's filter, but not to its input."""
    return replace(d, x=d.x[:, :1].repeat(6, axis=1)).output()


@bug(
    "https://github.com/openvinotoolkit/openvino/pull/17357",
    mac("conv", [8, 7, 7], filters=12, groups=4, kernel=3, output=int8(9)),
    "The channels after the first group (3 to 11) have wrong biases: each is off by a constant.",
)
def group_offset_added_twice(d):
    """OpenVINO: a grouped conv adds the group's offset to the address of the bias twice."""
    memory = np.concatenate([d.bias, leftovers(12, 4000)])
    filters = np.arange(12)
    return replace(d, bias=memory[filters + filters // 3 * 3]).output()


@bug(
    "https://github.com/Tencent/ncnn/issues/1283",
    mac(
        "conv", [20, 14, 14], filters=42, kernel=3, stride=2, padding=[0, 0, 1, 1], output=int8(11)
    ),
    "One position alone, row 5 and column 5, is wrong in every channel.",
)
def one_im2col_column_wrong(d):
    """ncnn: an im2col conv of stride 2 gets pixel 40 of every 7 x 7 output map wrong.

    The report has only the symptom. That pixel's window is taken to hold leftovers.
    """
    windows = d.windows()
    windows[:, :, 5, 5] = leftovers((20, 9))
    return d.output(windows)


@bug(
    "https://github.com/ARM-software/CMSIS_5/pull/708",
    mac("conv", [4, 6, 6], filters=4, kernel=3, output=int8(9)),
    "Whole cases are never written (all zero), while cases 0, 1, 3, 6 and so on are right.",
)
def batch_offset_accumulates(d):
    """CMSIS-NN: the input and output pointers advance by i maps, not by one, for item i of a batch.

    The cases are one batch, and the output buffer starts at zero.
    """
    y = d.output()
    cases = np.arange(len(y))
    y[~np.isin(cases, cases.cumsum())] = 0
    return y


@bug(
    "https://github.com/huggingface/candle/pull/3405",
    mac("conv", [6, 6, 6], filters=4, kernel=3, padding=1, output=int8(10)),
    "The input is stored as chw, but read as hwc.",
)
def input_read_as_hwc(d):
    """candle: if channels, height and width are equal, the change of layout is skipped."""
    return replace(d, x=d.x.transpose(0, 3, 1, 2)).output()


@bug(
    "https://github.com/rdaly525/coreir/pull/130",
    mac("conv", [1, 10, 10], {"type": "u8"}, filters=4, kernel=3),
    "The kernel, or the window, is flipped along both axes.",
)
def line_buffer_reversed(d):
    """CoreIR: a line buffer's taps are wired newest first, in both directions."""
    return d.output(d.windows()[..., ::-1])


@bug(
    "https://github.com/ARM-software/CMSIS_5/pull/665",
    mac("conv", [4, 7, 7], filters=8, kernel=3, output=int8(9)),
    "The biases are wrong: each channel is off by a constant of its own.",
)
def bias_read_as_bytes(d):
    """CMSIS-NN: the 32-bit biases of a conv are declared as 8-bit.

    The array is taken to hold 32-bit words, so that filter k gets byte k.
    """
    return replace(d, bias=d.bias.astype("<i4").view(np.int8)[:8].astype(np.int64)).output()


@bug(
    "https://github.com/tensorflow/tensorflow/issues/43475",
    mac("conv", [3, 11, 11], filters=4, kernel=3, dilation=2, output=int8(9)),
    "The dilation is ignored: the taps are adjacent.",
)
def dilation_ignored(d):
    """TFLite Micro: dilated convs go to CMSIS-NN kernels that have no dilation."""
    return replace(d, dilation=(1, 1)).output()[:, :, :7, :7]

"""A stand-in for a design: a shell line that copies the golden file, unless a bug is hit."""

from pathlib import Path

import refmodel

NETWORK = """\
[input]
shape = [3, 6, 6]
type = "s8"

[[layer]]
name = "conv1"
op = "conv"
filters = 2
kernel = 1
weights = { type = "s8" }
output = { type = "s24" }
"""

RIGHT = 'cat "$REFMODEL_SET/conv1.output.hex" > "$REFMODEL_DUMP"'
WRONG = "sed '1y/0123456789abcdef/123456789abcdef0/' " + RIGHT.removeprefix("cat ")
QUICK = {"stimulus": "random", "cases": 1, "check": False}
_SHORT_NAMES = (
    '. "$REFMODEL_SET/settings.env"; '
    "C=$LAYER_INPUT_CHANNELS H=$LAYER_INPUT_HEIGHT W=$LAYER_INPUT_WIDTH F=$LAYER_FILTERS "
    "K=$LAYER_KERNEL_WIDTH S=$LAYER_STRIDE_WIDTH P=$LAYER_PADDING_LEFT"
)


def design(condition, bug=WRONG):
    """`condition` is shell arithmetic on C, H, W, F, K, S and P."""
    return f"{_SHORT_NAMES}; if [ $(({condition})) = 1 ]; then {bug}; else {RIGHT}; fi"


def network(folder, text=NETWORK, settings=()):
    path = Path(folder, "net.toml")
    path.write_text(text)
    return refmodel.load(path, settings)


def fuzz(folder, vary, run=None, text=NETWORK, **options):
    out = Path(folder, "out")
    return refmodel.fuzz(network(folder, text), out, vary=vary, run=run, **QUICK | options)

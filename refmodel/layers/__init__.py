"""One file for each `op` of the network file."""

from typing import Any

from refmodel.layers.add import Add, Subtract
from refmodel.layers.argmax import Argmax
from refmodel.layers.base import Layer
from refmodel.layers.concat import Concat
from refmodel.layers.conv import Conv
from refmodel.layers.crop import Crop
from refmodel.layers.dense import Dense
from refmodel.layers.flatten import Flatten
from refmodel.layers.lookup import Lookup
from refmodel.layers.multiply import Multiply
from refmodel.layers.pad import Pad
from refmodel.layers.pool import Pool
from refmodel.layers.requantize import Requantize
from refmodel.layers.reshape import Reshape
from refmodel.layers.resize import Resize
from refmodel.layers.slice import Slice
from refmodel.layers.softmax import Softmax
from refmodel.layers.transposed_conv import TransposedConv

OPS: dict[str, type[Layer[Any]]] = {
    "conv": Conv,
    "dense": Dense,
    "pool": Pool,
    "lookup": Lookup,
    "requantize": Requantize,
    "add": Add,
    "subtract": Subtract,
    "flatten": Flatten,
    "crop": Crop,
    "argmax": Argmax,
    "multiply": Multiply,
    "concat": Concat,
    "slice": Slice,
    "reshape": Reshape,
    "pad": Pad,
    "resize": Resize,
    "transposed_conv": TransposedConv,
    "softmax": Softmax,
}

"""One file for each `op` of the network file."""

from typing import Any

from refmodel.layers.add import Add, Subtract
from refmodel.layers.argmax import Argmax
from refmodel.layers.base import Layer
from refmodel.layers.conv import Conv
from refmodel.layers.crop import Crop
from refmodel.layers.dense import Dense
from refmodel.layers.flatten import Flatten
from refmodel.layers.lookup import Lookup
from refmodel.layers.pool import Pool
from refmodel.layers.requantize import Requantize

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
}

"""Machine code for numpy expressions. It knows nothing of datapaths.

The engine's arithmetic is written once, on arrays. Given `Traced` values in their place, the same
functions record what they do, and that record is compiled into the body of a loop.
"""

from refmodel.native.elementwise import Elementwise
from refmodel.native.folding import Fold, Folding
from refmodel.native.machine import has_q15
from refmodel.native.tracing import NotTraceableError, add_q15_products, pair_products

__all__ = [
    "Elementwise",
    "Fold",
    "Folding",
    "NotTraceableError",
    "add_q15_products",
    "has_q15",
    "pair_products",
]

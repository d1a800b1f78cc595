"""A user's simulator against many layers, drawn from a stated space.

The package is not called `fuzz`, since importing it would then hide the function `refmodel.fuzz`.
"""

from refmodel.fuzzing.result import Fuzzing
from refmodel.fuzzing.run import fuzz

__all__ = ["Fuzzing", "fuzz"]

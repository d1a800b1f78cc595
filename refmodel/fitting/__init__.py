"""From a rough description and a dump, the network file that matches."""

from refmodel.fitting.result import Fit
from refmodel.fitting.run import fit

__all__ = ["Fit", "fit"]

"""A simulation dump against a vector set."""

from refmodel.compare.dumps import Reading
from refmodel.compare.result import Comparison, Comparisons
from refmodel.compare.run import compare_dump
from refmodel.compare.waveform import write_gtkw

__all__ = ["Comparison", "Comparisons", "Reading", "compare_dump", "write_gtkw"]

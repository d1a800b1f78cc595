"""A simulation dump against a vector set."""

from refmodel.compare.dumps import Reading
from refmodel.compare.result import Comparison, Comparisons
from refmodel.compare.run import compare_dump

__all__ = ["Comparison", "Comparisons", "Reading", "compare_dump"]

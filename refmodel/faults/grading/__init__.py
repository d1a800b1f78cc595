"""Grading a vector set: which faults would it catch?"""

from refmodel.faults.grading.grader import Cases, grade
from refmodel.faults.grading.qualification import Qualification

__all__ = ["Cases", "Qualification", "grade"]

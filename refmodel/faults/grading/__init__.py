"""Grading a vector set: which faults would it catch?"""

from refmodel.faults.grading.qualification import Qualification, grade

__all__ = ["Qualification", "grade"]

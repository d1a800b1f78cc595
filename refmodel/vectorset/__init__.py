"""A vector set: the folder, its manifest, and the checks that make it good."""

from refmodel.vectorset.opened import VectorSet

__all__ = ["VectorSet"]

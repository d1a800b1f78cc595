"""Fast execution of primitives, on arrays of [cases, channel, height, width]."""

from refmodel.engine.plan import Plan

__all__ = ["Plan"]

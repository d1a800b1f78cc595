"""Fast execution of a datapath, on arrays of [cases, channel, height, width]."""

from refmodel.engine.plan import Plan

__all__ = ["Plan"]

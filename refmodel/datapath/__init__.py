"""The one description of a datapath. Layers lower to it, and everything else reads it."""

from refmodel.datapath.bounds import QUARTERS, Bounds, carrier, per_channel
from refmodel.datapath.gather import Cells, Edge, Gather, Taps
from refmodel.datapath.nodes import (
    Carry,
    Combine,
    Datapath,
    FloatAdd,
    FloatBlend,
    FloatMean,
    Largest,
    Map,
    Node,
    Operand,
    OverTaps,
)
from refmodel.datapath.scale import Scale
from refmodel.datapath.stage import Arguments, Chain, Parameter, Positions, Scope, Stage, Stages
from refmodel.datapath.stages import (
    BySign,
    Clamp,
    ForceBit,
    Limit,
    MovePoint,
    Offset,
    Shifts,
    cast_stages,
    centring,
)
from refmodel.datapath.sums import Level, Reduce, Spill
from refmodel.datapath.tables import Interpolate, Table, Thresholds

__all__ = [
    "QUARTERS",
    "Arguments",
    "Bounds",
    "BySign",
    "Carry",
    "Cells",
    "Chain",
    "Clamp",
    "Combine",
    "Datapath",
    "Edge",
    "FloatAdd",
    "FloatBlend",
    "FloatMean",
    "ForceBit",
    "Gather",
    "Interpolate",
    "Largest",
    "Level",
    "Limit",
    "Map",
    "MovePoint",
    "Node",
    "Offset",
    "Operand",
    "OverTaps",
    "Parameter",
    "Positions",
    "Reduce",
    "Scale",
    "Scope",
    "Shifts",
    "Spill",
    "Stage",
    "Stages",
    "Table",
    "Taps",
    "Thresholds",
    "carrier",
    "cast_stages",
    "centring",
    "per_channel",
]

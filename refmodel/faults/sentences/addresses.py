"""Faults in what is read, in words."""

from typing import Any

from refmodel.datapath import Edge, Gather, Largest, Taps
from refmodel.datapath.moves import First, Flip, Move, Roll
from refmodel.faults.arrangement import Misread
from refmodel.faults.edits import Insert
from refmodel.faults.sentences.phrases import Teller

_EDGES = {
    Edge.NEAREST: "repeats the edge in place of padding",
    Edge.OPPOSITE: "reads the opposite edge in place of padding",
    Edge.MIRROR: "mirrors the map in place of padding",
    Edge.NEXT_ROW: "reads the neighbouring row in place of the padding at the sides",
    Edge.NEXT_ADDRESS: "reads the neighbouring row in place of the padding at the sides, "
    "even from outside the map",
}
_BEYOND_THE_EDGE = {
    Edge.OPPOSITE: "and wraps round the map",
    Edge.NEAREST: "and stops at the edge",
    Edge.ROUND_ADDRESS: "and runs on into the next row",
}


class AddressTeller(Teller):
    def _gathered(self, old: Gather, new: Any) -> str:
        arguments: Any = self._fault.arguments
        if "dropped" in new:
            return f"{{}} leaves out {self._taps(old, new['dropped'])}"
        if "fill" in new:
            return f"{{}} pads with {new['fill']}, not {self._padding(old)}"
        if self._fault.kind == "padding":
            how = _EDGES[new["edge"]] if "edge" in new else "pads only below and to the right"
            return f"{{}} {how}"
        if len(arguments) == 1:
            return f"{{}} ignores its {arguments[0]}"
        down, right = arguments[:2]
        moves = [f"{abs(down)} {'down' if down > 0 else 'up'}"] if down else []
        if right:
            moves.append(f"{abs(right)} to the {'right' if right > 0 else 'left'}")
        more = ", but not its padding" if "slip" in new else ""
        if "edge" in new:
            more = f", {_BEYOND_THE_EDGE[new['edge']]}"
        return f"{{}}'s window is {' and '.join(moves)}{more}"

    def _padding(self, gather: Gather) -> str:
        if gather.edge is Edge.NEAREST:
            return "the nearest value"
        if isinstance(self._model.combine, Largest):
            return "a value that never wins"
        is_zero = gather.fill in (None, self._subject.layer.source.zero_point)
        return "the zero point" if is_zero else str(gather.fill)

    def _taps(self, gather: Gather, taps: Taps) -> str:
        (channels, row, column), count = taps, gather.cell_shape[0] // gather.groups
        cell = ", ".join(
            f"{name} {n}" for name, n in (("row", row), ("column", column)) if n is not None
        )
        noun = "input channel" if gather.window or not gather.moves else "input"
        if channels is None:
            return f"kernel {cell}"
        if cell:
            return f"channel {channels.start}, kernel {cell}"
        if len(channels) == 1:
            return f"{noun} {channels.start}"
        if len(channels) == count - 1:
            return f"every {noun} but the {'first' if channels.start else 'last'}"
        return f"its last {len(channels)} {noun}s"

    def _moved(self, move: Move, edit: Insert) -> str:
        what = self._operand(edit)
        match move, what:
            case Misread(), _:
                return f"{{}} reads {what} {move.words}"
            case First(), "its bias":
                return "{} uses the first filter's bias for all"
            case Roll(), "its bias":
                return f"{{}} uses the bias of the filter {'after' if move.step > 0 else 'before'}"
            case First(), "its weights":
                return "{} uses its first filter for all"
            case Roll(), "its weights":
                side = "after" if move.step > 0 else "before"
                return f"{{}} reads each weight from the address {side} the right one"
            case Flip(axes=(2, 3)), _:
                verb = "does not turn" if self._sum.weights.moves else "turns"
                return f"{{}} {verb} its kernel by 180 degrees"
            case Flip(), _:
                way = "left to right" if move.axes == (3,) else "top to bottom"
                return f"{{}} flips its kernel {way}"
            case First(), _ if self._fault.kind == "pool_channel":
                return "{} pools input channel 0 for every output channel"
            case First(), _:
                return "{} reads input channel 0 for every channel"
            case Roll(), _:
                word = "next" if move.step > 0 else "previous"
                if move.axis is not None:
                    return f"{{}} pools the {word} channel"
                what = "each input" if what == "its input" else what
                return f"{{}} reads {what} from the {word} address"
        if self._fault.kind == "layout":
            return "{} flattens its input as hwc, not chw"
        return "{} swaps its kernel's rows and columns"

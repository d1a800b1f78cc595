"""Names for the tensors that an import adds to an ONNX graph."""

from itertools import count

from onnx import GraphProto


class Names:
    """Each name differs from all others that it gave, and from those of the graph."""

    def __init__(self, graph: GraphProto) -> None:
        self._taken = {item.name for item in (*graph.input, *graph.initializer)}
        self._taken.update(name for node in graph.node for name in node.output)
        self._numbers = count()

    def new(self) -> str:
        while (name := f"refmodel/{next(self._numbers)}") in self._taken:
            pass
        return name

"""For a layer of many nodes: adding them one by one, each with the type that holds its values."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from refmodel.datapath import Chain, Combine, Gather, Map, Node, Operand, Stages
from refmodel.datapath.moves import Broadcast
from refmodel.fixed import MapSpec, NumberType

Operation = Literal["add", "multiply"]


class Wiring:
    def __init__(self, inputs: dict[str, MapSpec]) -> None:
        self.specs, self.nodes = dict(inputs), list[Node]()

    def add(
        self,
        name: str,
        gathers: Sequence[Gather],
        combine: Combine,
        stages: Stages,
        shape: tuple[int, int, int],
        type: NumberType | None = None,
    ) -> str:
        values = Chain(stages, combine.bounds).result
        self.specs[name] = MapSpec(shape, type or NumberType.holding(values.range, values.fraction))
        self.nodes.append(Node(tuple(gathers), combine, stages, self.specs[name], name))
        return name

    def combining(self, names: Sequence[str], operation: Operation) -> tuple[list[Gather], Map]:
        """Element by element. Axes of size one are repeated."""
        specs = [self.specs[name] for name in names]
        shape = np.broadcast_shapes(*(spec.shape for spec in specs))
        gathers = [
            Gather(name, spec.shape, () if spec.shape == shape else (Broadcast(shape),))
            for name, spec in zip(names, specs, strict=True)
        ]
        return gathers, Map(tuple(Operand(spec.type) for spec in specs), operation)

    def of(
        self, name: str, names: Sequence[str], stages: Stages, operation: Operation = "add"
    ) -> str:
        gathers, combine = self.combining(names, operation)
        channels, rows, columns = gathers[0].map_shape
        return self.add(name, gathers, combine, stages, (channels, rows, columns))

"""How a float tensor of the source follows from a layer's integers, channel by channel."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, TypeGuard

import numpy as np
from onnx import helper, numpy_helper

from refmodel.fixed import Array
from refmodel.importers.drafts import Unsupported
from refmodel.importers.onnx import runtime
from refmodel.importers.onnx.graph import Graph
from refmodel.importers.onnx.node import Node


class Link(NamedTuple):
    """A node that works on each element by itself, and only rises or only falls in a channel."""

    node: Node
    operands: tuple[Array | None, ...]
    """Its constants, shaped to suit a [1, channel, element] map. None stands for that map."""
    affine: tuple[Array, Array] | None = None
    """The gain and the offset of each channel, where it is no more than that."""


@dataclass(frozen=True)
class Value:
    """`links`, applied to gain * integer + offset. The integers have no zero point in them."""

    gain: Array
    offset: Array
    reach: int
    """No integer is further from zero."""
    links: tuple[Link, ...] = ()

    @classmethod
    def of(cls, channels: int, gain: Any, offset: Any, reach: int) -> Self:
        gains, offsets = (np.broadcast_to(np.float64(v), channels) for v in (gain, offset))
        return cls(gains, offsets, reach)

    def then(self, link: Link) -> Self:
        return replace(self, links=(*self.links, link))

    @property
    def kinds(self) -> Array:
        """For each channel, the first that has the same constants."""
        channels = len(self.gain)
        columns = [self.gain, self.offset]
        columns += [c for link in self.links for c in link.operands if self._varies(c)]
        table = np.hstack([np.reshape(column, (channels, -1)) for column in columns])
        _, first, kinds = np.unique(table, axis=0, return_index=True, return_inverse=True)
        return np.asarray(first[kinds.ravel()])

    def _varies(self, constant: Array | None) -> TypeGuard[Array]:
        return constant is not None and constant.shape[:1] == self.gain.shape

    def of_channels(self, order: Array) -> Self:
        """For a layer whose channels are these of the present one."""
        links = [
            Link(
                link.node,
                tuple(c[order] if self._varies(c) else c for c in link.operands),
                link.affine and (link.affine[0][order], link.affine[1][order]),
            )
            for link in self.links
        ]
        return replace(self, gain=self.gain[order], offset=self.offset[order], links=tuple(links))

    @property
    def is_linear(self) -> bool:
        return all(link.affine for link in self.links)

    def linear(self) -> Self:
        """With its links multiplied out."""
        gain, offset = self.gain, self.offset
        for link in self.links:
            if link.affine is None:
                raise Unsupported(f"the output of {link.node.label} is used with no quantiser")
            gain, offset = gain * link.affine[0], offset * link.affine[0] + link.affine[1]
        return replace(self, gain=gain, offset=offset, links=())


class Curve:
    """A value as a function of its integers. The source's own nodes compute it, in float32."""

    def __init__(self, graph: Graph, value: Value) -> None:
        self._value, x = value, "x"
        nodes, constants = [], []
        for number, link in enumerate(value.links):
            names = [x if c is None else f"c{number}.{n}" for n, c in enumerate(link.operands)]
            constants += [
                numpy_helper.from_array(np.asarray(c), name)
                for c, name in zip(link.operands, names, strict=True)
                if c is not None
            ]
            source, x = link.node.proto, f"y{number}"
            proto = helper.make_node(source.op_type, names, [x], domain=source.domain)
            proto.attribute.extend(a for a in source.attribute if a.name != "data_layout")
            nodes.append(Node.of(proto))
        self._output, self._run = x, None
        if nodes:
            inputs = {"x": np.dtype(np.float32)}
            self._run = runtime.runner(
                runtime.model_of(nodes, constants, inputs, [x], graph.opsets)
            )

    def __call__(self, integers: Array) -> Array:
        """Both are [channel, element]."""
        reals = integers * self._value.gain[:, None] + self._value.offset[:, None]
        if self._run:
            reals = self._run({"x": reals[None]})[self._output][0]
        return np.asarray(reals, np.float64)

    def directions(self) -> Array:
        """For each channel: -1 where it falls, and else 1."""
        ends = self(np.tile([-self._value.reach, self._value.reach], (len(self._value.gain), 1)))
        return np.where(ends[:, 0] > ends[:, 1], -1, 1)

"""Walking a source model, and keeping track of which layer holds each of its tensors."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import Any

from refmodel.errors import InputError
from refmodel.importers.arranging import Lay, best_lay, permutation
from refmodel.importers.drafts import (
    Dims,
    Draft,
    Shape,
    Table,
    Unsupported,
    View,
    map_shape,
    positions,
    require,
)
from refmodel.importers.flow import Flow, Step
from refmodel.importers.refusal import Refusal

NO_LAYER = "it has no layer that computes anything; is it the right file?"


class Lost(Exception):
    """A node cannot be judged, since it reads the output of one that was refused."""


class Walker:
    """Takes a source model's nodes in order. Tensors go by name, and start with a batch axis."""

    def __init__(self, flow: Flow[Any], dims: Mapping[str, Dims], layout: Dims) -> None:
        """`layout` is that of convolutions and pools."""
        self.dims, self._flow, self._layout = dict(dims), flow, layout
        self._batch = next((dims[x][0] for x in flow.inputs if len(dims[x]) > 1), 1)
        self._views: dict[str, View] = {}
        self._refused: dict[Step, str] = {}
        self._rearranged: dict[tuple[str, Lay], Draft] = {}
        self.drafts: list[Draft] = []
        self.notes: list[str] = []

    def start(self, tensor: str, shape: Shape, layout: Dims, table: Table) -> Draft:
        """Adds an input."""
        batch = self.dims[tensor][0]
        require(batch == self._batch, f"the inputs have batches of {self._batch} and {batch}")
        index = positions(shape, layout).reshape(self.dims[tensor][1:])
        return self._new(Draft("input", table, (), shape, tensor, index))

    def start_inputs(self, start: Callable[[str], object]) -> None:
        """Hands over each input. If one is not supported, the nodes that read it are refused."""
        for tensor in self._flow.inputs:
            try:
                start(tensor)
            except Unsupported as error:
                if not self._flow.readers[tensor]:
                    raise InputError(f"input {self._flow.shown(tensor)!r}: {error}") from None
                self._stand_in([tensor])
                self._refused |= dict.fromkeys(self._flow.readers[tensor], str(error))

    def walk(self, handle: Callable[[Any], object]) -> list[Draft]:
        """Hands over each node, and returns the drafts that give the outputs.

        After a refusal it stands in for the node's outputs, so that later nodes are judged too.
        """
        for step in self._flow.steps:
            known = len(self.drafts)
            try:
                if step in self._refused:
                    raise Lost
                handle(step)
            except InputError as error:
                self._refused[step] = str(error)
                self._stand_in(step.writes)
            except Lost:
                self._stand_in(step.writes)
            for draft in self.drafts[known:]:
                if draft.tensor in step.writes and not draft.steps:
                    draft.steps = [step]
        if self._refused:
            raise Refusal(self._refused, self._flow)
        for tensor in self._flow.outputs:
            if not self.holds(tensor):
                raise InputError(f"{self._flow.shown(tensor)!r} is a side output; choose with --to")
        ends = [self.view(tensor).draft for tensor in self._flow.outputs]
        if all(end.kind == "input" for end in ends):
            raise InputError(NO_LAYER)
        return ends

    def ports(self, drafts: Sequence[Draft], ends: Sequence[Draft]) -> dict[str, Draft]:
        """The inputs among `drafts`, and then the outputs, as --from and --to would name them."""
        shown = self._flow.shown
        inputs = {shown(draft.tensor): draft for draft in drafts if draft.kind == "input"}
        return inputs | dict(zip(map(shown, self._flow.outputs), ends, strict=True))

    def _stand_in(self, tensors: Sequence[str]) -> None:
        for tensor in tensors:
            dims = self.dims.get(tensor, ())[1:]
            shape = map_shape(dims, self._layout)
            index = positions(shape, self._layout).reshape(dims)
            self._views[tensor] = View(Draft("refused", {}, (), shape, tensor, index), index, True)

    def like(self, tensor: str, word: str) -> str:
        """Names a further tensor of the same shape, for a layer that the source has no node for."""
        name = f"{tensor} {word}"
        while name in self.dims:
            name += "'"
        self.dims[name] = self.dims[tensor]
        return name

    def holds(self, tensor: str) -> bool:
        """Whether a layer, or an input, has its values."""
        return tensor in self._views

    def is_refused(self, tensor: str) -> bool:
        return self.holds(tensor) and self._views[tensor].draft.kind == "refused"

    def view(self, tensor: str) -> View:
        require(tensor in self._views, "it reads a constant or a side output as a feature map")
        if self.is_refused(tensor) and self.dims.get(tensor, ())[:1] != (self._batch,):
            raise Lost
        return self._views[tensor]

    def _bind(self, tensor: str, view: View) -> None:
        self._views[tensor] = replace(
            view, is_shared=view.is_shared or self._flow.is_shared(tensor)
        )

    def _new(self, draft: Draft) -> Draft:
        dims = self._case(draft.tensor)
        require(dims == draft.index.shape, f"its output, {list(dims)}, does not follow from it")
        self.drafts.append(draft)
        self._bind(draft.tensor, View(draft, draft.index))
        return draft

    def _case(self, tensor: str) -> Dims:
        dims = self.dims[tensor]
        require(dims[:1] == (self._batch,), f"its output, {list(dims)}, loses the batch axis")
        return dims[1:]

    def reshape(self, x: str, y: str) -> None:
        view, dims = self.view(x), self._case(y)
        require(prod(dims) == view.index.size, "it changes the number of elements")
        self._bind(y, replace(view, index=view.index.reshape(dims)))

    def transpose(self, x: str, y: str, axes: Sequence[int]) -> None:
        view = self.view(x)
        require(axes[0] == 0, "it moves the batch axis")
        order = [n - 1 for n in axes[1:]]
        self._bind(y, replace(view, index=view.index.transpose(order)))

    def _laid(self, x: str, lay: Lay, dims: Dims | None = None) -> Draft:
        """A layer whose map holds `x` in this way: the one that gave it, or else a new reshape.

        `dims` may have more axes of size one than `x` has.
        """
        view = self._widened(x, dims)
        if lay.fits(view):
            return view.draft
        if (x, lay) not in self._rearranged:
            dims, own = view.index.shape, self.view(x).index.shape
            keys = permutation(lay.as_map(view.index).ravel())
            if keys is None:
                raise Unsupported("its input was reshaped and transposed more than one layer can")
            table = {"op": "reshape", **keys, "shape": lay.shape(dims)}
            index = lay.positions(dims).reshape(own)
            draft = Draft("reshape", table, (view.draft,), lay.shape(dims), x, index)
            self.drafts.append(draft)
            self._rearranged[x, lay] = draft
        return self._rearranged[x, lay]

    def _widened(self, x: str, dims: Dims | None) -> View:
        view = self.view(x)
        return replace(view, index=view.index.reshape(dims)) if dims else view

    def _lay(self, inputs: Sequence[str], y: str, roles: Sequence[Hashable]) -> Lay:
        views = [self.view(x) for x in inputs]
        require(all(view.index.ndim == len(roles) for view in views), "it changes the rank")
        return best_lay(views, self._case(y), roles, self._layout)

    def _in_lay(self, kind: str, table: Table, sources: Sequence[Draft], y: str, lay: Lay) -> Draft:
        dims = self._case(y)
        return self._new(
            Draft(kind, table, tuple(sources), lay.shape(dims), y, lay.positions(dims))
        )

    def _case_axis(self, x: str, axis: int) -> int:
        """From an axis as the source counts them: with the batch, or from the end."""
        rank = len(self.dims[x])
        require(-rank <= axis < rank, f"its axis is {axis}, and its input has {rank}")
        require(axis % rank, "it works along the batch axis")
        return axis % rank - 1

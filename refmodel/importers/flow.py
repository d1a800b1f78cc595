"""How tensors flow through a source model of any format, and where it can be cut."""

import shlex
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from difflib import get_close_matches
from typing import Generic, Protocol, TypeVar

from refmodel.errors import InputError

_DEQUANTISERS = ("DequantizeLinear", "DEQUANTIZE")


class Step(Protocol):
    """An ONNX node or a TFLite operator. Tensors go by a key."""

    @property
    def op(self) -> str: ...

    @property
    def name(self) -> str:
        """What tells it from others of its operator, in a message."""

    @property
    def reads(self) -> Sequence[str]:
        """The tensors whose values it needs."""

    @property
    def writes(self) -> Sequence[str]: ...


S = TypeVar("S", bound=Step)


def leading_to(steps: Sequence[S], ends: Iterable[str], starts: Collection[str] = ()) -> list[S]:
    """The steps that give `ends`, if `starts` are at hand."""
    wanted, found = set(ends).difference(starts), []
    for step in reversed(steps):
        if wanted.intersection(step.writes):
            wanted.update(set(step.reads).difference(starts))
            found.append(step)
    return found[::-1]


def as_options(option: str, names: Iterable[str]) -> str:
    """For a command that the user may paste."""
    return " ".join(f"{option} {shlex.quote(name)}" for name in names)


def unknown_tensor(option: str, name: str, known: Iterable[str]) -> InputError:
    near = get_close_matches(name, list(known), n=3)
    remedy = "give the name of an operator's output"
    if near:
        remedy = f"did you mean {' or '.join(map(repr, near))}?"
    return InputError(f"{option} {name!r}: the model has no such tensor; {remedy}")


class Flow(Generic[S]):
    """The steps between some inputs and some outputs, in the order in which they run."""

    def __init__(
        self,
        steps: Sequence[S],
        inputs: Sequence[str],
        outputs: Sequence[str],
        shown: Callable[[str], str] = str,
    ) -> None:
        """`shown` gives a tensor as --from and --to take it."""
        self.steps, self.inputs, self.outputs, self.shown = steps, inputs, outputs, shown
        self.producers = {tensor: step for step in steps for tensor in step.writes}
        self.readers = defaultdict[str, list[S]](list)
        self._order = {tensor: n for n, tensor in enumerate(inputs)}
        for step in steps:
            for tensor in step.reads:
                self.readers[tensor].append(step)
            if self.maps_of(step):
                self._order |= {t: len(self._order) + n for n, t in enumerate(step.writes)}

    def maps_of(self, step: Step) -> list[str]:
        """What it reads, less the constants."""
        return [tensor for tensor in step.reads if tensor in self._order]

    def is_shared(self, tensor: str) -> bool:
        return len(self.readers[tensor]) + self.outputs.count(tensor) > 1

    def cut(self, starts: Sequence[str], ends: Sequence[str]) -> "Flow[S]":
        """The part from `starts`, and from any inputs that do not lead to those, to `ends`."""
        for option, tensors in (("--from", starts), ("--to", ends)):
            for tensor in tensors:
                if tensor not in self._order:
                    raise InputError(
                        f"{self.shown(tensor)!r} ignores the input; give {option} a feature map"
                    )
        steps = leading_to(self.steps, ends, starts)
        read = {*ends, *(tensor for step in steps for tensor in step.reads)}
        for tensor in starts:
            if tensor not in read:
                raise InputError(f"--from {self.shown(tensor)!r} leads to no output; drop it")
        head = leading_to(self.steps, starts)
        before = {tensor for step in head for tensor in self.maps_of(step)}.difference(starts)
        if before.intersection(read, self.inputs):
            behind = leading_to(self.steps, ends, {*starts, *before})
            crossing = before.intersection([*ends, *(t for step in behind for t in step.reads)])
            raise InputError(
                "--from does not cut the model in two: later nodes read earlier tensors too; "
                f"add {as_options('--from', self._in_order(crossing))}"
            )
        inputs = read.intersection([*starts, *self.inputs])
        return Flow(steps, sorted(inputs, key=self._order.__getitem__), ends, self.shown)

    def root_of(
        self, step: S, is_pointwise: Callable[[S], bool], is_held: Callable[[str], bool]
    ) -> tuple[str, list[S]] | None:
        """The nearest held tensor of which a step is a function, element by element.

        It comes with the steps from there. So x * sigmoid(x) is one function of x.
        """
        open_, steps = set(self.maps_of(step)), [step]
        if not open_ or not is_pointwise(step):
            return None
        while len(open_) > 1 or not is_held(min(open_)):
            latest = max(open_, key=self._order.__getitem__)
            before = self.producers.get(latest)
            if before is None or before in steps or not is_pointwise(before):
                return None
            open_.remove(latest)
            open_.update(self.maps_of(before))
            steps.append(before)
        return open_.pop(), steps[::-1]

    def ends_before(self, blocked: Collection[object]) -> tuple[list[str], int]:
        """The --to that leaves off these steps and all that follows; and how many steps stay."""
        lost, ends = set[str](), set(self.outputs)
        for step in self.steps:
            if step in blocked or lost.intersection(step.reads):
                lost.update(step.writes)
                ends.update(self.maps_of(step))
        ends = {self._as_stored(tensor) for tensor in ends - lost}
        steps = leading_to(self.steps, ends)
        passed = {tensor for step in steps for tensor in step.reads}
        return self._in_order(ends.difference(passed, self.inputs)), len(steps)

    def starts_after(self, blocked: Collection[object]) -> tuple[list[str], int]:
        """The --from that leaves off these steps and all before them; and how many steps stay."""
        written = [tensor for step in self.steps if step in blocked for tensor in step.writes]
        head = leading_to(self.steps, written)
        before = {tensor for step in head for tensor in (*self.maps_of(step), *step.writes)}
        steps = leading_to(self.steps, self.outputs, before)
        starts = before.intersection(tensor for step in steps for tensor in self.maps_of(step))
        return self._in_order(starts), len(steps)

    def _as_stored(self, tensor: str) -> str:
        step = self.producers.get(tensor)
        return step.reads[0] if step and step.op in _DEQUANTISERS and step.reads else tensor

    def _in_order(self, tensors: Collection[str]) -> list[str]:
        return [self.shown(tensor) for tensor in self._order if tensor in tensors]

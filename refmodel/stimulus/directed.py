"""Directed cases, built for those nodes of the first layer that read nothing but its inputs.

Patches aimed at the corners of the arithmetic come first. Each fault of the catalogue that they
miss, and that is not proved unable to show, is then hunted with patches made for it.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, count, islice, takewhile, zip_longest
from typing import NamedTuple

import numpy as np

from refmodel.datapath import Bounds, Node, Reduce
from refmodel.datapath.stage import specialiser
from refmodel.faults import catalogue
from refmodel.faults.fault import Fault
from refmodel.faults.proofs import Prover
from refmodel.faults.subject import Subject, carries, subjects_of
from refmodel.fixed import Array, Range
from refmodel.network import Maps, Network
from refmodel.stimulus.crossings import Crossings
from refmodel.stimulus.hunt import Hunt
from refmodel.stimulus.parameters import Choice, Choices, Values
from refmodel.stimulus.patches import Patches
from refmodel.stimulus.sites import Sites
from refmodel.stimulus.textures import texture

_BACKGROUNDS = ("half", "extremes", "small", "negative", "tiny", "sparse", "coarse")
_DRAWN_VALUES = 262_139  # of a background, which then repeats. A prime fits no row or channel
_LEAST_CASES = 6
_MOST_HUNTED_WEIGHTS = 1 << 22
_FAILURES = Range(4, 24)  # hunts that may come to nothing: fewer, the more weights there are
_HUNTED_WEIGHTS = 1 << 16
_FAILURES_A_CHOICE = 2  # the next choice of parameters may do better
_FAILURES_A_PHASE = 2  # and so may the next phase of a spread input
_FILTERS_A_TIE = 4  # that are tried for one shift; of drawn weights, two are all one value

Plan = tuple[Values, Sites, list[Array]]
"""One case: its parameters, and a patch for each of the first of these sites."""


class DirectedCase(NamedTuple):
    """Its maps are made when they are wanted, since many large ones would not fit in memory."""

    inputs: Callable[[], Maps]
    parameters: Maps
    """Any tensors that it chose to go with them."""


def directed_cases(network: Network, seed: int, most: int) -> list[DirectedCase]:
    """Up to `most` cases. What catches faults comes first, and the bounds of more filters last."""
    layer = network.layers[0]
    subject, *later = subjects_of(layer)
    aimed = [subject]
    if not layer.per_case:
        aimed += [each for each in later if set(each.sources) <= set(layer.inputs)]
    by_turns = chain.from_iterable(zip_longest(*(_plans(each, seed, most) for each in aimed)))
    plans = list(islice(filter(None, by_turns), most))
    if len(plans) < _LEAST_CASES:
        sites = plans[0][1] if plans else Sites(subject)
        plans += [({}, sites, [])] * (_LEAST_CASES - len(plans))
    return [
        DirectedCase(
            partial(_inputs, network, seed, number, sites, patches),
            {subject.wiring[name]: values for name, values in parameters.items()},
        )
        for number, (parameters, sites, patches) in enumerate(plans)
    ]


def _plans(subject: Subject, seed: int, most: int) -> Iterator[Plan]:
    sites = Sites(subject)
    plan = _with_varying_parameters if subject.model.varying else _with_fixed_parameters
    return plan(subject, sites, seed, most) if len(sites.owners) else iter(())


def _inputs(network: Network, seed: int, number: int, sites: Sites, patches: list[Array]) -> Maps:
    style, case = _BACKGROUNDS[number % len(_BACKGROUNDS)], Maps()
    for name in network.inputs:
        spec, key = network.specs[name], f"{name}/{seed}/directed/{number}"
        drawn = texture(spec.type, spec.zero_point, style, key, (min(spec.size, _DRAWN_VALUES),))
        case[name] = np.resize(drawn.astype(spec.type.dtype), spec.shape)
    for site, patch in enumerate(patches):
        sites.place(case, site, patch)
    return case


def _hunted(subject: Subject) -> dict[Fault, Node]:
    """A fault that moves windows or carries sums over cannot be seen in a patch. Any lively case
    shows it."""
    if _weights(subject.model) > _MOST_HUNTED_WEIGHTS:
        return {}
    usual = [gather.addressing for gather in subject.model.gathers]
    return {
        each.fault: each.node
        for each in catalogue.faults(subject, graded_only=True)
        if [gather.addressing for gather in each.node.gathers] == usual
        and not (carries(each.node) or each.fault.harmless)
    }


def _weights(node: Node) -> int:
    return node.combine.weights.values.size if isinstance(node.combine, Reduce) else 1


def _ranked(*lists: list[Array]) -> list[Array]:
    return list({id(patch): patch for patches in lists for patch in patches}.values())


def _in_cases(parameters: Values, patches: list[Array], sites: Sites) -> Iterator[Plan]:
    for start in range(0, len(patches), len(sites)):
        yield parameters, sites, patches[start : start + len(sites)]


def _with_fixed_parameters(subject: Subject, sites: Sites, seed: int, most: int) -> Iterator[Plan]:
    hunt = Hunt(Patches(subject, sites, str(seed)), str(seed), _hunted(subject))
    corners, bounds = hunt.corners(most * len(sites))
    lively = hunt.patches.varied(2)
    hunt.cover(lively)
    hunt.cover(corners)
    failures = min(max(_HUNTED_WEIGHTS // _weights(subject.model), _FAILURES.low), _FAILURES.high)
    others = list(Sites.of_other_phases(subject))
    hunt.pursue(_FAILURES_A_PHASE if others else failures, every_kind=True)
    patches = _ranked(hunt.needed, corners, lively, bounds)
    # In a layer that is nearly dead, only copies at other places show a misplaced output.
    plans = list(_in_cases({}, patches + hunt.needed[: -len(patches) % len(sites)], sites))
    first = -(-len(_ranked(hunt.needed, corners)) // len(sites))
    yield from plans[:first]
    for number, other in enumerate(others):
        if not hunt.open:
            break
        hunt = hunt.elsewhere(other, f"{seed}/{number}")
        hunt.cover([*hunt.corners(2)[0], *hunt.patches.varied(2)])
        hunt.pursue(_FAILURES_A_PHASE)
        yield from _in_cases({}, hunt.needed, other)
    yield from plans[first:]


def _with_varying_parameters(
    subject: Subject, sites: Sites, seed: int, most: int
) -> Iterator[Plan]:
    planner = _Planner(subject, sites, seed)
    corners = [plan for choice in planner.choices.corners() for plan in planner.corner(choice)]
    further = takewhile(lambda _: planner.has_open_faults, planner.choices.further())
    hunted = [plan for values in further for plan in planner.hunted(values)]
    by_shift = enumerate(planner.choices.each_shift())
    ties = (plan for turn, values in by_shift for plan in planner.ties(values, turn))
    return islice(chain(corners, hunted, ties), most)


class _Planner:
    """Each choice of parameters makes a fixed node. The faults that it hides wait for the next."""

    def __init__(self, subject: Subject, sites: Sites, seed: int) -> None:
        self._subject, self._sites, self.choices = subject, sites, Choices(subject, seed)
        self._keys = (f"{seed}/{n}" for n in count())
        self._faulty, self._is_first = _hunted(subject), True

    @property
    def has_open_faults(self) -> bool:
        return bool(self._faulty)

    def _hunt(self, values: Values, faulty: dict[Fault, Node]) -> Hunt:
        fixed, key = specialiser(values), next(self._keys)
        patches = Patches(
            replace(self._subject, model=fixed(self._subject.model)), self._sites, key
        )
        return Hunt(patches, key, {fault: fixed(node) for fault, node in faulty.items()})

    def _plans(
        self, values: Values, hunt: Hunt, wanted: list[Array], spare: list[Array]
    ) -> list[Plan]:
        """The cases that hold the needed and the wanted patches, with others at the sites left."""
        self._faulty = {fault: self._faulty[fault] for fault in hunt.open}
        patches = _ranked(hunt.needed, wanted)
        cases = -(-len(patches) // len(self._sites))
        return list(_in_cases(values, _ranked(patches, spare), self._sites))[:cases]

    def corner(self, choice: Choice) -> list[Plan]:
        hunt = self._hunt(choice.values, self._faulty)
        bounds, spare = hunt.aims.bounds(max(len(self._sites) // 2, 2)), hunt.patches.varied(2)
        if self._is_first:
            hunt.cover(spare)
            spare += hunt.corners(0)[0]
        wanted = [bounds[n] for n in choice.bounds if bounds] or spare[:1]
        hunt.cover([*wanted, *bounds[:2], *spare])
        plans = self._plans(choice.values, hunt, wanted, [*spare, *bounds])
        if self._is_first:
            prover, self._is_first = Prover(self._subject.model), False
            self._faulty = {
                f: node for f, node in self._faulty.items() if not prover.verdict(f, node).reason
            }
        return plans

    def hunted(self, values: Values) -> list[Plan]:
        hunt = self._hunt(values, self._faulty)
        corners = hunt.corners(2)[0]
        hunt.cover(corners)
        hunt.pursue(_FAILURES_A_CHOICE)
        return self._plans(values, hunt, [], corners)

    def ties(self, values: Values, turn: int) -> list[Plan]:
        """A tie at each shift of these values: by the bias if that varies, or else by patches."""
        sum = self._subject.model.combine
        if not (isinstance(sum, Reduce) and sum.bias and sum.bias.varies):
            return list(self._steered_ties(values, turn))
        hunt = self._hunt(values, {})
        anywhere = Crossings(hunt.aims.crossings.stages, sum.bounds, sum.depth)
        ties, patch = hunt.aims.ties(turn, anywhere), hunt.patches.textures("small", 1)[0]
        bias = self._bias_for(ties, values, patch)
        if sum.weights.varies and not sum.bias.varies.covers(Range.of(bias)):
            source = hunt.patches.sources[0]
            patch = np.full_like(
                patch, max(source.type.range, key=lambda end: abs(end - source.zero_point))
            )
            values = values | {
                "weights": self._weights_near(ties, values, patch, sum.weights.varies)
            }
            bias = self._bias_for(ties, values, patch)
        bias = bias.clip(*sum.bias.varies).astype(values["bias"].dtype)
        return [(values | {"bias": bias}, self._sites, [patch])]

    def _steered_ties(self, values: Values, turn: int) -> Iterator[Plan]:
        """Some filters cannot reach a tie, so a shift that gets none moves on to the next one."""
        left = set(values["shift"].tolist())
        for moves in range(_FILTERS_A_TIE):
            moved = values | {"shift": np.roll(values["shift"], moves)}
            hunt, patches = self._hunt(moved, {}), []
            ties = hunt.aims.ties(turn).tolist()
            for shift in sorted(left):
                channel = (values["shift"].tolist().index(shift) + moves) % len(ties)
                for patch in hunt.aims.at([(channel, ties[channel])]):
                    if hunt.patches.sums([patch])[0, channel] == ties[channel]:
                        left.discard(shift)
                        patches.append(patch)
            yield from _in_cases(moved, patches, self._sites)
            if not left:
                return

    def _sums(self, values: Values, patch: Array) -> Array:
        return np.asarray(self._hunt(values, {}).patches.sums([patch])[0], object)

    def _bias_for(self, wanted: Array, values: Values, patch: Array) -> Array:
        """With which the patch gives these sums. It may be too large for its type."""
        sum, short = self._subject.model.combine, wanted - self._sums(values, patch)
        assert isinstance(sum, Reduce) and sum.bias
        more = Bounds(short, short, sum.bounds.fraction).at(sum.bias.point).low
        return np.asarray(values["bias"].astype(object) + more)

    def _weights_near(self, wanted: Array, values: Values, patch: Array, legal: Range) -> Array:
        """One weight for all taps of each filter, which leaves little for the bias to add."""
        weights, unbiased = values["weights"], values | {"bias": values["bias"] * 0}
        first, last = (
            self._sums(unbiased | {"weights": np.full_like(weights, end)}, patch) for end in legal
        )
        rise = np.where(last == first, 1, last - first)
        chosen = (legal.low + (wanted - first) * (legal.high - legal.low) // rise).clip(*legal)
        return np.broadcast_to(chosen.reshape(-1, 1, 1, 1), weights.shape).astype(weights.dtype)

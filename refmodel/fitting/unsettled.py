"""What a dump leaves open: other descriptions that reproduce it, yet differ on other inputs."""

from collections import defaultdict
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from refmodel.errors import RefmodelError
from refmodel.fitting.bench import Bench
from refmodel.fitting.choices import rival_multiplier, rivals_that_round_twice
from refmodel.fitting.subject import Changes, Subject
from refmodel.fixed import Array
from refmodel.network import Maps, Network
from refmodel.vectorset.generate import gen_vectors

_PROBE_VALUES = 1 << 16
_LEAST_CASES, _MOST_CASES = 32, 2048  # the directed cases take up to 32
_MORE_FOR_A_MULTIPLIER = 16  # each doubling of the values gives one more of its bits
_SHOWN = 3
_LIMITS = ("output.clamp", "output.type", "activation")  # one choice, with the overflow rule
_LEADING = ("product", "output.scaling", "output.multiplier")  # name a choice of several keys


class Unsettled(NamedTuple):
    choices: list[dict[str, Any]]
    span: str
    """The layer or the run of layers, as `--layer` takes it."""
    options: list[str]
    """Those of `gen-vectors`, for cases that tell them apart."""


def unsettled(
    bench: Bench, changes: Changes, rivals: list[Changes], network: Network, seed: int, cases: int
) -> Unsettled:
    """`network` is the fitted one. Rivals that new vectors cannot tell from it are the same."""
    subject = bench.subject
    names = [layer.name for layer in (subject.rough, *subject.after)]
    span = names[0] if len(names) == 1 else f"{names[0]}:{names[-1]}"
    count = min(max(_PROBE_VALUES // network[names[-1]].output.size, _LEAST_CASES), _MOST_CASES)
    if rivals:
        rivals = _differing(subject, changes, rivals, _new_cases(network, span, seed, count))
        rivals = [each for each in rivals if bench.reproduces(each)]
    if multiplier := rival_multiplier(bench, changes):
        rivals += [multiplier, *rivals_that_round_twice(bench, changes)]
        count = max(count, _MORE_FOR_A_MULTIPLIER * cases)

    fitted = Subject(subject.layer(changes), subject.edited(changes))
    by_table = defaultdict(list)
    for rival in rivals:
        others = {key: subject.value(key, rival) for key in {**changes, **rival}}
        if real := fitted.real({k: v for k, v in others.items() if v != subject.value(k, changes)}):
            key = next((key for key in _LEADING if key in real), next(iter(real)))
            by_table["output.overflow" if key in _LIMITS else key].append(fitted.settings(real))
    found = [_choice(names[0], key, settings) for key, settings in by_table.items()]
    return Unsettled(found, span, ["--seed", str(seed), "--cases", str(count)])


def _new_cases(network: Network, span: str, seed: int, count: int) -> Maps | None:
    """What the layers read in the set that is offered, by the network's own names."""
    with TemporaryDirectory() as folder:
        try:
            made = gen_vectors(
                network, folder, layer=span, seed=seed, cases=count, format="npy", check=False
            )
        except RefmodelError:
            return None
        names = network.feeds(span) | {name: name for name in made.network.varying}
        return {outer: next(made.golden(own, count)) for own, outer in names.items()}


def _differing(
    subject: Subject, ours: Changes, rivals: list[Changes], maps: Maps | None
) -> list[Changes]:
    """Those that give other outputs on these cases, or that cannot be shown not to."""

    def outputs(changes: Changes) -> Array | None:
        try:
            return None if maps is None else subject.run(changes, maps)
        except RefmodelError:
            return None

    expected = outputs(ours)
    if expected is None:
        return rivals
    found = zip(rivals, map(outputs, rivals), strict=True)
    return [each for each, y in found if y is None or not np.array_equal(y, expected)]


def _choice(layer: str, key: str, alternatives: list[list[str]]) -> dict[str, Any]:
    shown = "; or ".join(" ".join(settings) for settings in alternatives[:_SHOWN])
    more = f"; and {len(alternatives) - _SHOWN} more" if len(alternatives) > _SHOWN else ""
    text = f"the dump is also reproduced with {shown}{more}"
    return {"layer": layer, "key": key, "text": text, "alternatives": alternatives}

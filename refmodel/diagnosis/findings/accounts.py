"""Accounts of the wrong values, and how far each is borne out."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from refmodel.diagnosis.findings import regions
from refmodel.diagnosis.findings.places import Firmness, Places
from refmodel.diagnosis.findings.sample import Sample, commonest
from refmodel.fixed import Array

LEAST_SHARE = 0.3  # of the wrong values, that a finding explains
LEAST_VALUES = 6
_SPOILED_SHARE = 0.25  # right values that an account may make wrong, for each that it explains
_CAUSE_VALUES = 8  # wrong ones, that a cause with a fitted part rests on
_CAUSE_BITS = 24  # to choose among all the accounts that are tried, and a margin
_VARIED = 4  # kinds of wrong value, below which too many faults give the same


@dataclass(frozen=True)
class Finding:
    kind: str
    text: str
    look_for: str
    explains: int
    fault: str | None = None
    """The kind of fault, if it is sure enough to be a cause."""
    layer: str | None = None
    is_exact: bool = False
    """Whether it says what each of the values is, and not only where or of what sort."""

    def as_json(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("kind", "text", "look_for", "explains")}


class Account(NamedTuple):
    """What a design would dump, if it did what the words say."""

    kind: str
    words: str
    look_for: str
    outputs: Array
    is_fitted: bool = False
    """Whether it has numbers that were taken from the sample's values for fitting."""
    fault: str | None = None
    """The kind of fault, if it names one and is more than a symptom."""
    layer: str | None = None
    holds_in: Callable[[Array], bool] | None = None
    """Whether, confined to this mask of a case, it reproduces the whole dump."""


def weighed(sample: Sample, where: Places, account: Account) -> Finding | None:
    """An account may hold only in a region. There, it must leave the right values right."""
    agrees = (account.outputs == sample.values) & sample.known
    explained, spoiled = sample.wrong & agrees, sample.present & ~sample.wrong & ~agrees
    count, words, region = int(explained.sum()), account.words, None
    if count < max(LEAST_SHARE * sample.count, LEAST_VALUES):
        return None
    for least in (Firmness.BUILT, Firmness.LISTED):
        if (spoiled & region.mask if region else spoiled).any():
            region = regions.find(where, explained, spoiled, least)
    if region:
        explained, spoiled = explained & region.mask, spoiled & region.mask
        count, words = int(explained.sum()), f"in {region.words}, and only there, {words}"
    if spoiled.sum() > _SPOILED_SHARE * count:
        return None
    tested = sample.wrong & ~sample.for_fitting if account.is_fitted else sample.wrong
    held = int((explained & tested).sum())
    if held < max(count * tested.sum() / sample.count / 2, LEAST_VALUES // 2):
        return None
    # Values at a limit come of any large error, so they bear nothing out.
    low, high = sample.limits
    is_inside = (sample.values != low) & (sample.values != high) & tested
    if (explained & is_inside).sum() < LEAST_SHARE * is_inside.sum():
        return None
    is_all = (
        count == sample.count and not spoiled.any() and sample.is_whole and sample.present.all()
    )
    is_cause = is_all and is_sure(sample, region, held)
    fault = account.fault if is_cause else None
    return Finding(account.kind, words, account.look_for, count, fault, account.layer, True)


def is_sure(sample: Sample, region: regions.Region | None, held: int) -> bool:
    """Whether so many wrong values, of so many kinds, cannot have been matched by luck."""
    values = sample.values[sample.wrong]
    is_varied = len(np.unique(values)) >= _VARIED and 2 * commonest(values)[1] <= len(values)
    if not is_varied or held < _CAUSE_VALUES:
        return False
    if region and region.firmness < Firmness.BUILT:
        return False
    return len(values) >= _CAUSE_BITS + (region.bits if region else 0)

"""The weights and offsets that a design really uses, by least squares on unsaturated outputs."""

from collections.abc import Iterator

import numpy as np

from refmodel.diagnosis.findings.accounts import Account
from refmodel.diagnosis.findings.sums import Sums
from refmodel.diagnosis.findings.taps import Taps, dot, replayed
from refmodel.diagnosis.findings.wording import counted, numbered, some
from refmodel.fixed import Array

_SPARE_ROWS = 1.25  # outputs for each unknown, in a fit of all of a filter's weights
_MOST_WORK = 1 << 30  # of the fits of all filters
_SPARSE_WEIGHTS = 4  # that may be found wrong in a filter with too few outputs for all
_ROWS_A_WEIGHT = 5
_FIT_ERROR = 0.002  # of the squared change, that may be left after a permutation
_OUTLYING = 6  # times the median miss
_HOPELESS_FILTERS = 3  # in a row that no weights fit, after which the others are not tried
_LOOK_FOR = "how the weights are loaded, addressed and unpacked, and which input each one meets"


def _solved(x: Array, errors: Array) -> Array:
    rows = np.column_stack([x, np.ones(len(x))])
    gram = rows.T @ rows
    gram[np.diag_indices_from(gram)] += 1e-9 * gram.diagonal() + 1e-9  # a dead input has no weight
    return np.linalg.solve(gram, rows.T @ errors)[:-1]


def _misses(x: Array, errors: Array, changes: Array) -> Array:
    left = errors - x @ changes
    return np.asarray(abs(left - np.median(left)))


def _dense(x: Array, errors: Array) -> Array:
    """A second fit leaves out the outputs that the first could not follow, such as wrapped ones."""
    changes = _solved(x, errors)
    misses = _misses(x, errors, changes)
    kept = misses <= _OUTLYING * np.median(misses) + 1
    if not kept.all() and kept.sum() > _SPARE_ROWS * x.shape[1]:
        changes = _solved(x[kept], errors[kept])
    return np.rint(changes)


def _sparse(x: Array, errors: Array, step: float) -> Array:
    """Matching pursuit, for a few wrong weights among more taps than there are outputs."""
    changes, chosen, left = np.zeros(x.shape[1]), list[int](), errors
    sizes = np.linalg.norm(x, axis=0) + 1e-9
    while len(chosen) < min(_SPARSE_WEIGHTS, len(x) // _ROWS_A_WEIGHT) and abs(left).max() > step:
        chosen.append(int(abs(left @ x / sizes).argmax()))
        changes[chosen] = np.linalg.lstsq(x[:, chosen], errors, rcond=None)[0]
        left = errors - x @ changes
    return np.rint(changes)


def cases_needed(sums: Sums, taps: Taps) -> int | None:
    """How many random cases a fit of every weight takes, if this dump has too few outputs."""
    count, (cases, _, rows, columns) = taps.x.shape[3] + 1, sums.whole.shape
    usable = sums.usable.sum(axis=0)[sums.wrong.any(axis=0)]
    if (
        sums.sample.window
        or len(taps.w) > 1
        or not len(usable)
        or np.median(usable) >= _SPARE_ROWS * count
    ):
        return None
    needed = -(-8 * count // (rows * columns))  # some saturate, and some are held out
    return max(needed, 2 * cases) if count**3 * len(usable) <= _MOST_WORK * 16 else None


def effective(sums: Sums, taps: Taps) -> Iterator[Account]:
    if len(taps.weights_by_case) > 1:
        return
    weights = taps.w[0].reshape(-1, taps.w.shape[3])
    changes, offsets = np.zeros(weights.shape), np.zeros(len(weights))
    faulty, failures = np.flatnonzero((sums.wrong & sums.usable).any(axis=0)), 0
    for n in faulty:
        use = sums.usable[:, n]
        x = taps.x[use, n // taps.w.shape[2], 0].astype(np.float64)
        errors = sums.errors[use, n] / taps.unit
        step = float((sums.high - sums.low)[use, n].max() + 1) / taps.unit / 2
        is_cheap = len(faulty) * x.size * x.shape[1] <= _MOST_WORK * 16
        if len(x) >= _SPARE_ROWS * (x.shape[1] + 1) and is_cheap:
            changes[n] = _dense(x, errors)
        else:
            changes[n] = _sparse(x, errors, step)
        offset = np.median(errors - x @ changes[n])
        offsets[n] = np.rint(offset) if abs(offset) > step / 2 else 0
        if np.median(_misses(x, errors, changes[n])) > step:
            changes[n], offsets[n], failures = 0, 0, failures + 1
            if failures >= _HOPELESS_FILTERS and not changes.any():
                return

    def errors_at(taps: Taps) -> Array:
        return np.asarray(dot(taps.x, changes.reshape(taps.w.shape)) + offsets)

    if changes.any() and sums.is_promising(errors_at(taps) * taps.unit):
        words = _described(taps, weights, weights + changes.astype(np.int64))
        words += ", and the offsets differ too" if offsets.any() else ""
        words = f"the design computes with other weights: {words}"
        yield Account("weights", words, _LOOK_FOR, replayed(sums, errors_at), True)


def _nearest(theirs: Array, ours: Array) -> Array | None:
    """Which of our rows each of theirs is, to within the error of a fit, if each is one."""
    a, b = theirs.astype(np.float64), ours.astype(np.float64)
    distances = (a * a).sum(axis=1)[:, None] + (b * b).sum(axis=1) - 2 * a @ b.T
    own, least = distances.diagonal(), distances.min(axis=1)
    if least.sum() > _FIT_ERROR * own.sum():
        return None
    return np.where(own <= least, np.arange(len(a)), distances.argmin(axis=1))


def _described(taps: Taps, ours: Array, theirs: Array) -> str:
    differs = ours != theirs
    filters, used = np.flatnonzero(differs.any(axis=1)), differs.any(axis=0)
    who = "every filter" if len(filters) == len(ours) else numbered("filter", filters)
    where = f"in {who}, at {taps.named(used)},"
    old, new = ours[differs], theirs[differs]
    if not new.any():
        return f"{where} they are zero"
    if len(set(old)) == len(set(new)) == 1:
        return f"{where} {old[0]} counts as {new[0]}"
    if len(set(new - old)) == 1:
        return f"{where} they are off by {new[0] - old[0]:+,}"
    if len(set(new)) == 1:
        return f"{where} they are all {new[0]}"
    if (new == -old).all():
        return f"{where} they have the other sign"
    if (rows := _nearest(theirs, ours)) is not None:
        return "filter " + some(
            f"{n} has {source}'s" for n, source in enumerate(rows) if n != source
        )
    if len(filters) > 1 and (taken := _nearest(theirs[filters].T, ours[filters].T)) is not None:
        listed = some(f"{n} has {source}'s" for n, source in enumerate(taken) if n != source)
        return f"in {who} they are permuted, counting by channel, row, column: tap {listed}"
    if np.array_equal(np.sort(old), np.sort(new)):
        return f"{where} they are the right ones in another order"
    flipped = int(np.bitwise_or.reduce(old ^ new))
    if flipped > 0 and flipped.bit_count() == 1:
        return f"{where} bit {flipped.bit_length() - 1} is wrong"
    examples = some((f"{a} counts as {b}" for a, b in zip(old, new, strict=True)), 4)
    return f"{where} {counted(len(old), 'weight')} differ ({examples})"

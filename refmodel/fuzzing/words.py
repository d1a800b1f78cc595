"""A run of `fuzz` in words, for the terminal and the JUnit file."""

import shlex
from collections import Counter
from collections.abc import Iterator
from os import PathLike
from typing import Any

from refmodel.compare import junit
from refmodel.compare.words import diagnosis
from refmodel.diagnosis.findings.wording import some
from refmodel.fuzzing.result import Fuzzing, Smallest

_SHOWN_FAILURES = 5
_SHOWN_PAIRS = 3


def verdict(result: Fuzzing) -> str:
    runs = f"{result.runs:,} run{'s' if result.runs > 1 else ''}"
    if not result.simulated:
        return (
            f"Wrote the sets for {runs} to {result.out} (seed {result.seed}). None was simulated."
        )
    if result.passed:
        return f"PASS: {runs}, with all {result.compared:,} values equal (seed {result.seed})."
    kinds = Counter(failure.kind for failure in result.failures)
    counts = ", ".join(f"{kind}: {count:,}" for kind, count in kinds.most_common())
    left = result.planned - result.runs
    stop = f" It stopped early, with {left:,} more to go." if left else ""
    return f"FAIL: {result.failed:,} of {runs} ({counts}; seed {result.seed}).{stop}"


def coverage_rows(result: Fuzzing) -> list[tuple[str, ...]]:
    rows: list[tuple[str, ...]] = [("Covered", "values", "edges", "")]
    for name, found in result.coverage["values"].items():
        edges, missed = found["edges"], list(map(str, found["edges_missed"]))
        values = f"{len(found['covered']):,} of {found['possible']:,}"
        lacks = f"not {some(missed)}" if missed else ""
        rows.append((name, values, f"{edges - len(missed):,} of {edges:,}", lacks))
    return rows


def pairs(result: Fuzzing) -> Iterator[str]:
    found: list[dict[str, Any]] = result.coverage["pairs"]
    if not found:
        return
    covered, wanted = (sum(pair[key] for pair in found) for key in ("ends_covered", "ends"))
    values = sum(len(pair["covered"]) for pair in found)
    yield f"Pairs of values: {values:,}. Pairs of ends and choices: {covered:,} of {wanted:,}."
    missed = [
        "{}={} with {}={}".format(pair["settings"][0], a, pair["settings"][1], b)
        for pair in found
        for a, b in pair["ends_missed"][:_SHOWN_PAIRS]
    ]
    if missed:
        more = "; ..." if wanted - covered > _SHOWN_PAIRS else ""
        yield f"  Missed, or illegal: {'; '.join(missed[:_SHOWN_PAIRS])}{more}"


def failures(result: Fuzzing) -> Iterator[str]:
    smallest = result.smallest
    if smallest is None:
        return
    for failure in result.failures[:_SHOWN_FAILURES]:
        yield f"{failure.folder.name}: {failure.kind}, with {failure.layer}"
    if result.failed > _SHOWN_FAILURES:
        yield f"and {result.failed - _SHOWN_FAILURES:,} more, each with its folder in {result.out}"
    yield ""
    yield from _of_smallest(smallest)


def _of_smallest(smallest: Smallest) -> Iterator[str]:
    outcome = smallest.outcome
    if not smallest.repeats:
        yield (
            "The failure did not repeat when its layer ran alone. Runs may be sharing a file: "
            "keep each one's in $REFMODEL_WORK, or give --jobs 1. As it was drawn:"
        )
    else:
        start = smallest.shrunk_from.folder.name
        yield f"The smallest failing layer, from {start} in {smallest.runs:,} more runs:"
    yield f"  {outcome.layer}"
    for matter in smallest.matters:
        yield f"  It {matter.text}."
    if smallest.repeats and not smallest.is_complete:
        yield "  --shrink-runs ran out, so a smaller layer may fail, and other settings may matter."
    elif smallest.repeats and not smallest.matters:
        yield "  No setting was seen to matter: it failed with every value that was tried."
    yield outcome.text


def way_back(smallest: Smallest) -> Iterator[str]:
    """What the user needs, to look into it."""
    outcome = smallest.outcome
    if smallest.confirmed is False:
        yield (
            f"None of this explains {smallest.shrunk_from.folder.name}: it may be a coincidence of "
            "so small a layer, or there may be a second bug."
        )
    if outcome.log_tail and outcome.kind != "mismatch":
        yield f"The end of {outcome.log}:"
        yield from (f"  {line}" for line in outcome.log_tail)
    yield f"The set, with its dump and its log, is in {shlex.quote(str(outcome.folder))}."


def write_junit(result: Fuzzing, out: str | PathLike[str], force: bool = False) -> None:
    """A test case for each run, and one for the smallest failure."""
    cases = []
    for each in result.layers:
        if each.kind == "written":
            cases.append(junit.Case(each.folder.name, "skipped", "not simulated", each.layer))
        else:
            text = "\n".join([each.layer, each.text, *each.log_tail])
            outcome = "failure" if each.failed else "system-out"
            cases.append(junit.Case(each.folder.name, outcome, each.text, text))
    if smallest := result.smallest:
        lines = list(_of_smallest(smallest))
        if smallest.comparison is not None:
            lines += diagnosis(smallest.comparison.deciding)
        cases.append(junit.Case("smallest", "failure", smallest.outcome.layer, "\n".join(lines)))
    junit.write_cases(cases, "fuzz", out, force)

"""A comparison in words, for the terminal, the JUnit file and the report."""

import shlex
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from refmodel.compare.result import Comparison, Comparisons, Difference

_MOST_RUNS = 8


def verdict(result: Comparison) -> str:
    source = f"Read from {result.dump}"
    if result.waveform:
        source = f"Read from {result.waveform.name} in {result.dump}"
    if result.remark:
        source = f"{result.remark} {source}"
    if result.is_own_file:
        source += ", the golden file itself: no design was checked"
    if result.passes and result.mismatches:
        return f"{outcome(result)} {source}. {result.passes.first_words()}"
    return f"{outcome(result)} {source}."


def outcome(result: Comparison) -> str:
    cases = f"{result.cases:,} case{'s' * (result.cases > 1)}"
    if result.cases < result.cases_in_set:
        cases = f"only the first {result.cases:,} of {result.cases_in_set:,} cases"
    if result.match:
        return f"{result.layer}: MATCH. All {result.compared:,} values are equal ({cases})."
    values = f"{result.compared:,} values compared"
    if not result.compared:
        return f"{result.layer}: FAIL. No values were compared."
    if not result.mismatches:
        return f"{result.layer}: FAIL. The dump has the wrong length ({values}, all equal)."
    unknown = f", {result.unknown:,} of them unknown or too wide" * bool(result.unknown)
    return f"{result.layer}: MISMATCH. {result.mismatches:,} of {values} differ{unknown}."


def difference_rows(result: Comparison) -> list[tuple[object, ...]]:
    real = result.spec.real

    def value(stored: int) -> str:
        return str(stored) if real(stored) == str(stored) else f"{stored} ({real(stored)})"

    def actual(d: Difference) -> str:
        problem = f"does not fit {result.storage.type}" if d.unfit else "unknown"
        return f"{d.text} ({problem})" if d.actual is None else value(d.actual)

    def spot(d: Difference) -> object:
        if result.waveform and d.time is not None:
            return result.waveform.timescale.words(d.time)
        return d.line or "-"

    where = "time" if result.waveform else "line"
    header = ("case", "channel", "row", "column", where, "word", "lane", "expected", "actual")
    places = ((d.case, d.channel, d.height, d.width, spot(d), d.word, d.lane) for d in result.first)
    rows = zip(places, result.first, strict=True)
    table = [header, *((*map(str, place), value(d.expected), actual(d)) for place, d in rows)]
    if result.passes is None:
        return list(table)
    numbers = ["pass", *(str(d.pass_number) for d in result.first)]
    return [(row[0], number, *row[1:]) for row, number in zip(table, numbers, strict=True)]


def pattern(result: Comparison) -> str | None:
    found = result.pattern
    if found is None:
        return None
    parts = [f"{found['cases']:,} of {result.cases:,} cases"]
    if result.passes:
        parts.append(f"passes {_runs(result.passes.wrong)} (there are {result.passes.count:,})")
    for name, size in zip(("channels", "rows", "columns"), result.spec.shape, strict=True):
        if len(found[name]) < size:
            parts.append(f"{name} {_runs(found[name])} of {size}")
        elif name == "channels" and size > 1:
            parts.append("all channels")
    if found["border"] is not None:
        only = "only on the border" if not found["interior"] else "only in the interior"
        mixed = f"{found['border']:,} on the border and {found['interior']:,} in the interior"
        parts.append(mixed if found["border"] and found["interior"] else only)
    if result.errors:
        low, high = result.errors
        size_text = f"{low:+,}" if low == high else f"{low:+,} to {high:+,}"
        parts.append(f"the dump is off by {size_text} LSB")
    return "; ".join(parts)


def _runs(numbers: list[int]) -> str:
    runs = [[n for _, n in run] for _, run in groupby(enumerate(numbers), lambda p: p[1] - p[0])]
    shown = [str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs[:_MOST_RUNS]]
    return ", ".join(shown) + ", ..." * (len(runs) > _MOST_RUNS)


def explanations(result: Comparison) -> list[list[dict[str, Any]]]:
    return [list(group) for _, group in groupby(result.causes, lambda cause: cause["explanation"])]


def diagnosis(result: Comparison) -> Iterator[str]:
    if result.guesses is None:
        if result.hint:
            yield f"Hint: {result.hint}."
        return
    if not result.causes:
        tried = f" None of {result.guesses:,} guesses reproduces the dump." * bool(result.guesses)
        yield f"Cause: unexplained.{tried}"
        if result.hint:
            yield f"  Hint: {result.hint}."
    advised: set[str] = set()
    for number, causes in enumerate(explanations(result)):
        text = ", and ".join(cause["text"] for cause in causes)
        is_late = any(cause["fault"] == "latency" for cause in causes)
        covers = "every value that is in the dump" if is_late else f"all {result.compared:,} values"
        yield (
            f"Or: {text}. So does this." if number else f"Cause: {text}. This reproduces {covers}."
        )
        if number == 0 and result.mismatches < 3:
            yield "  It rests on very few mismatches; more cases would make it surer."
        for cause in causes:
            if cause["fault"] not in advised:
                advised.add(cause["fault"])
                yield f"  Look at {cause['look_for']}."
            if cause.get("option"):
                yield f"  If that is meant, compare with {result.advised(cause['option'])}"
            if cause.get("option_needs"):
                yield f"  {cause['option_needs']}"
        if settings := causes[-1]["set"]:
            options = " ".join(f"--set {shlex.quote(setting)}" for setting in settings)
            yield f"  If that is meant, generate with {options}"


def summary(results: Comparisons) -> Iterator[str]:
    """What a folder of dumps comes to."""
    if results.not_compared:
        yield f"Not compared, for lack of a dump: {', '.join(results.not_compared)}."
    if results.ignored:
        yield f"Named after no layer: {listed(results.ignored)}."
    if results.golden:
        yield f"Passed over as golden files: {listed(results.golden)}."
    if (
        (wrong := results.first_wrong) is not None
        and len(results.layers) > 1
        and not wrong.waveform
    ):
        yield f"The first layer that goes wrong is {wrong.layer}."
    elif results.lacks and wrong is None:
        yield (
            f"FAIL: there is no dump of {listed(results.lacks)}. Give a folder with a dump of "
            f"each output or, to check less, give --layer {results.layers[-1].layer}."
        )


def listed(names: list[str]) -> str:
    more = ", ..." if len(names) > _MOST_RUNS else ""
    return ", ".join(names[:_MOST_RUNS]) + more

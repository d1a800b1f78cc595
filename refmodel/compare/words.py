"""A comparison in words, for the terminal, the JUnit file and the report."""

import shlex
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from refmodel.compare.result import Comparison, Comparisons, Difference
from refmodel.diagnosis.findings.wording import counted, numbered, some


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
    cases = counted(result.cases, "case")
    if result.cases < result.cases_in_set:
        cases = f"only the first {result.cases:,} of {result.cases_in_set:,} cases"
    if result.match:
        return f"{result.layer}: MATCH. All {result.compared:,} values are equal ({cases})."
    values = f"{result.compared:,} values compared"
    if not result.compared:
        return f"{result.layer}: FAIL. No values were compared."
    if not result.mismatches:
        return f"{result.layer}: FAIL. The dump has the wrong length ({values}, all equal)."
    unknown = f", {result.unknown:,} of them unknown or too wide" if result.unknown else ""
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
    """By how much the dump is wrong, in how many cases, and where."""
    found = result.pattern
    if found is None:
        return None
    cases = f"{found['cases']:,} of the {result.cases:,} cases"
    if found["cases"] == result.cases:
        cases = "every case" if result.cases > 1 else "its one case"
    places = []
    if result.passes:
        places.append(f"{numbered('pass', result.passes.wrong)} of {result.passes.count:,}")
    for noun, size in zip(("channel", "row", "column"), result.spec.shape, strict=True):
        if len(found[f"{noun}s"]) < size:
            places.append(f"{numbered(noun, found[f'{noun}s'])} of {size}")
    where = [f"only in {' and '.join(places)}"] if places else []
    if found["border"] is not None and not (found["border"] and found["interior"]):
        where.append("never on the border" if found["interior"] else "only on the border")
    if not where and result.spec.size > 1:
        where = ["all over the map" if result.spec.shape[1:] != (1, 1) else "in every channel"]
    return ", ".join([f"the dump is {_amount(result)} in {cases}", *where])


def _amount(result: Comparison) -> str:
    if result.errors is None:
        return "unknown"
    low, high = result.errors
    if low < 0 < high:
        return "1 LSB off either way" if high == -low == 1 else f"up to {max(high, -low):,} LSB off"
    least, most = sorted((abs(low), abs(high)))
    size = f"{least:,}" if least == most else f"{least:,} to {most:,}"
    return f"{size} LSB too {'high' if high > 0 else 'low'}"


def explanations(result: Comparison) -> list[list[dict[str, Any]]]:
    return [list(group) for _, group in groupby(result.causes, lambda cause: cause["explanation"])]


def accounts_for(result: Comparison, finding: dict[str, Any]) -> str:
    count, total = finding["explains"], result.mismatches
    share = f"all {total:,}" if count == total else f"{count:,} of the {total:,}"
    return f"This accounts for {share} wrong values."


def diagnosis(result: Comparison, with_findings: bool = True) -> Iterator[str]:
    if result.guesses is None:
        if result.hint:
            yield f"Hint: {result.hint}."
        return
    if not result.causes:
        tried = (
            f" None of {result.guesses:,} guesses reproduces the dump." if result.guesses else ""
        )
        yield f"Cause: unexplained.{tried}"
        for finding in result.findings if with_findings else ():
            yield f"Finding: {finding['text']}. {accounts_for(result, finding)}"
            yield f"  Look at {finding['look_for']}."
        if result.hint:
            yield f"{'' if result.findings else '  '}Hint: {result.hint}."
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
                yield f"  Remedy: {cause['remedy']}."
            if cause.get("option"):
                yield f"  If that is meant, compare with {result.advised(cause['option'])}"
            if cause.get("option_needs"):
                yield f"  {cause['option_needs']}"
        if settings := causes[-1]["set"]:
            options = " ".join(f"--set {shlex.quote(setting)}" for setting in settings)
            yield f"  If that is meant, generate with {options}"
    if result.more_vectors:
        aim = "tell these apart" if result.causes else "say more"
        yield f"This dump cannot decide. To {aim}, simulate these cases: {result.more_vectors}"


def summary(results: Comparisons) -> Iterator[str]:
    """What a folder of dumps comes to."""
    if results.not_compared:
        yield f"Not compared, for lack of a dump: {', '.join(results.not_compared)}."
    if results.ignored:
        yield f"Named after no layer: {some(results.ignored)}."
    if results.golden:
        yield f"Passed over as golden files: {some(results.golden)}."
    if (
        (wrong := results.first_wrong) is not None
        and len(results.layers) > 1
        and not wrong.waveform
    ):
        yield f"The first layer that goes wrong is {wrong.layer}."
    elif results.lacks and wrong is None:
        yield (
            f"FAIL: there is no dump of {some(results.lacks)}. Give a folder with a dump of "
            f"each output or, to check less, give --layer {results.layers[-1].layer}."
        )

"""JUnit XML, for regression systems."""

import re
from os import PathLike
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from refmodel import sealed
from refmodel.compare import words
from refmodel.compare.result import Comparisons

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


class Case(NamedTuple):
    name: str
    outcome: str
    """`system-out` for a pass, `failure`, `error` or `skipped`."""
    message: str
    text: str = ""


def write_junit(
    results: Comparisons | Exception, name: str, out: str | PathLike[str], force: bool = False
) -> None:
    """One test case for each layer. An error is written too."""
    cases = []
    if isinstance(results, Exception):
        cases.append(Case("compare", "error", str(results)))
    else:
        for result in results.layers:
            rows = (
                "\t".join(map(str, row)) for row in words.difference_rows(result) if result.first
            )
            lines = [result.length_problem, *rows, words.pattern(result), *words.diagnosis(result)]
            outcome = "system-out" if result.match else "failure"
            if result.is_own_file:
                outcome = "skipped"
            text = "\n".join(filter(None, lines))
            cases.append(Case(result.layer, outcome, words.verdict(result), text))
        for layer in results.not_compared:
            outcome = "failure" if layer in results.lacks else "skipped"
            cases.append(Case(layer, outcome, "there is no dump"))
    write_cases(cases, name, out, force)


def write_cases(cases: list[Case], name: str, out: str | PathLike[str], force: bool) -> None:
    suite = ElementTree.Element("testsuite", name="refmodel")
    for case, outcome, message, text in cases:
        element = ElementTree.SubElement(suite, "testcase", classname=f"refmodel.{name}", name=case)
        attributes = {} if outcome == "system-out" else {"message": message}
        ElementTree.SubElement(element, outcome, attributes).text = text or message
    counts = {"tests": "", "failures": "/failure", "errors": "/error", "skipped": "/skipped"}
    for key, child in counts.items():
        suite.set(key, str(len(suite.findall(f"testcase{child}"))))
    root = ElementTree.Element("testsuites")
    root.append(suite)
    ElementTree.indent(root)
    text = _NOT_IN_XML.sub("?", ElementTree.tostring(root, "unicode"))
    data = f'<?xml version="1.0" encoding="UTF-8"?>\n{text}\n'.encode()
    sealed.JUNIT.write(Path(out), data, force)

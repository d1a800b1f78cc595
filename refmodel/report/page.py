"""Gathering finished results for the page's template."""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from refmodel import sealed
from refmodel.compare import Comparisons, compare_dump, words
from refmodel.errors import InputError
from refmodel.network import summary
from refmodel.report import pictures
from refmodel.vectorset import VectorSet
from refmodel.vectorset.qualify import qualify

_QUALIFIED_CASES = 64
_QUALIFIED_WORK = 1 << 29  # layers times MACs; each layer's faults run through the rest
_QUALIFIED_MACS = 1 << 33  # of all the graded cases, for a set of one layer
_PICTURED_LAYERS = 48
_LISTED_FAULTS = 200


def write_report(
    vectors: VectorSet | str | PathLike[str],
    out: str | PathLike[str],
    dump: str | PathLike[str] | None = None,
    *,
    case: int | None = None,
    qualification: bool = True,
    force: bool = False,
    **comparing: Any,
) -> Comparisons | None:
    """Write the page, and return the comparison if there is a dump.

    The pictures are of `case`: by default the first that the dump gets wrong, or else the first.
    `comparing` takes the options of `compare_dump`.
    """
    sealed.REPORT.withdraw(Path(out), force)
    sealed.REPORT.require_room(Path(out), force)
    opened = VectorSet.of(vectors)
    network, first = opened.network, opened.manifest.first_case
    if case is not None and not first <= case < first + opened.cases:
        raise InputError(
            f"--case is {case}, but the set's run from {first} to {first + opened.cases - 1}"
        )
    results = None if dump is None else compare_dump(opened, dump, **comparing)
    wrong = None if results is None else results.first_wrong
    if case is None:
        case = wrong.first[0].case if wrong is not None and wrong.first else first

    shown = summary.show(network)
    graded = min(opened.cases, _QUALIFIED_CASES)
    is_too_large = qualification and not _is_quick_to_grade(
        len(network.layers), shown["macs"], graded
    )
    environment = Environment(
        loader=PackageLoader("refmodel.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["number"] = "{:,}".format
    page = environment.get_template("page.html.j2").render(
        manifest=opened.manifest,
        network=shown,
        layer_rows=summary.layer_rows(shown),
        accumulator_rows=summary.accumulator_rows(shown),
        case=case,
        maps=[
            _pictured(opened, name, case - first) for name in list(network.specs)[:_PICTURED_LAYERS]
        ],
        unpictured=max(len(network.specs) - _PICTURED_LAYERS, 0),
        qualification=qualify(opened, graded) if qualification and not is_too_large else None,
        is_too_large=is_too_large,
        graded=graded,
        listed=_LISTED_FAULTS,
        results=results,
        wrong=wrong,
        errors=[]
        if wrong is None or wrong.by_element is None
        else pictures.error_maps(wrong.by_element),
        words=words,
    )
    sealed.REPORT.write(Path(out), page.encode(errors="replace"), force)
    return results


def _is_quick_to_grade(layers: int, macs: int, cases: int) -> bool:
    return layers * macs <= _QUALIFIED_WORK or (layers == 1 and macs * cases <= _QUALIFIED_MACS)


def _pictured(vectors: VectorSet, name: str, case: int) -> dict[str, Any]:
    network = vectors.network
    weights = None if name in network.inputs else network[name].tensors.get("weights")
    if weights and f"{name}.weights" in network.varying:
        weights = replace(weights, values=vectors.case(f"{name}.weights", case))
    return {
        "name": name,
        "spec": str(network.specs[name]),
        "map": pictures.feature_map(vectors.case(name, case), network.specs[name]),
        "filters": weights and pictures.filters(weights),
    }

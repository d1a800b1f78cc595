"""What a comparison found."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from refmodel.compare.passes import Passes
from refmodel.fixed import Array, MapSpec, Range
from refmodel.memory import Selection, Storage
from refmodel.waveforms.request import Sampled


@dataclass(frozen=True)
class Difference:
    case: int
    channel: int
    height: int
    width: int
    line: int | None
    word: int
    lane: int
    expected: int
    actual: int | None
    """None if the dump has unknown bits there, or a word that the type cannot hold."""
    text: str
    unfit: bool
    pass_number: int | None = None
    """Of a partial sum."""
    time: int | None = None
    """Of a waveform's clock edge, in the file's units."""

    def as_json(self) -> dict[str, Any]:
        found = asdict(self)
        if self.time is None:
            del found["time"]
        number = found.pop("pass_number")
        return found if number is None else found | {"pass": number}


@dataclass
class Comparison:
    """One dump against one layer. Its truth value is `match`."""

    layer: str
    spec: MapSpec
    dump: Path
    storage: Storage
    selection: Selection
    first_case: int
    cases: int
    cases_in_set: int
    words: int = 0
    compared: int = 0
    mismatches: int = 0
    unknown: int = 0
    """How many of the mismatches have unknown bits, or do not fit the type."""
    unknown_surplus: int = 0
    copies_differ: bool = False
    """Whether overlapping tiles of the dump disagree with one another."""
    cases_wrong: int = 0
    first_wrong_cases: list[int] = field(default_factory=list)
    first: list[Difference] = field(default_factory=list)
    by_element: Array | None = field(default=None, repr=False)
    """For each [channel, height, width], in how many cases it is wrong."""
    errors: Range | None = None
    causes: list[dict[str, Any]] = field(default_factory=list)
    findings: list[dict[str, Any]] = field(default_factory=list)
    """What can be said of the wrong values where no cause reproduces them all."""
    more_vectors: str | None = None
    """The command for cases that would decide what this dump leaves open."""
    hint: str | None = None
    guesses: int | None = None
    """How many were tried, if the dump was diagnosed."""
    remedy: str | None = None
    """Options under which an overlong dump was found to match."""
    is_own_file: bool = False
    """Whether the user named the golden file itself as the dump."""
    is_one_of_several: bool = False
    waveform: Sampled | None = field(default=None, repr=False)
    remark: str | None = None
    """A sentence for the verdict."""
    passes: Passes | None = None
    """For a dump of partial sums."""

    @property
    def expected_words(self) -> int:
        return self.cases * self.storage.depth

    @property
    def match(self) -> bool:
        return self.compared > 0 and not self.mismatches and self.words == self.expected_words

    def __bool__(self) -> bool:
        return self.match

    @property
    def length_problem(self) -> str | None:
        words, wanted, skip = self.words, self.expected_words, self.selection.skip
        after = f" after the {skip:,} skipped" if skip else ""
        size = f"it has {words:,} words{after}, not {wanted:,}"
        if words == 0:
            remedy = "Lower --skip." if skip else "Did the simulation run, and close the file?"
            if self.waveform and not len(self.waveform.times):
                remedy = f"The valids hold at none of {self.waveform.edges:,} clock edges; "
                remedy += "check --valid (! marks one that is active low) and --time."
            if self.selection.count == 0:
                remedy = f"Raise --count to {wanted}."
            return f"The dump is empty{after}: {wanted:,} words are missing. {remedy}"
        if words < wanted:
            return f"The dump is {wanted - words:,} short: {size}. {self._if_short}"
        if words > wanted:
            return f"The dump is {words - wanted:,} too long: {size}. {self._if_long}"
        return None

    def advised(self, options: str) -> str:
        """Options hold for all the dumps of a folder, so one dump's need a command of their own."""
        if self.is_one_of_several:
            return f"{options} --layer {self.layer} (for {self.dump} alone)"
        return options

    @property
    def _if_short(self) -> str:
        remedy = "Check that the simulation ran to its end, and --lanes, --skip and --count."
        if self.selection.count == self.words:
            remedy = f"Raise --count to {self.expected_words}."
        cases, rest = divmod(self.words, self.storage.depth)
        if rest == 0 and not self.mismatches:
            remedy += f" If only the first cases ran, give {self.advised(f'--cases {cases}')}."
        return remedy

    @property
    def _if_long(self) -> str:
        count = self.advised(f"--count {self.expected_words}")
        if self.remedy:
            return f"The extra ones lead the frame; give {self.advised(self.remedy)}."
        if self.mismatches and self.waveform:
            return "Does --valid name the ready too? --time, --skip and --count choose a frame."
        if self.mismatches:
            return "If the extra ones are meant, --skip and --count choose the frame's words."
        if self.unknown_surplus == self.words - self.expected_words:
            return (
                f"The extra ones are unknown, as in a memory larger than the frame; give {count}."
            )
        return f"The extra ones follow the frame; if that is meant, give {count}."

    @property
    def pattern(self) -> dict[str, Any] | None:
        """Where the mismatches are, and how large."""
        if self.by_element is None:
            return None
        counts, (channels, rows, columns) = self.by_element, self.by_element.shape
        interior = int(counts[:, 1:-1, 1:-1].sum()) if min(rows, columns) > 2 else None
        return {
            "cases": self.cases_wrong,
            "channels": [c for c in range(channels) if counts[c].any()],
            "rows": np.flatnonzero(counts.any(axis=(0, 2))).tolist(),
            "columns": np.flatnonzero(counts.any(axis=(0, 1))).tolist(),
            "border": None if interior is None else self.mismatches - interior,
            "interior": interior,
            "errors": self.errors and list(self.errors),
        }

    def as_json(self) -> dict[str, Any]:
        real = self.spec.real
        first = [
            d.as_json()
            | {
                "expected_real": real(d.expected),
                "actual_real": None if d.actual is None else real(d.actual),
            }
            for d in self.first
        ]
        passes = {"passes": self.passes.as_json()} if self.passes else {}
        return passes | {
            "match": self.match,
            "layer": self.layer,
            "dump": str(self.dump),
            "own_file": self.is_own_file,
            "format": self.storage.format,
            "cases": self.cases,
            "compared": self.compared,
            "mismatches": self.mismatches,
            "unknown": self.unknown,
            "words": self.words,
            "expected_words": self.expected_words,
            "length_problem": self.length_problem,
            "first": first,
            "pattern": self.pattern,
            "causes": self.causes,
            "findings": self.findings,
            "more_vectors": self.more_vectors,
            "hint": self.hint,
        }


@dataclass
class Comparisons:
    """One dump, or a folder of them. Its truth value is `match`."""

    layers: list[Comparison]
    not_compared: list[str] = field(default_factory=list)
    """Layers for which a folder has no dump."""
    lacks: list[str] = field(default_factory=list)
    """Those among them that must have one: the network's outputs, or the layer asked for."""
    ignored: list[str] = field(default_factory=list)
    """Files in the folder that could be dumps, but are named after no layer."""
    golden: list[str] = field(default_factory=list)
    """Files in the folder that were taken for golden files, and passed over."""

    @property
    def first_wrong(self) -> Comparison | None:
        return next((layer for layer in self.layers if not layer.match), None)

    @property
    def match(self) -> bool:
        return bool(self.layers) and self.first_wrong is None and not self.lacks

    def __bool__(self) -> bool:
        return self.match

    @property
    def compared(self) -> int:
        return sum(layer.compared for layer in self.layers)

    @property
    def mismatches(self) -> int:
        return sum(layer.mismatches for layer in self.layers)

    @property
    def unknown(self) -> int:
        return sum(layer.unknown for layer in self.layers)

    @property
    def deciding(self) -> Comparison:
        """The first layer that is wrong, or else the last one."""
        return self.layers[-1] if self.first_wrong is None else self.first_wrong

    @property
    def first(self) -> list[Difference]:
        return self.deciding.first

    @property
    def causes(self) -> list[dict[str, Any]]:
        return self.deciding.causes

    @property
    def findings(self) -> list[dict[str, Any]]:
        return self.deciding.findings

    def as_json(self) -> dict[str, Any]:
        totals = {key: getattr(self, key) for key in ("match", "compared", "mismatches", "unknown")}
        files = {
            "dumps": {layer.layer: str(layer.dump) for layer in self.layers},
            "lacks": self.lacks,
            "ignored": self.ignored,
            "golden": self.golden,
        }
        whole = self.deciding.as_json() | totals | files
        if len(self.layers) == 1 and not self.not_compared:
            return whole
        layers = [layer.as_json() for layer in self.layers]
        return whole | {"layers": layers, "not_compared": self.not_compared}

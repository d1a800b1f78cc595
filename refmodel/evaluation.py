"""The accuracy of the bit-accurate network on labelled inputs."""

import codecs
import re
import reprlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np

from refmodel import limits, memory
from refmodel.engine.threads import each
from refmodel.errors import InputError, located
from refmodel.fixed import Array
from refmodel.network import Network
from refmodel.stimulus import images
from refmodel.stimulus.arrays import NpyFile
from refmodel.stimulus.files import InputOptions, UserInputs
from refmodel.stimulus.source import Batch

Location = str | PathLike[str]

_LABEL_FILE_BYTES = 1 << 30
_NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]*)?([eE][-+]?[0-9]+)?")
_HEADER = re.compile(r"[A-Za-z_][\w ]*")


@dataclass(frozen=True)
class Evaluation:
    correct: int
    total: int
    ties: int
    """Cases in which several classes share the top score. The first of them is the answer."""

    @property
    def accuracy(self) -> float:
        return self.correct / self.total


def evaluate(
    network: Network,
    input: Location | Sequence[Location],
    labels: Location,
    *,
    cases: int | None = None,
    first_case: int = 0,
    input_options: InputOptions | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Evaluation:
    """How often the largest output of the last layer is at the label's index."""
    last = network.layers[-1]
    classes = last.output.shape[0]
    if classes < 2 or last.output.size != classes:
        raise InputError(
            f"{network.name} ends in {last.name}, which gives {last.output}; "
            "evaluate needs one score for each of two or more classes"
        )
    paths = [Path(path) for path in ([input] if isinstance(input, str | PathLike) else input)]
    if not paths:
        raise InputError("there is no input; name at least one file")
    source = UserInputs(paths, network, None, input_options or InputOptions())
    answers = _read_labels(Path(labels), classes)
    if len(answers) != source.count:
        raise InputError(
            f"{labels} has {len(answers):,} labels, but {source.description} has "
            f"{source.count:,} cases; give one label for each case, in the same order"
        )

    def score(batch: Batch) -> tuple[int, int, int]:
        scores = network.forward(batch.make(), [last.name])[last.name].reshape(-1, classes)
        right = scores.argmax(axis=1) == answers[batch.cases.start : batch.cases.stop]
        tied = (scores == scores.max(axis=1, keepdims=True)).sum(axis=1) > 1
        return int(right.sum()), len(scores), int(tied.sum())

    chosen, counts = source.select(first_case, cases), np.zeros(3, np.int64)
    for found in each(score, source.batches(chosen, network.run_cases(len(chosen)))):
        counts += found
        if progress:
            progress(int(counts[1]), len(chosen))
    return Evaluation(*counts.tolist())


def _read_labels(path: Path, classes: int) -> Array:
    """Class numbers from IDX, .npy or text. An array may have one-hot rows instead."""
    if not path.is_file():
        raise InputError(f"{path} is not a file; give the labels as IDX, .npy or text")
    limits.require(f"{path}: its size", path.stat().st_size, _LABEL_FILE_BYTES, "are these labels?")
    with path.open("rb") as stream:
        start = stream.read(6)
    values = images.read_idx(path) if images.looks_like_idx(start) else None
    values = np.array(NpyFile(path).mapped()) if memory.format_of(path) == "npy" else values
    with located(path):
        if values is None:
            values = _from_text(path.read_bytes())
        is_binary = values.shape[1:] == (classes,) and np.isin(values, (0, 1)).all()
        if is_binary and (values.sum(axis=1) == 1).all():
            return np.asarray(values.argmax(axis=1))
        if values.squeeze().ndim > 1:
            raise InputError(f"its shape is {list(values.shape)}; keep only the column of labels")
        values = values.ravel()
        if len(wrong := np.flatnonzero(~np.isin(values, np.arange(classes)))):
            raise InputError(
                f"the label of case {wrong[0]:,} is {values[wrong[0]]:g}, but the network has "
                f"classes 0 to {classes - 1}; number them from 0"
            )
        return values.astype(np.int64)


def _from_text(data: bytes) -> Array:
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    lines = data.decode("utf-16" if is_wide else "utf-8-sig", errors="replace").splitlines()
    rows: list[list[float]] = []
    may_be_header = True
    for number, line in enumerate(lines, 1):
        text = re.split("#|//", line)[0].strip(" \t,;\"'")
        words = re.findall(r"[^\s,;\"'\[\]]+", text)
        if not (may_be_header and _HEADER.fullmatch(text)):
            for word in words:
                if not _NUMBER.fullmatch(word):
                    raise InputError(
                        f"line {number}: {reprlib.repr(word)} is not a class number; "
                        "keep only the column of labels"
                    )
            rows += [list(map(float, words))] if words else []
        may_be_header = may_be_header and not words
    is_table = len({len(row) for row in rows}) == 1
    return np.array(rows if is_table else [value for row in rows for value in row])

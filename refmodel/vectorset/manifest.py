"""manifest.json."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StrictInt

from refmodel import memory
from refmodel.errors import InputError, located
from refmodel.folder import MANIFEST
from refmodel.layers.schema import Count, Fields, TypeName
from refmodel.order import Order
from refmodel.vectorset.fill import Fill

MODEL_FILE = "model.onnx"
LAYERS_FILE = "layers.json"  # lists the sets in a folder that has one for each layer
FORMAT_VERSION = 2
_READABLE_VERSIONS = (1, 2)  # what 2 adds is optional, so 1 needs no conversion

GIT_ATTRIBUTES = b"""\
# Keeps git from converting the line ends of this vector set, which would damage binary files.
/manifest.json -text
/network.toml -text
/model.onnx -text
/settings.* -text
/input*.* -text
/*.*.* -text
"""

FileName = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_.-]*$")]
Natural = Annotated[StrictInt, Field(ge=0)]


class Stored(Fields):
    """How one tensor lies in a file."""

    tensor: str
    format: str
    type: TypeName
    shape: tuple[Count, ...]
    axes: tuple[str, ...]
    layout: str
    lanes: Count
    lane_order: str
    width: Count
    case_depth: Count
    depth: Natural
    sha256: str

    @classmethod
    def of(cls, tensor: str, storage: memory.Storage, cases: int, sha256: str) -> Self:
        order = storage.order
        described = {
            "tensor": tensor,
            "format": storage.format,
            "type": str(storage.type),
            "shape": order.shape,
            "axes": order.axes,
            "layout": str(order),
            "lanes": storage.lanes,
            "lane_order": storage.lane_order,
            "width": storage.width,
            "case_depth": storage.depth,
            "depth": storage.depth * cases,
            "sha256": sha256,
        }
        return cls.read(described)

    @property
    def storage(self) -> memory.Storage:
        if len(self.axes) != len(self.shape):
            raise InputError(f"{MANIFEST}: the axes and the shape of {self.tensor} disagree")
        order = Order.layout(self.layout, self.axes, self.shape, may_repeat=True)
        return memory.Storage(self.type, order, self.format, self.lanes, self.lane_order)


class Plain(Fields):
    """A file that holds no tensor."""

    sha256: str


class Check(Fields):
    verdict: Literal["passed", "not expressible", "skipped"]
    values: Natural
    not_expressible: dict[str, str] | None = None

    @classmethod
    def totals(cls, sets: list[dict[str, Self]]) -> dict[str, Self]:
        """Of the checks of several sets. One has passed only if it has in all of them."""
        found = {}
        for name in sets[0]:
            checks = [each[name] for each in sets]
            left_out = {k: v for each in checks for k, v in (each.not_expressible or {}).items()}
            found[name] = cls(
                verdict=next((c.verdict for c in checks if c.verdict != "passed"), "passed"),
                values=sum(check.values for check in checks),
                not_expressible=left_out or None,
            )
        return found


class Manifest(Fields):
    format_version: StrictInt
    network: str
    layers: tuple[str, ...]
    stimulus: str
    seed: StrictInt
    fill: Fill = "zero"
    partials: dict[str, str] | None = None
    """The loop, for each layer whose partial sums are written."""
    first_case: Natural
    cases: Annotated[StrictInt, Field(ge=1)]
    checks: dict[str, Check]
    warnings: tuple[str, ...]
    files: dict[FileName, Stored | Plain]

    @classmethod
    def load(cls, folder: Path) -> Self:
        path = folder / MANIFEST
        if not path.is_file() and (folder / LAYERS_FILE).is_file():
            raise InputError(f"{folder} has a set for each layer; give one, as {folder / 'LAYER'}")
        if not path.is_file():
            raise InputError(
                f"{folder} is not a vector set: it has no {MANIFEST}; "
                "give a folder that `refmodel gen-vectors` wrote"
            )
        with located(path):
            try:
                table: Any = json.loads(path.read_bytes())
                version = table["format_version"]
            except (ValueError, LookupError, TypeError, RecursionError):
                raise InputError(
                    "it is damaged, or not refmodel's; generate the set again"
                ) from None
            if version not in _READABLE_VERSIONS:
                raise InputError(
                    f"its format_version is {version!r}, and this refmodel reads "
                    f"up to {FORMAT_VERSION}; upgrade refmodel"
                )
            return cls.read(table)

    @classmethod
    def hashes(cls, path: Path) -> dict[str, str]:
        """Of a set's files. Another tool's manifest.json is an error, whatever it lists."""
        return {name: entry.sha256 for name, entry in cls.load(path.parent).files.items()}

    def text(self) -> bytes:
        return (json.dumps(self.written(), indent=2) + "\n").encode()

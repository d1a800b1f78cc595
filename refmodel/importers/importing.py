"""One import, from the model's file to a checked folder."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import chain
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory

from refmodel import folder, limits
from refmodel.errors import InputError, located
from refmodel.importers import comparison, float_model, onnx_float, onnx_integer, onnx_qdq, samples
from refmodel.importers.comparison import Comparison
from refmodel.importers.onnx_file import MODEL_BYTES, read_onnx
from refmodel.importers.onnx_graph import Graph
from refmodel.importers.options import Numbers, Options
from refmodel.importers.translation import Translation
from refmodel.network import Network, load, save
from refmodel.network.file import NETWORK_FILE
from refmodel.stimulus.meaning import Meaning

Location = str | PathLike[str]


@dataclass(frozen=True, kw_only=True)
class Imported(Comparison):
    """The network as written, and how it compares with the source model."""

    network: Network
    folder: Path
    quantised: bool
    """Whether the source was, so that the two should agree bit for bit."""
    notes: tuple[str, ...]

    @property
    def differing(self) -> int:
        return sum(layer.differing or 0 for layer in self.layers)

    @property
    def exact(self) -> bool:
        """Whether every layer was compared with the runtime, and none differed."""
        return all(layer.differing == 0 for layer in self.layers)


def import_model(
    model: Location,
    out: Location,
    *,
    calibrate: Location | Sequence[Location] = (),
    weight_bits: int = 8,
    activation_bits: int = 8,
    scale: Numbers | None = None,
    mean: Numbers | None = None,
    std: Numbers | None = None,
    keep_batchnorm: bool = False,
    runtime: str | None = None,
    cases: int | None = None,
    fit: str | None = None,
    input_shape: Sequence[int] | None = None,
    input_axes: str | None = None,
    input_values: str | None = None,
    input_mean: Sequence[float] = (),
    input_std: Sequence[float] = (),
    name: str | None = None,
    force: bool = False,
) -> Imported:
    """Write `out/network.toml` and its weights. The arguments are `refmodel import`'s options.

    Values that differ from the source runtime raise nothing: see `differing` and `exact`.
    """
    path, out = Path(model), Path(out)
    data = [calibrate] if isinstance(calibrate, str | PathLike) else calibrate
    options = Options(
        calibrate=tuple(map(Path, data)),
        weight_bits=weight_bits,
        activation_bits=activation_bits,
        scale=scale,
        mean=mean,
        std=std,
        keep_batchnorm=keep_batchnorm,
        runtime=runtime,
        cases=cases,
        fit=fit,
        input_shape=tuple(input_shape) if input_shape else None,
        input_axes=input_axes,
        meaning=Meaning(input_values, tuple(input_mean), tuple(input_std)),
    )
    if not path.is_file():
        raise InputError(f"{path} is not a file; give an .onnx or a .tflite model")
    with located(path), TemporaryDirectory() as scratch:
        translation, quantised = _translate(path, options)
        network = translation.network(path.stem if name is None else name, Path(scratch))
        found = _compare(translation, network, options, quantised)
        header = f"Imported from {path.name}, whose SHA-256 is {folder.sha256(path)}."
        files = save(network, header)
    folder.write_files(out, files, "import", force)
    notes = tuple(translation.notes)
    return Imported(
        **vars(found),
        network=load(out / NETWORK_FILE),
        folder=out,
        quantised=quantised,
        notes=notes,
    )


def _translate(path: Path, options: Options) -> tuple[Translation, bool]:
    """The model, and whether it is quantised. Its content tells its format, not its name."""
    limits.require("its size", path.stat().st_size, MODEL_BYTES, "is it a model?")
    with path.open("rb") as stream:
        is_tflite = stream.read(8)[4:] == b"TFL3"
    if is_tflite:
        options.refuse(["input_shape"], "a TFLite model states its input's shape")
        translation = _from_tflite(path, options.runtime or "litert")
    else:
        known = {*onnx_float.HANDLERS, *onnx_qdq.HANDLERS}
        graph = Graph(read_onnx(path), known, options.input_shape)
        options.refuse(["runtime"], "an ONNX model follows onnxruntime")
        if not onnx_integer.is_quantised(graph):
            return float_model.translate(graph, options), False
        translation = onnx_integer.translate(graph)
    options.refuse_float_options()
    translation.drafts[0].table |= {"fit": options.fit} if options.fit else {}
    return translation, True


def _from_tflite(path: Path, runtime: str) -> Translation:
    if find_spec("ai_edge_litert") is None:
        raise InputError(
            'reading TFLite needs the tflite extra; in refmodel\'s folder: pip install ".[tflite]"'
        )
    from refmodel.importers import tflite_model

    return tflite_model.translate(path, runtime)


def _compare(
    translation: Translation, network: Network, options: Options, quantised: bool
) -> Comparison:
    fields = network.inputs["input"]
    data = samples.from_files(
        options, fields.shape, network.batch_cases, fields if quantised else None
    )
    if not quantised:
        return comparison.measure_noise(translation, network, data)
    inputs = chain(samples.generated(network, options.cases), (raw.stored(fields) for raw in data))
    return comparison.count_differences(translation, network, inputs)

"""One import, from the model's file to a checked folder."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Protocol

from refmodel import folder, limits
from refmodel.errors import InputError, located
from refmodel.importers import comparison, samples
from refmodel.importers.comparison import Comparison, LayerReport
from refmodel.importers.flow import as_options
from refmodel.importers.options import Bits, Data, Location, Numbers, Options, Widths, data_files
from refmodel.importers.refusal import Refusal
from refmodel.importers.translation import MODEL_BYTES, Translation
from refmodel.network import Network, load, save
from refmodel.network.file import NETWORK_FILE
from refmodel.stimulus.meaning import Meaning

_POOR_SNR_DB = 10
_MOST_CUTS = 8  # that are tried for a refusal's advice; each one that fails gives the next


class _Reader(Protocol):
    """A model whose nodes have all been accepted."""

    def translation(self) -> Translation: ...


@dataclass(frozen=True, kw_only=True)
class Imported(Comparison):
    """The network as written, and how it compares with the source model."""

    network: Network
    folder: Path
    quantised: bool
    """Whether the source was, so that the two should agree bit for bit."""
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    inputs: Mapping[str, str]
    outputs: Mapping[str, str]
    """These two give the network's name for each of the source's tensors."""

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
    calibrate: Data = (),
    from_: str | Sequence[str] = (),
    to: str | Sequence[str] = (),
    weight_bits: Bits = 8,
    activation_bits: Bits = 8,
    per_channel: bool = False,
    multiplier_bits: int | None = None,
    scale: Numbers | None = None,
    mean: Numbers | None = None,
    std: Numbers | None = None,
    keep_batchnorm: bool = False,
    keep_softmax: bool = False,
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
    options = Options(
        calibrate=data_files(calibrate),
        starts=[from_] if isinstance(from_, str) else from_,
        ends=[to] if isinstance(to, str) else to,
        weight_bits=Widths.read("--weight-bits", weight_bits),
        activation_bits=Widths.read("--activation-bits", activation_bits),
        per_channel=per_channel,
        multiplier_bits=multiplier_bits,
        scale=scale,
        mean=mean,
        std=std,
        keep_batchnorm=keep_batchnorm,
        keep_softmax=keep_softmax,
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
        translation = _translate(path, options)
        network = translation.network(path.stem if name is None else name, Path(scratch))
        found = _compare(translation, network, options)
        header = f"Imported from {path.name}, whose SHA-256 is {folder.sha256(path)}."
        files = save(network, header)
    folder.write_files(out, files, "import", force)
    ports = {tensor: translation.names[draft] for tensor, draft in translation.ports.items()}
    return Imported(
        **vars(found),
        network=load(out / NETWORK_FILE),
        folder=out,
        quantised=translation.quantised,
        notes=tuple(translation.notes),
        warnings=tuple(_warnings(found.layers)),
        inputs={tensor: name for tensor, name in ports.items() if name in network.inputs},
        outputs={tensor: name for tensor, name in ports.items() if name not in network.inputs},
    )


def _translate(path: Path, options: Options) -> Translation:
    limits.require("its size", path.stat().st_size, MODEL_BYTES, "is it a model?")
    try:
        translation = _read(path, options).translation()
    except Refusal as refusal:
        raise InputError("\n".join([str(refusal), *_remedies(path, options, refusal)])) from None
    if translation.quantised:
        options.refuse_float_options(translation.takes_pixels)
        if options.fit:
            for draft in translation.inputs:
                draft.table["fit"] = options.fit
    return translation


def _read(path: Path, options: Options) -> _Reader:
    """A model's content tells its format, not its name. Each format's packages load slowly."""
    with path.open("rb") as stream:
        is_tflite = stream.read(8)[4:] == b"TFL3"
    if not is_tflite:
        from refmodel.importers import onnx

        return onnx.read(path, options)
    if find_spec("ai_edge_litert") is None:
        raise InputError(
            'reading TFLite needs the tflite extra; in refmodel\'s folder: pip install ".[tflite]"'
        )
    from refmodel.importers import tflite

    return tflite.read(path, options)


def _remedies(path: Path, options: Options, refusal: Refusal) -> list[str]:
    """The cuts that have been seen to work."""
    lines = []
    if ends := _working_cut(path, options, refusal, "ends"):
        lines.append(f"The part before them imports with: {as_options('--to', ends)}")
    if starts := _working_cut(path, options, refusal, "starts"):
        lines.append(f"The part after them imports with: {as_options('--from', starts)}")
    return lines or ["Replace them in the model, or choose a part of it with --from and --to."]


def _working_cut(path: Path, options: Options, refusal: Refusal, side: str) -> Sequence[str]:
    for _ in range(_MOST_CUTS):
        tensors = getattr(refusal, side)
        if not tensors:
            break
        try:
            _read(path, replace(options, **{side: tensors}))
        except Refusal as again:
            refusal = again
        except InputError:
            break
        else:
            return list(tensors)
    return ()


def _compare(translation: Translation, network: Network, options: Options) -> Comparison:
    shapes = {name: fields.shape for name, fields in network.inputs.items()}
    fixed = network.inputs if translation.quantised else None
    data = samples.from_files(options, shapes, network.batch_cases, fixed)
    if not translation.quantised:
        return comparison.measure_noise(translation, network, data)
    given = (
        {name: raw.stored(network.inputs[name]) for name, raw in raws.items()} for raws in data
    )
    inputs = chain(samples.generated(network, options.cases), given)
    return comparison.count_differences(translation, network, inputs)


def _warnings(layers: Sequence[LayerReport]) -> Iterator[str]:
    last = layers[-1]
    if lost := [layer.name for layer in layers if layer.signal_lost]:
        others = f" ({len(lost)} layers in all)" if len(lost) > 1 else ""
        yield (
            f"the signal is lost in {lost[0]}{others}: rounding hides how it changes with the "
            f"input; try --per-channel, or more --activation-bits and --weight-bits up to there"
        )
    elif last.snr_db is not None and last.snr_db < _POOR_SNR_DB:
        yield f"{last.name} has an SNR of only {last.snr_db:.1f} dB; try more bits"

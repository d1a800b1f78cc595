"""The fitted network file. It holds its tensors itself, so that it works in any folder."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from refmodel import memory, sealed
from refmodel.compare import Comparison
from refmodel.compare.dumps import Stream
from refmodel.diagnosis.mismatch import KNOWN
from refmodel.fitting import layouts
from refmodel.fitting.dumps import NoFit
from refmodel.fitting.geometry import read_as
from refmodel.layers.loaded import tensor_name, tensor_tables
from refmodel.memory import Storage
from refmodel.network import Network, file, load
from refmodel.network.graph import Document
from refmodel.order import WEIGHT_AXES, Order
from refmodel.vectorset import VectorSet


def text(network: Network, weight_orders: dict[str, Order]) -> str:
    """Weights are listed in the order of the design's memory."""
    sources: dict[str, Document] = {}
    for layer in network.layers:
        for key in (tensor_name(place) for place, _ in tensor_tables(layer.fields)):
            name, values = f"{layer.name}.{key}", layer.tensors[key].values
            order = weight_orders.get(name)
            if order and order != Order.plain(WEIGHT_AXES, values.shape):
                listed = layouts.slots(values[None], order)[0].tolist()
                sources[name] = {"layout": layouts.name(order), "raw": listed}
            else:
                sources[name] = {"raw": values.ravel().tolist()}
    return file.text(network, sources)


def write_checked(
    content: str,
    out: Path,
    force: bool,
    vectors: VectorSet,
    input: Storage | None,
    dumps: list[tuple[Comparison, Storage]],
) -> int:
    """Writes the file only if, loaded afresh, it gives every value. Returns how many those are."""
    with TemporaryDirectory() as folder:
        trial = Path(folder, file.NETWORK_FILE)
        trial.write_bytes(content.encode())
        network = load(trial)
    names, cases = [*vectors.network.inputs, *vectors.network.varying], dumps[0][0].cases
    streams = [
        Stream(memory.read_slots(each.dump, storage, each.selection), storage.type.dtype)
        for each, storage in dumps
    ]
    compared = 0
    for batch in vectors.batches(names, network.batch_cases, cases):
        maps = network.forward(
            read_as(batch, vectors.storage("input"), input), [each.layer for each, _ in dumps]
        )
        for (each, storage), stream in zip(dumps, streams, strict=True):
            outputs, elements = maps[each.layer], storage.order.elements
            first = stream.taken // (storage.depth * storage.lanes)
            slots, state = stream.take(len(outputs) * storage.depth * storage.lanes)
            used = np.flatnonzero(elements >= 0)
            expected = outputs.reshape(len(outputs), -1)[:, elements[used]]
            wrong = slots.reshape(len(outputs), -1)[:, used] != expected
            if state is not None:
                wrong |= state.reshape(len(outputs), -1)[:, used] != KNOWN
            if wrong.any():
                case = each.first_case + first + int(wrong.any(axis=1).argmax())
                raise NoFit(
                    f"What fits the first cases of {each.layer} does not reproduce case {case:,}."
                )
            compared += outputs.size
    if any(stream.finish()[0] != stream.taken for stream in streams):
        raise NoFit("The dump is not as long as the fitted network's output.")
    sealed.FITTED.write(out, content.encode(), force)
    return compared

"""What a testbench drives and checks."""

from dataclasses import dataclass
from functools import cached_property
from math import prod

from refmodel.errors import InputError
from refmodel.network import Network
from refmodel.testbench.files import MOST_COUNTED, HexFile
from refmodel.testbench.ports import Interface, Packet, Port, input_ports, numbered
from refmodel.vectorset import VectorSet
from refmodel.vectorset.opened import tensor_name

_LEAST_TIMEOUT = 10_000
_PER_TENSOR = ("multiplier", "shift", "weight_zero_point")  # one value may serve every channel


@dataclass(frozen=True)
class Bench:
    """A set, or the layers of it that `layer` names, behind an interface."""

    vectors: VectorSet
    layer: str | None
    interface: Interface

    @cached_property
    def network(self) -> Network:
        return self.vectors.network.part(self.layer)

    @cached_property
    def inputs(self) -> dict[str, HexFile]:
        """By the names that `network` has for them: `input`, `input2`, ..."""
        whole = self.vectors.network
        maps = whole.inputs if self.layer is None else whole.feeds(self.layer).values()
        return {
            name: HexFile.of(self.vectors, tensor_name(whole, source))
            for name, source in zip(self.network.inputs, maps, strict=True)
        }

    @cached_property
    def outputs(self) -> dict[str, HexFile]:
        """By layer: the last one, and then each other that no layer reads."""
        *earlier, last = self.network.outputs
        names = [last, *earlier]
        return {name: HexFile.of(self.vectors, tensor_name(self.network, name)) for name in names}

    @cached_property
    def parameters(self) -> dict[str, dict[str, HexFile]]:
        """What each layer loads: `weights`, `bias`, ..."""
        return {
            layer.name: {
                key: HexFile.of(self.vectors, f"{layer.name}.{key}") for key in layer.tensors
            }
            for layer in self.network.layers
        }

    @cached_property
    def sources(self) -> list[Port]:
        maps = {name: Packet(file) for name, file in self.inputs.items()}
        parameters = {
            file.tensor: Packet(file, self._repeats(layer, key))
            for layer, files in self.parameters.items()
            for key, file in files.items()
        }
        ports = input_ports(self.interface, maps, parameters)
        for file, repeats in (packet for port in ports for packet in port.packets):
            if repeats > 1 and file.storage.order.slots * file.storage.lanes > 1:
                raise InputError(
                    f"--per-channel repeats a word of one value, and {file.tensor} has "
                    f"{file.storage.lanes} lanes in the layout {file.storage.order}; "
                    "generate it with one lane, or list a value for each channel"
                )
        return ports

    @cached_property
    def sinks(self) -> list[Port]:
        return [
            Port(numbered("out", position), (Packet(file),), self.interface)
            for position, file in enumerate(self.outputs.values())
        ]

    @property
    def ports(self) -> list[Port]:
        return [*self.sources, *self.sinks]

    @property
    def stallable(self) -> list[Port]:
        return [port for port in self.ports if port.is_input or port.has_ready]

    @property
    def maps(self) -> dict[str, HexFile]:
        """By the prefix of their constants in the package: `in`, `in2`, ..., `out`, `out2`, ..."""
        inputs = {name.replace("input", "in"): file for name, file in self.inputs.items()}
        return inputs | {port.name: port.file for port in self.sinks}

    @property
    def dumps(self) -> dict[str, str]:
        """The default file name of each output's dump, by its option: `dump`, `dump2`, ..."""
        return {numbered("dump", n): f"{name}.dump.hex" for n, name in enumerate(self.outputs)}

    @cached_property
    def carried(self) -> list[HexFile]:
        """The files whose words cross a port."""
        return [packet.file for port in self.ports for packet in port.packets]

    @cached_property
    def loaded(self) -> list[HexFile]:
        """The parameters that no port carries, which the design loads by itself."""
        carried = {file.tensor for file in self.carried}
        files = (file for layer in self.parameters.values() for file in layer.values())
        return [file for file in files if file.tensor not in carried]

    @property
    def files(self) -> list[HexFile]:
        return [*self.carried, *self.loaded]

    @property
    def is_hex(self) -> bool:
        """Whether a simulator can read the set's own files."""
        return all(file.is_hex for file in self.files)

    @property
    def can_repeat(self) -> bool:
        """Whether a right design is sure to take the set again once it has taken it all."""
        return self.vectors.cases > 1 and all(file.cases == 1 for file in self.loaded)

    @property
    def widest(self) -> int:
        return max(*(file.storage.width for file in self.files), *(p.bits for p in self.ports))

    def compare_options(self, layer: str) -> str:
        """What `refmodel compare SET DUMP` must be told, with a space in front."""
        is_only = len(self.outputs) == 1 and layer == self.vectors.manifest.layers[-1]
        options = "" if is_only else f" --layer {layer}"
        return options if self.outputs[layer].is_hex else f"{options} --format hex"

    @property
    def values(self) -> int:
        """How many a whole run compares."""
        return self.vectors.cases * sum(self.network.specs[name].size for name in self.outputs)

    @property
    def timeout(self) -> int:
        """Clocks without a beat: twice what a case takes at one operation a clock."""
        work = sum(
            prod(layer.nest.shape) if layer.nest else layer.output.size
            for layer in self.network.layers
        )
        moved = sum(file.storage.order.slots for file in self.files)
        return min(2 * (work + moved) + _LEAST_TIMEOUT, MOST_COUNTED)

    def _repeats(self, layer: str, key: str) -> int:
        is_single = self.parameters[layer][key].storage.order.shape == (1,)
        if self.interface.per_channel and key in _PER_TENSOR and is_single:
            return self.network.specs[layer].shape[0]
        return 1

"""A network as C functions: one for each layer, and those that move arrays in and out."""

from collections.abc import Callable
from itertools import accumulate
from typing import Any, NamedTuple

from refmodel.datapath import Datapath
from refmodel.datapath.stage import loosener
from refmodel.errors import located
from refmodel.export.c import nodes
from refmodel.export.c.program import WIDE, Memory, Names, Program
from refmodel.export.c.stages import Site, outside
from refmodel.export.c.values import Value
from refmodel.fixed import NumberType, Range
from refmodel.layers.base import Layer
from refmodel.network import Network

_INT64 = NumberType(True, 64).range


class Port(NamedTuple):
    """An array that crosses the model's interface."""

    name: str
    """As in a vector set: `input`, `conv1.weights`, or a layer's for its output."""
    word: str
    """The same as the end of an identifier."""
    type: NumberType
    shape: tuple[int, ...]
    size: int
    memory: Memory
    is_per_case: bool


class Step(NamedTuple):
    """One layer."""

    output: Port
    inputs: list[Port]

    @property
    def starts(self) -> list[int]:
        """Of its inputs, if they lie one after another."""
        return list(accumulate((port.size for port in self.inputs[:-1]), initial=0))


class Source:
    def __init__(self, network: Network, prefix: str, loads_weights: bool) -> None:
        self.program, self._network, self._words = Program(prefix), network, Names()
        self._ports: dict[str, Port] = {}
        for name, spec in network.specs.items():
            self._add_port(name, spec.type, spec.shape, spec.size, spec.type.range, True)
        self._datapaths: dict[str, Datapath] = {}
        self._wiring: dict[str, dict[str, Port]] = {}
        for layer in network.layers:
            self._wire(layer, loads_weights)
        layers = {layer.name for layer in network.layers}
        self.inputs = [port for name, port in self._ports.items() if name not in layers]
        self.steps = [
            Step(self._ports[name], list({port.name: port for port in wiring.values()}.values()))
            for name, wiring in self._wiring.items()
        ]

    def _add_port(
        self,
        name: str,
        type: NumberType,
        shape: tuple[int, ...],
        size: int,
        held: Range,
        is_per_case: bool,
    ) -> None:
        word = self._words(name)
        memory = self.program.member(f"map_{word}", held, size)
        self._ports[name] = Port(name, word, type, shape, size, memory, is_per_case)

    def _wire(self, layer: Layer[Any], loads_weights: bool) -> None:
        datapath = loosener()(layer.datapath) if loads_weights else layer.datapath
        given = {name for node in datapath for name in node.varying}
        wiring = dict(layer.wiring)
        for key, tensor in layer.tensors.items():
            if key in given or key in layer.per_case:
                name = wiring[key] = f"{layer.name}.{key}"
                is_per_case, values = key in layer.per_case, tensor.values
                held = self._network.held_by(name) if is_per_case else tensor.type.range
                self._add_port(name, tensor.type, values.shape, values.size, held, is_per_case)
        self._datapaths[layer.name] = datapath
        order = [key for key in wiring if key not in layer.tensors]
        order += [key for key in layer.tensors if key in wiring]
        self._wiring[layer.name] = {key: self._ports[wiring[key]] for key in order}

    def write(self, progress: Callable[[int, int], None] | None = None) -> None:
        for done, layer in enumerate(self._network.layers, 1):
            with located(layer.name):
                self._compute(layer)
            if progress:
                progress(done, len(self.steps))
        read = {port.name for step in self.steps for port in step.inputs}
        for port in self._ports.values():
            if port.name in read or port in self.inputs:
                self._load(port)
        for step in self.steps:
            self._save(step.output)

    def _head(self, verb: str, port: Port, *more: str) -> str:
        prefix = self.program.prefix
        return f"{prefix}_{verb}_{port.word}({', '.join((f'{prefix}_work *work', *more))})"

    def _compute(self, layer: Layer[Any]) -> None:
        program, port, datapath = self.program, self._ports[layer.name], self._datapaths[layer.name]
        program.scope = port.word
        arguments = {key: each.memory for key, each in self._wiring[layer.name].items()}
        sources = ", ".join(map(str, layer.sources))
        remark = f"{layer.name}: {layer.fields.op}, from {sources} to {layer.output}"
        with program.function(f"static int {self._head('compute', port)}", remark):
            for node in datapath:
                output, spec = port.memory, node.output
                if len(datapath) > 1:
                    program.comment(f"{node.name or 'The output'}: {spec}")
                if node is not datapath[-1]:
                    name = f"inner_{self._words(f'{layer.name}.{node.name}')}"
                    output = program.member(name, spec.type.range, spec.size)
                nodes.emit(node, Site(program, dict(arguments)), output)
                arguments[node.name] = output
            program.line(f"return {program.status('OK')};")

    def _load(self, port: Port) -> None:
        """The types of all that follows rest on this check."""
        program, held = self.program, port.memory.range
        head = self._head("load", port, "const int64_t *from")
        with program.function(f"static int {head}"):
            with program.loop("n", port.size) as n:
                x = Value(program, f"from[{n}]", _INT64, 64)
                if held.high > _INT64.high:  # a u64 travels as its bits
                    x = x.low_bits(64).named("bits")
                if test := outside(x, held):
                    program.line(f"if ({test}) return {program.status('BAD_INPUT')};")
                x.store(port.memory, n)
            program.line(f"return {program.status('OK')};")

    def _save(self, port: Port) -> None:
        program = self.program
        head = self._head("save", port, "int64_t *to")
        with program.function(f"static void {head}"), program.loop("n", port.size) as n:
            x = Value.at(program, port.memory, n)
            program.line(f"to[{n}] = {x.code_in(64) if x.width == WIDE else x.code};")

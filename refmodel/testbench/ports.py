"""The design's ports, and the packets that cross each of them in a case."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from refmodel import limits
from refmodel.errors import InputError, unknown_name
from refmodel.testbench.files import HexFile

BACKPRESSURE = ("both", "input", "none")


@dataclass(frozen=True)
class Interface:
    """The options that shape the design's ports. `write_testbench` describes them."""

    streams: tuple[str, ...]
    stream_bits: int | None
    per_channel: bool
    axis: bool
    last: bool
    keep: bool
    backpressure: str
    reset_between: bool

    def __post_init__(self) -> None:
        if self.backpressure not in BACKPRESSURE:
            raise unknown_name("back-pressure", self.backpressure, BACKPRESSURE)
        if self.stream_bits is not None:
            limits.require("--stream-bits", self.stream_bits, limits.WORD_BITS, "give fewer")

    @property
    def clock(self) -> str:
        return "aclk" if self.axis else "clk"

    @property
    def reset(self) -> str:
        return "aresetn" if self.axis else "rst"


class Packet(NamedTuple):
    """A case's words of one file, or its only word `repeats` times."""

    file: HexFile
    repeats: int = 1

    @property
    def beats(self) -> int:
        return self.file.storage.depth * self.repeats

    @property
    def extends_sign(self) -> bool:
        """On a port that is wider than its words."""
        return self.file.storage.lanes == 1 and self.file.storage.type.signed


class Signal(NamedTuple):
    role: str  # valid, ready, data, keep or last
    name: str  # of the design's port
    bits: int | None  # None for a single wire
    into_design: bool


@dataclass(frozen=True)
class Port:
    """One stream into or out of the design."""

    name: str  # in, in2, ...; param, param2, ...; out, out2, ...
    packets: tuple[Packet, ...]
    interface: Interface

    @property
    def is_input(self) -> bool:
        return not self.name.startswith("out")

    @property
    def has_ready(self) -> bool:
        return self.interface.backpressure in (("both", "input") if self.is_input else ("both",))

    @property
    def file(self) -> HexFile:
        """The only file of an output."""
        return self.packets[0].file

    @property
    def beats(self) -> int:
        """In a case."""
        return sum(packet.beats for packet in self.packets)

    @property
    def bits(self) -> int:
        bits = max(packet.file.storage.width for packet in self.packets)
        if self.is_input and self.interface.stream_bits is not None:
            bits = self.interface.stream_bits
        return -(-bits // 8) * 8 if self.interface.axis else bits

    @property
    def keep_bits(self) -> int:
        return -(-self.bits // 8)

    @property
    def signals(self) -> list[Signal]:
        widths: dict[str, int | None] = {"valid": None}
        if self.has_ready:
            widths["ready"] = None
        widths["data"] = self.bits
        if self.interface.keep:
            widths["keep"] = self.keep_bits
        if self.interface.last:
            widths["last"] = None
        return [
            Signal(role, self.signal(role), bits, self.is_input != (role == "ready"))
            for role, bits in widths.items()
        ]

    def signal(self, role: str) -> str:
        if not self.interface.axis:
            return f"{self.name}_{role}"
        bus = self.name.replace("in", "s_axis").replace("out", "m_axis")
        return f"{bus.replace('param', 's_axis_param')}_t{role}"


def numbered(name: str, position: int) -> str:
    return f"{name}{position + 1}" if position else name


def input_ports(
    interface: Interface, maps: Mapping[str, Packet], parameters: Mapping[str, Packet]
) -> list[Port]:
    """A port for each of `interface.streams`, and one for each map that none of them names."""
    lists = [
        [_full_name(name.strip(), maps, parameters) for name in text.split(",")]
        for text in interface.streams
    ]
    named = [name for names in lists for name in names]
    for name in named:
        if named.count(name) > 1:
            raise InputError(f"--stream names {name} twice; name it once")
    lists += [[name] for name in maps if name not in named]

    packets, ports, parameter_ports = {**maps, **parameters}, [], 0
    for names in lists:
        carried = [name for name in maps if name in names]
        if carried:
            port = carried[0].replace("input", "in")
        else:
            port = numbered("param", parameter_ports)
            parameter_ports += 1
        ports.append(Port(port, tuple(packets[name] for name in names), interface))
    for name in (*named, *maps):
        width, bits = packets[name].file.storage.width, interface.stream_bits
        if bits is not None and bits < width:
            raise InputError(
                f"--stream-bits is {bits}, but a word of {name} has {width} bits; "
                "give more, or generate that file with fewer lanes"
            )
    return ports


def _full_name(name: str, maps: Iterable[str], parameters: Iterable[str]) -> str:
    """`weights` stands for `conv1.weights` if no other layer has any."""
    names = [*maps, *parameters]
    found = [full for full in names if name.lower() in (full.lower(), full.rpartition(".")[2])]
    if not found:
        raise unknown_name("tensor in --stream", name, names)
    if len(found) > 1:
        raise InputError(f"{name} in --stream could be {' or '.join(found)}; write it in full")
    return found[0]

"""The numbers that the testbenches of all three languages share."""

from typing import NamedTuple

from refmodel.testbench.bench import Bench

BUILD = "refmodel-build"
RESULT = "refmodel.result"

_MOST_SPAN = 1 << 28  # leaves room to multiply in an HDL integer


class Setting(NamedTuple):
    """A number that is chosen when the simulation starts."""

    name: str  # of the make variable and the VHDL generic
    default: int
    meaning: str

    @property
    def plusarg(self) -> str:
        """Simulators have a `+seed` of their own."""
        return "stall_seed" if self.name == "SEED" else self.name.lower()


def settings(bench: Bench) -> list[Setting]:
    return [
        Setting("SEED", 1, "chooses the stalls"),
        Setting("STALL", 20, "percent of clocks that each port stalls; 0 also turns holds off"),
        # It outlasts an idle counter of 10 bits.
        Setting("HOLD", 1100, "clocks without a beat in a port's first hold; 0 turns holds off"),
        Setting("TIMEOUT", bench.timeout, "clocks without a beat before the run fails"),
        Setting("DRAIN", 1000, "clocks to wait for extra beats at the end"),
        Setting("PACE", 1, "fewest clocks from one beat of an input to its next"),
        Setting("GAP", 0, "if not 0, clocks from a case's last beat to the next case"),
        Setting("RESET", int(bench.interface.reset_between), "1 resets the design between cases"),
        Setting("PERIOD", 100, "of the clock, in ns"),
    ]


def constants(bench: Bench) -> list[Setting]:
    """The numbers that are fixed."""
    most_span = min(8 * sum(port.beats for port in bench.ports), _MOST_SPAN)
    return [
        Setting("SHOWN", 10, "wrong values to print"),
        Setting("RESET_CLOCKS", 4, "in each reset"),
        Setting("SETTLE", 32, "clocks without a beat before a reset, and in a short hold"),
        Setting("FIRST_SPAN", 3, "beats before the first hold"),
        Setting("MOST_SPAN", most_span, "beats between two holds, at most: eight cases"),
        Setting("FILL_WORDS", 20_000, "output words that are enough to overfill a FIFO"),
        Setting("FILL_CLOCKS", 500_000, "clocks after which no more is sent to fill one"),
    ]

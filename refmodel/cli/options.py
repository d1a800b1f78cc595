"""Options that several commands share."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from refmodel.network import Network
    from refmodel.stimulus.files import InputOptions

Command = Callable[..., None]
Decorator = Callable[[Command], Command]

PATH = click.Path(path_type=Path)
POSITIVE, NATURAL = click.IntRange(min=1), click.IntRange(min=0)
LANE_ORDER = click.Choice(["low", "high"], case_sensitive=False)

as_json: Decorator = click.option(
    "--json", "as_json", is_flag=True, help="Print the result as JSON."
)
force: Decorator = click.option("--force", is_flag=True, help="Replace files that are in the way.")
vector_set: Decorator = click.argument("vectors", metavar="SET", type=PATH)


def lower_case(ctx: click.Context, option: click.Parameter, value: str | None) -> str | None:
    return value and value.lower()


def layers(help: str) -> Decorator:
    """--layer. Given twice, it would otherwise drop the first without a word."""

    def once(ctx: click.Context, option: click.Parameter, given: tuple[str, ...]) -> str | None:
        if len(given) > 1:
            raise click.BadParameter("give it once; a run of layers is written FIRST:LAST")
        return given[0] if given else None

    return click.option("--layer", metavar="LAYER", multiple=True, callback=once, help=help)


def together(*decorators: Decorator) -> Decorator:
    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def network(command: Command, writes_a_set: bool = False) -> Command:
    """Turns --net, --set and --seed into the argument `network`."""

    @click.option(
        "--net",
        default="lenet5",
        show_default=True,
        metavar="NAME|FILE",
        help="A network file, or one of lenet5, lenet5-tanh, conv-tanh-pool and prewitt.",
    )
    @click.option(
        "--set",
        "settings",
        multiple=True,
        metavar="LAYER.KEY=VALUE",
        help="Change the network. LAYER may be *, for every layer that has the key.",
    )
    @click.option("--seed", type=NATURAL, default=0, help="For stimulus and random weights.")
    @wraps(command)
    def load_first(net: str, settings: tuple[str, ...], seed: int, **others: Any) -> None:
        from refmodel.layers.outline import first_in_outline, has_stand_ins
        from refmodel.network import load

        def loaded() -> "Network":
            network = load(net, settings, seed, others.get("layer"))
            if writes_a_set and has_stand_ins():
                from refmodel.vectorset.generate import require_small_enough

                require_small_enough(network, others)
            return network

        command(network=first_in_outline(loaded), **others)

    return load_first


def network_for_a_set(command: Command) -> Command:
    """Likewise, and a set that is too large is refused before the weights are drawn."""
    return network(command, writes_a_set=True)


packing = together(
    click.option(
        "--format",
        default="hex",
        callback=lower_case,
        help="hex (default), bin, dec, real, coe, mif, ihex, raw, npy or c.",
    ),
    click.option(
        "--layout",
        multiple=True,
        metavar="[FILE=]ORDER",
        help="Of maps: chw (default), hwc, loop, ... FILE is such as input, conv1.weights or bias.",
    ),
    click.option(
        "--weight-layout", default="oihw", metavar="ORDER", help="oihw (default), ohwi, ..."
    ),
    click.option("--lanes", multiple=True, metavar="[FILE=]N", help="Elements in a memory word."),
    click.option(
        "--weight-lanes", type=POSITIVE, help="The same for weights and biases, if it differs."
    ),
    click.option(
        "--lane-order",
        multiple=True,
        metavar="[FILE=]low|high",
        help="Where the first element goes. Default: low.",
    ),
    click.option(
        "--fill",
        type=click.Choice(["zero", "noise"], case_sensitive=False),
        default="zero",
        help="For the spare lanes and empty slots of what the design reads. Default: zero.",
    ),
)
"""The options that shape a set's files."""


csv_columns = together(
    click.option(
        "--column", help="A CSV column's name, a text column's number, or an array's name."
    ),
    click.option(
        "--valid", help="What is 1 where the data counts: a CSV column, or a waveform's signals."
    ),
    click.option(
        "--radix", callback=lower_case, help="CSV without a Radix row: hex, bin, dec, real."
    ),
)


def _numbers(ctx: click.Context, option: click.Parameter, text: str | None) -> tuple[float, ...]:
    try:
        return tuple(map(float, text.strip("[]() ").split(","))) if text else ()
    except ValueError:
        raise click.BadParameter("write a number, or one for each channel: 0.5,0.4,0.3") from None


input_meaning = together(
    click.option("--input-axes", metavar="AXES", help="Of an array: hwn, or n,h=28,w=28 if flat."),
    click.option(
        "--input-values",
        callback=lower_case,
        help="What the numbers are: pixels, stored, masked, real or normalised.",
    ),
    click.option("--input-mean", callback=_numbers, help="Normalised is (pixel/255 - mean) / std."),
    click.option("--input-std", callback=_numbers, help="Each may have a value for each channel."),
)


def input_files(required: bool) -> Decorator:
    """--input, and how to read it. `take_input_options` gathers the latter."""
    return together(
        click.option(
            "--input",
            type=PATH,
            multiple=True,
            required=required,
            help="IDX (also .gz), .npy, a picture, a folder of pictures, or a memory file.",
        ),
        click.option("--input-format", callback=lower_case, help="Where the name does not tell."),
        click.option("--input-layout", metavar="ORDER", help="Of a memory file, if not --layout."),
        click.option("--input-lanes", type=POSITIVE, help="Of a memory file, if not --lanes."),
        click.option("--input-lane-order", type=LANE_ORDER, help="Likewise."),
        click.option("--input-skip", type=NATURAL, default=0, help="Words before the first case."),
        click.option("--input-count", type=POSITIVE, help="Words to read, if more follow."),
        click.option(
            "--input-enters",
            type=click.Choice(["network", "layer"]),
            help="Whose input the file is, where its size does not tell.",
        ),
        input_meaning,
        csv_columns,
    )


def take_input_options(given: dict[str, Any]) -> "InputOptions":
    """Removes the options of `input_files`, other than `input` itself, from `given`."""
    from refmodel.memory import Selection
    from refmodel.stimulus.files import InputOptions

    names = ("format", "enters", "layout", "lanes", "lane_order", "axes", "values", "mean", "std")
    selection = Selection(
        *map(given.pop, ("input_skip", "input_count", "column", "valid", "radix"))
    )
    return InputOptions(**{name: given.pop(f"input_{name}") for name in names}, selection=selection)


dump_reading = together(
    layers("The layer that the dump is of. Default: the set's last."),
    click.option(
        "--format",
        callback=lower_case,
        help="hex, bin, dec, real, coe, mif, ihex, raw, npy, mem or csv. Default: the set's.",
    ),
    click.option("--layout", metavar="ORDER", help="Default: the set's."),
    click.option("--lanes", type=POSITIVE, help="Default: the set's."),
    click.option("--lane-order", type=LANE_ORDER, help="Default: the set's."),
    click.option("--skip", type=NATURAL, default=0, help="Words to pass over at the start."),
    click.option("--count", type=NATURAL, help="Words to read, if more follow."),
    click.option("--cases", type=POSITIVE, help="If only the set's first cases were simulated."),
    csv_columns,
    click.option("--signal", metavar="BUS", help="Of a VCD, FST or GHW file: data or data[15:8]."),
    click.option("--clock", metavar="SIGNAL", help="The bus is sampled just before its edges."),
    click.option("--edge", callback=lower_case, help="rising (default) or falling."),
    click.option("--time", metavar="FROM:TO", help="Only these edges: 5000: or 100ns:2us."),
)

waveform_checks = together(
    click.option("--accumulator", metavar="BUS", help="Check this register at each step."),
    click.option("--enable", metavar="SIGNAL,...", help="What is 1 at the accumulator's steps."),
    click.option(
        "--gtkw", type=PATH, metavar="FILE", help="Write a GTKWave save file that marks the errors."
    ),
)

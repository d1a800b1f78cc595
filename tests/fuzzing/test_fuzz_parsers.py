"""`--vary`, `[vary]` and `--where` on text that nobody chose."""

from fractions import Fraction
from itertools import islice

import pytest
from damage import JUNK, edited, or_a_short_message
from fuzz_helpers import NETWORK, network
from hypothesis import given
from hypothesis import strategies as st

from refmodel.fuzzing import draws
from refmodel.fuzzing.edges import Edges
from refmodel.fuzzing.request import layers_of
from refmodel.fuzzing.space import Space
from refmodel.fuzzing.where import Condition
from refmodel.network import Network

VARIED = [
    "input.shape=[1..4,2..9:3,input.height]",
    "conv1.kernel=1|3|[1,2|3]|2x1",
    "conv1.padding=0..2|same",
    "*.output.rounding=floor|half_up",
    "conv1.stages.1.shift=-2..2",
    'conv1.loop_order="depth,height,width,channel"|"channel,depth,height,width"',
    "conv1.accumulator={bits=9}|none",
]
CONDITIONS = [
    "input.channels * input.width / 2 <= 40.5",
    "not conv1.filters % 2 == 0 or 1 < -conv1.kernel // 3 < 4",
    "conv1.padding == 'same' and conv1.output.type != \"s8\"",
]
PIECES = [*"[]{}()|,.:=-+*/%'\"\\ \n\0019xej²٣", "..", "9" * 20, "1e999", "None", "-" * 210, "b''"]


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return network(tmp_path_factory.mktemp("base"))


def first_layers(base, vary, where=()):
    """As `fuzz` finds them. Each must be one that can be built."""
    with pytest.MonkeyPatch.context() as patch, or_a_short_message():
        patch.setattr(draws, "_SMALL_SPACE", 4)
        patch.setattr(draws, "_TRIES_FOR_A_VALUE", 1)
        layers = layers_of(base, vary, where, None, False)
        points = draws.Draws(layers, Edges(layers.space, base, {}), 0)
        points.never_legal()
        for point in islice(points, 3):
            assert layers.build(point, 1)[0].layers


@given(edited(VARIED, PIECES))
def test_damaged_values_give_layers_or_a_message(base, text):
    first_layers(base, text)


@given(st.sampled_from(["conv1.filters", "input.shape", "conv1", "where", "conv1.bias"]), JUNK)
def test_anything_in_the_table_gives_layers_or_a_message(base, key, junk):
    table = {"conv1.stride": "1..2", key: junk}
    first_layers(Network.build(base.document | {"vary": table}, base.origin), ())


@given(edited(CONDITIONS, PIECES))
def test_a_damaged_condition_gives_layers_or_a_message(base, text):
    first_layers(base, "conv1.padding=0|same", text)


SPANS = st.tuples(st.integers(-99, 99), st.integers(0, 40), st.integers(1, 9))


@given(st.lists(SPANS, min_size=1, max_size=4), st.sampled_from(["", " "]))
def test_ranges_and_choices_are_the_numbers_that_they_name(spans, gap):
    texts = [f"{low}{gap}..{gap}{low + more}{gap}:{gap}{step}" for low, more, step in spans]
    [variable] = Space.read({"a.b": f"{gap}|{gap}".join(texts)}).variables
    named = {n for low, more, step in spans for n in range(low, low + more + 1, step)}
    assert list(map(variable.value, range(variable.count))) == sorted(named)


VALUES = {"conv-1.filters": 7, "in.units": -3, "a.stages.1.shift": 2, "a.b[0]": 0, "a.b": 12}
LEAVES = [*VALUES.items(), ("0.1", Fraction(1, 10)), ("3", 3), ("1_024", 1024)]
OPERATORS = {
    "+": Fraction.__add__,
    "-": Fraction.__sub__,
    "*": Fraction.__mul__,
    "/": Fraction.__truediv__,
    "//": Fraction.__floordiv__,
    "%": Fraction.__mod__,
}


def joined(left, sign, right):
    value = None
    if None not in (left[1], right[1]) and (right[1] or sign in "+-*"):
        value = OPERATORS[sign](Fraction(left[1]), Fraction(right[1]))
    return f"({left[0]}{sign}{right[0]})", value


@given(
    st.recursive(
        st.sampled_from(LEAVES),
        lambda inner: st.builds(joined, inner, st.sampled_from(list(OPERATORS)), inner),
        max_leaves=6,
    )
)
def test_a_condition_is_exact_whatever_the_layers_are_called(sum):
    text, value = sum
    exact = Fraction(value or 0)
    for sign, is_true in (("==", value is not None), ("<", False), (">", False)):
        condition = f"{text} {sign} {exact.numerator}/{exact.denominator}"
        assert Condition(condition, list(VALUES)).holds(VALUES) == is_true


def test_a_limit_on_a_layer_with_a_dash_in_its_name(tmp_path):
    base = network(tmp_path, NETWORK.replace("conv1", "conv-1"))
    layers = layers_of(base, "conv-1.filters=1..9", "conv-1.filters-1 < 3", None, False)
    legal = filter(layers.is_legal, layers.space.points())
    assert [layers.space.values(point)["conv-1.filters"] for point in legal] == [1, 2, 3]

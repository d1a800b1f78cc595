"""Strategies that spoil a good file a little, and what a refusal must look like."""

from contextlib import contextmanager
from copy import deepcopy

from hypothesis import strategies as st

from refmodel import InputError

JUNK = st.recursive(
    st.integers(-3, 9)
    | st.integers()
    | st.floats()
    | st.booleans()
    | st.text(max_size=6)
    | st.sampled_from(
        ["s8", "u64", "s1024f-1024", "same", "i", "j%9999999999", "max", "input", "."]
    ),
    lambda inner: (
        st.lists(inner, max_size=4)
        | st.dictionaries(st.sampled_from(["type", "bits", "raw"]), inner, max_size=2)
    ),
    max_leaves=6,
)
"""Anything that TOML or JSON can hold."""


@st.composite
def edited(draw, texts, pieces):
    """One of `texts`, with a few characters removed, or replaced by some of `pieces`."""
    text = draw(st.sampled_from(texts))
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(0, len(text)))
        rest = text[at + draw(st.integers(0, 4)) :]
        text = text[:at] + draw(st.sampled_from([text[:0], *pieces])) + rest
    return text


def _places(value):
    keys = value if isinstance(value, dict) else range(len(value))
    for key in keys:
        yield value, key
        if isinstance(value[key], dict | list):
            yield from _places(value[key])


@st.composite
def with_one_change(draw, document):
    """A copy in which one value is missing, is junk, is one off, or is that of another place."""
    document = deepcopy(document)
    places = list(_places(document))
    table, key = places[draw(st.integers(0, len(places) - 1))]
    old, how = table[key], draw(st.sampled_from(["missing", "junk", "near", "near"]))
    if how == "missing":
        del table[key]
    elif how == "junk":
        table[key] = draw(JUNK)
    elif type(old) is int:
        table[key] = old + draw(st.sampled_from([-1, 1]))
    else:
        alike = [other[at] for other, at in places if type(other[at]) is type(old)]
        table[key] = deepcopy(alike[draw(st.integers(0, len(alike) - 1))])
    return document


@contextmanager
def or_a_short_message():
    try:
        yield
    except InputError as error:
        assert 0 < len(str(error)) < 2000

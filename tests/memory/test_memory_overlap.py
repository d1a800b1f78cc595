"""Layouts that repeat elements."""

import json
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import refmodel
from refmodel import InputError
from refmodel.order import MAP_AXES, Order

TILES = "height/4,channel,height%6,width"
NET = """[input]
shape = [2, 11, 3]
type = "s8"
[[layer]]
name = "r"
op = "requantize"
output = { type = "s8" }
"""


def tiled(cases):
    """Rows 0 to 5, 4 to 9 and 8 to 13, of which the last three are empty."""
    padded = np.pad(cases, ((0, 0), (0, 0), (0, 3), (0, 0)))
    return np.stack([padded[:, :, top : top + 6] for top in (0, 4, 8)], axis=1)


def write(name, values):
    Path(name).write_text("".join(f"{n}\n" for n in np.ravel(values)))


@pytest.fixture
def golden(cli):
    Path("n.toml").write_text(NET)
    options = "--cases 3 --stimulus random --format dec"
    cli(f"gen-vectors --net n.toml {options} --layout {TILES} --out set")
    return refmodel.VectorSet("set").read("r")


@given(st.integers(1, 20), st.integers(1, 5), st.integers(0, 6), st.integers(0, 3), st.booleans())
def test_tiles(size, step, overlap, spare, tiles_last):
    span, tops = step + overlap, [0]
    while tops[-1] + span < size:
        tops.append(tops[-1] + step)
    tops += [tops[-1] + step * (n + 1) for n in range(spare)]
    terms = [f"width/{step}" + (f"%{len(tops)}" if spare else ""), f"width%{span}"]
    loops = [tops, range(span)]
    if tiles_last:
        terms, loops = terms[::-1], loops[::-1]
    order = Order.layout(",".join(terms), MAP_AXES, (1, 1, size), may_repeat=True)
    expected = [a + b if a + b < size else -1 for a, b in product(*loops)]
    assert order.elements.tolist() == expected
    assert [expected[slot] for slot in order.positions.ravel()] == list(range(size))
    assert len(order.copies[0]) == sum(n >= 0 for n in expected) - size
    assert Order.layout(str(order), MAP_AXES, order.shape, may_repeat=True) == order


def test_files_are_written_with_the_repeats(cli, golden):
    assert np.loadtxt("set/r.output.dec").tolist() == tiled(golden).ravel().tolist()
    cli("verify set")
    cli(f"gen-vectors --net n.toml --layout {TILES} --lanes 5 --fill noise --cases 2 --out noisy")
    cli("verify noisy")


def test_every_copy_in_a_dump_is_compared(cli, golden):
    write("dump.txt", tiled(golden))
    cli("compare set dump.txt")
    for tile, row in ((0, 4), (1, 0), (1, 5), (2, 1)):
        for word in (tiled(golden)[1, tile, 1, row, 2] ^ 1, "x"):
            dump = tiled(golden).astype(object)
            dump[1, tile, 1, row, 2] = word
            write("dump.txt", dump)
            found = json.loads(cli("compare set dump.txt --json", status=1).stdout)
            (first,) = found["first"]
            assert (first["case"], first["height"]) == (1, 4 * tile + row)
            assert first["word"] == np.ravel_multi_index((1, tile, 1, row, 2), dump.shape)
            assert not found["causes"]


def test_a_fault_in_every_copy_is_diagnosed(cli, golden):
    write("dump.txt", tiled(golden | 4))
    assert json.loads(cli("compare set dump.txt --json", status=1).stdout)["causes"]


def test_the_copies_in_an_input_must_agree(cli, golden):
    line = f"gen-vectors --net n.toml --input x.dec --input-layout {TILES} --out again"
    x = tiled(golden)
    write("x.dec", x)
    cli(line)
    assert np.array_equal(refmodel.VectorSet("again").read("input"), golden)
    x[2, 0, 1, 5, 0] ^= 1
    write("x.dec", x)
    assert "in case 2, the layout" in cli(line, status=2).stderr


@pytest.mark.parametrize("source", ["raw = {}", 'file = "w.dec"', 'file = "w.real"'])
def test_the_copies_in_weights_must_agree(cli, source):
    def load(slots):
        write("w.dec", slots)
        write("w.real", slots)
        keys = f'type = "s8", layout = "j,j%2", {source.format(slots)}'
        conv = f'op = "conv"\nfilters = 1\nkernel = [1, 3]\nweights = {{ {keys} }}'
        text = NET.replace('op = "requantize"', conv).replace("[2,", "[1,")
        Path("n.toml").write_text(text)
        return refmodel.load("n.toml")["r"].tensors["weights"].values.ravel().tolist()

    assert load([7, 8, 8, 9]) == [7, 8, 9]
    with pytest.raises(InputError, match=r"element \[0, 0, 0, 1\] in slots 1 and 2"):
        load([7, 8, 6, 9])


def test_loops_and_flatten_still_refuse_repeats(cli):
    loops = "conv1.loop_order=depth,height/4,height%6,width,channel,i,j"
    assert "overlaps" in cli(f"show --set {loops}", status=2).stderr
    Path("n.toml").write_text(NET + f'[[layer]]\nname = "f"\nop = "flatten"\norder = "{TILES}"\n')
    assert "overlaps" in cli("show --net n.toml", status=2).stderr


def test_the_example_design_names_the_overlap_that_it_cannot_read(cli, golden):
    assert "overlapping tiles" in cli("testbench set --out tb").output

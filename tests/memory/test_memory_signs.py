"""Words that are too large as numbers and negative as bits, in weights and dumps."""

from pathlib import Path

import numpy as np
import pytest
from memory_helpers import UNFIT, elements, flat, saved

import refmodel
from refmodel import InputError
from refmodel.memory import text

NET = """[input]
shape = [1, 1, 4]
type = "s8"
[[layer]]
name = "fc"
op = "dense"
units = 1
weights = {{ {} }}
"""
WIDE = [200, -3, 5, -128]
WORDS = [f"{n % 2**32:08x}" for n in WIDE]
MIXED = {
    "w.hex": "\n".join(WORDS) + "\n",
    "short.hex": "c8\nfffffffd\n5\nffffff80\n",
    "w.dec": "200 -3 5 -128\n",
    "w.coe": f"radix=16;\ncoefdata={','.join(WORDS)};\n",
    "w.mif": f"DEPTH=4; WIDTH=32; CONTENT BEGIN 0: {' '.join(WORDS)}; END;\n",
    "w.ihex": ":0200000000C836\n:02000100FFFD01\n:020002000005F7\n:02000300FF807C\n:00000001FF\n",
}


def weights(folder, keys):
    network = refmodel.load(saved(folder, NET.format(keys), "n.toml"))
    return network["fc"].tensors["weights"].values.ravel().tolist()


@pytest.mark.parametrize("name", MIXED)
def test_weights_written_both_ways_are_refused_and_each_remedy_works(tmp_path, name):
    saved(tmp_path, MIXED[name], name)
    with pytest.raises(InputError, match=r"is too large.*add masked = true.*such as s9"):
        weights(tmp_path, f'type = "s8", file = "{name}"')
    assert weights(tmp_path, f'type = "s8", file = "{name}", masked = true') == [-56, -3, 5, -128]
    assert weights(tmp_path, f'type = "s9", file = "{name}"') == WIDE


@pytest.mark.parametrize("name", MIXED)
def test_in_a_dump_the_masked_word_is_unfit(tmp_path, name):
    storage = flat("s8", 1, name.partition(".")[2])
    assert elements(saved(tmp_path, MIXED[name]), storage) == [UNFIT, -3, 5, -128]


def test_the_two_ways_may_be_far_apart(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "CHUNK_BYTES", 32)
    between = "00000005\n" * 50
    assert elements(saved(tmp_path, f"fffffffd\n{between}000000c8\n"), flat("s8"))[-1] == UNFIT
    with pytest.raises(InputError, match=r"line 1: '000000c8'.*'fffffffd' on line 52"):
        elements(saved(tmp_path, f"000000c8\n{between}fffffffd\n"), flat("s8"))


def test_raw_words(tmp_path):
    path = saved(tmp_path, np.array([600, -3], "<i2").tobytes())
    assert elements(path, flat("s10", 1, "raw")) == [UNFIT, -3]


def test_only_the_tensors_own_words_count(tmp_path):
    saved(tmp_path, "000000c8 000000fd 00000005 00000080 fffffffd\n", "w.hex")
    assert weights(tmp_path, 'type = "s8", file = "w.hex", skip = 0') == [-56, -3, 5, -128]


def test_unsigned_decimals_are_bits_only_in_a_memory_image(tmp_path):
    saved(tmp_path, "200 3 5 128\n", "w.dec")
    with pytest.raises(InputError, match="masked = true"):
        weights(tmp_path, 'type = "s8", file = "w.dec"')
    saved(tmp_path, "radix=10; coefdata=200 3 5 128;\n", "w.coe")
    assert weights(tmp_path, 'type = "s8", file = "w.coe"') == [-56, 3, 5, -128]


def test_small_reals_are_not_rounded_away_unasked(tmp_path):
    np.save(tmp_path / "w.npy", [0.25, -0.75, 0.5, 0.0])
    with pytest.raises(InputError, match=r'such as "s8f7".*rounding = "half_up"'):
        weights(tmp_path, 'type = "s8", file = "w.npy"')
    assert weights(tmp_path, 'type = "s8f7", file = "w.npy"') == [32, -96, 64, 0]
    assert weights(tmp_path, 'type = "s8", file = "w.npy", rounding = "half_up"') == [0, -1, 1, 0]


def test_a_design_that_forgets_to_wrap_fails(cli):
    Path("n.toml").write_text(
        '[input]\nshape = [1, 1, 4]\ntype = "s9"\n[[layer]]\nname = "r"\nop = "requantize"\n'
        'output = { type = "s8", overflow = "wrap" }\n'
    )
    Path("x.dec").write_text(MIXED["w.dec"])
    cli("gen-vectors --net n.toml --input x.dec --out set")
    Path("dump.txt").write_text(MIXED["w.hex"])
    assert "000000c8 (does not fit s8)" in cli("compare set dump.txt", status=1).stdout
    Path("dump.txt").write_text(MIXED["w.hex"].replace("000000c8", "ffffffc8"))
    cli("compare set dump.txt")

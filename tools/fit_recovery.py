"""How often `refmodel fit` recovers a random datapath from a description that is wrong.

    python tools/fit_recovery.py --first 1000 --count 100

Each design differs from its description in three to six ways. Its outputs are computed here in
plain numpy, from the words of the set's files, with no arithmetic of refmodel's. A fit counts as
right if it also gives the design's outputs for new inputs.
"""

import argparse
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import tomli_w

import refmodel

MODES = ("floor", "ceil", "toward_zero", "half_up", "half_down", "half_away", "half_even")
COMMON_MODES = ("floor", "floor", "half_up", "toward_zero", "half_even")
WAYS = (
    *("scale", "scale", "rounding", "rounding", "overflow", "accumulator", "product"),
    *("bias scale", "bias place", "activation", "flip", "padding", "zero point"),
    *("input layout", "weight layout", "output layout"),
)
NEW_VALUES = 50_000
SECONDS = 10


def rounded(values, places, mode):
    """values / 2**places, by the definitions of the modes. A pair is two constants to add."""
    places = np.asarray(places)
    if (places <= 0).all():
        return values << -places
    step = 1 << places
    if isinstance(mode, tuple):
        return (values + np.where(values < 0, mode[1], mode[0])) // step
    down, rest = np.divmod(values, step)
    above, tie = 2 * rest > step, 2 * rest == step
    goes_up = {
        "floor": False,
        "ceil": rest > 0,
        "toward_zero": (rest > 0) & (values < 0),
        "half_up": above | tie,
        "half_down": above,
        "half_away": above | tie & (values > 0),
        "half_even": above | tie & (down % 2 == 1),
    }
    return down + goes_up[mode]


def limited(values, bits, mode):
    half = 1 << bits - 1
    if mode == "wrap":
        return (values + half) % (2 * half) - half
    return values.clip(-half + (mode == "saturate_symmetric"), half - 1)


def unpacked(words, order, letters, shape):
    """The tensors that a flat stream holds, if its loops are in this order."""
    sizes = [shape[letters.index(letter)] for letter in order]
    return words.reshape(-1, *sizes).transpose(0, *(1 + order.index(n) for n in letters))


@dataclass
class Design:
    """All counts of bits are from the last bit of an exact product."""

    shape: tuple
    filters: int
    kernel: int
    stride: int
    padding: tuple
    is_dense: bool
    is_signed: bool
    output_bits: int
    weights: np.ndarray
    bias: np.ndarray
    shift: object
    multiplier: object = 1
    is_twice: bool = False
    rounding: object = "half_up"
    overflow: str = "saturate"
    relu: bool = False
    ceiling: int | None = None
    accumulator: tuple | None = None
    product_cut: tuple = (0, "floor")
    product_limit: tuple | None = None
    bias_lift: int = 0
    bias_at: str = "start"
    late_bias_places: int = 0
    flip: bool = False
    pad: object = None
    input_zero: int = 0
    weight_zero: int = 0
    output_zero: int = 0
    layouts: dict = field(default_factory=lambda: {"x": "chw", "w": "oihw", "y": "chw"})

    def terms(self, words):
        x = unpacked(words, self.layouts["x"], "chw", self.shape)
        if self.is_dense:
            x = x.reshape(len(x), -1, 1, 1)
        k, channels = self.kernel, x.shape[1]
        w = unpacked(self.weights, self.layouts["w"], "oihw", (self.filters, channels, k, k))[0]
        w = (w[:, :, ::-1, ::-1] if self.flip else w) - self.weight_zero
        sides = ((0, 0), (0, 0), self.padding, self.padding)
        if self.pad == "edge":
            x = np.pad(x, sides, "edge")
        else:
            x = np.pad(x, sides, constant_values=self.input_zero if self.pad is None else self.pad)
        x = x - self.input_zero
        rows, columns = (size - k + 1 for size in x.shape[2:])
        for c, i, j in np.ndindex(channels, k, k):
            cell = x[:, None, c, i : i + rows : self.stride, j : j + columns : self.stride]
            term = rounded(cell * w[:, c, i, j, None, None], *self.product_cut)
            if self.product_limit:
                bits, mode = self.product_limit
                term = limited(term, bits - self.product_cut[0], mode)
            yield term << self.product_cut[0]

    def run(self, words):
        """From the words of the input file to those of the dump."""
        bias = self.bias[:, None, None]
        terms = list(self.terms(words))
        if self.bias_at != "output":
            terms.insert(0 if self.bias_at == "start" else len(terms), bias << self.bias_lift)
        total = 0
        for term in terms:
            total = total + term
            total = limited(total, *self.accumulator) if self.accumulator else total
        multiplier, shift = (np.reshape(n, (-1, 1, 1)) for n in (self.multiplier, self.shift))
        if self.is_twice:
            y = rounded(rounded(total * multiplier, 31, "half_up"), shift - 31, self.rounding)
        else:
            y = rounded(total * multiplier, shift, self.rounding)
        if self.bias_at == "output":
            mode = "floor" if isinstance(self.rounding, tuple) else self.rounding
            y = y + rounded(bias, self.late_bias_places, mode)
        y = (np.maximum(y, 0) if self.relu else y) + self.output_zero
        y = y if self.ceiling is None else np.minimum(y, self.ceiling)
        y = limited(y, self.output_bits, self.overflow)
        return y.transpose(0, *(1 + "chw".index(n) for n in self.layouts["y"])).ravel()


def described(rng):
    """A layer whose outputs mostly fit their type, as a design and as a network file."""
    is_dense, is_signed = rng.random() < 0.15, rng.random() < 0.5
    kernel = 1 if is_dense else int(rng.choice([1, 3, 3, 3, 5]))
    channels = int(rng.integers(4, 9) if kernel == 1 else rng.integers(1, 5))
    shape = (channels, *map(int, rng.integers(2, 4, 2) if is_dense else rng.integers(8, 17, 2)))
    filters = int(rng.integers(8, 17) if is_dense else rng.integers(2, 9))
    pad, stride = int(rng.choice([0, kernel // 2, kernel // 2])), 1 + int(rng.random() < 0.2)
    taps = int(np.prod(shape)) if is_dense else channels * kernel**2
    output_bits = int(rng.choice([8, 8, 8, 10, 12]))
    shift = round(np.log2(taps**0.5 * 74 * (74 if is_signed else 147))) + 2 - output_bits
    weights, bias = rng.integers(-127, 128, filters * taps), rng.integers(-3000, 3000, filters)
    design = Design(
        shape, filters, kernel, 1 if is_dense else stride, (pad, pad), is_dense, is_signed,
        output_bits, weights, bias, shift, relu=bool(rng.random() < 0.3),
    )  # fmt: skip
    layer = {"op": "conv", "filters": filters, "kernel": kernel, "stride": stride, "padding": pad}
    layer = {"op": "dense", "units": filters} if is_dense else layer
    layer |= {
        "name": "layer",
        "weights": {"type": "s8f7", "raw": weights.tolist()},
        "bias": {"type": "s16f7", "raw": bias.tolist()},
        "output": {"type": f"s{output_bits}f{7 - shift}"},
        "activation": "relu" if design.relu else "none",
    }
    input = {"shape": list(shape), "type": "s8" if is_signed else "u8"}
    return design, {"input": input, "layer": [layer]}


def applies(way, design):
    is_spatial = not design.is_dense and design.kernel > 1
    return {
        "flip": is_spatial,
        "padding": is_spatial,
        "input layout": design.shape[0] > 1,
        "output layout": not design.is_dense,
    }.get(way, True)


def change(way, d, rng, sum_bits):
    """Makes the design differ in one way. Returns the words for it."""

    def pick(*options):
        return options[rng.integers(len(options))]

    if way == "scale":
        way = pick("shift", "shift", "multiplier", "multiplier", "multipliers", "twice")
        if way == "shift":
            d.shift += pick(-2, -1, 1, 2)
        elif way == "twice":
            d.multiplier, d.shift = int(rng.integers(1 << 30, 1 << 31)), max(d.shift, 1) + 31
            d.is_twice, d.rounding = True, "half_away"
        else:
            bits = pick(5, 7, 8, 10)
            count = d.filters if way == "multipliers" else None
            d.multiplier = rng.integers(1 << bits - 1, 1 << bits, count) | 1
            d.shift += bits + pick(-1, 0)
    elif way == "rounding":
        half = 1 << max(d.shift - 1, 0)
        d.rounding = pick(*(mode for mode in (*MODES, "floor") if mode != d.rounding))
        if not d.is_twice and d.shift > 2 and rng.random() < 0.25:
            d.rounding = pick((half // 2, half // 2), (half, -half), (2 * half, 2 * half))
        return f"rounding {d.rounding}"
    elif way == "overflow":
        d.overflow = pick("wrap", "wrap", "saturate_symmetric")
        return f"overflow {d.overflow}"
    elif way == "accumulator":
        d.accumulator = sum_bits + pick(-1, 0, 0, 1), pick("wrap", "saturate")
        return f"accumulator {d.accumulator}"
    elif way == "product":
        if rng.random() < 0.7:
            d.product_cut = int(rng.integers(1, 8)), pick(*COMMON_MODES)
            return f"product cut {d.product_cut}"
        d.product_limit = 15 - d.is_signed, pick("wrap", "saturate")
        return f"product limit {d.product_limit}"
    elif way == "bias scale":
        d.bias_lift = int(rng.integers(1, 4))
        d.late_bias_places -= d.bias_lift
    elif way == "bias place":
        d.bias_at = pick("output", "output", "end") if d.accumulator else "output"
        return f"bias at {d.bias_at}"
    elif way == "activation":
        if rng.random() < 0.25:
            way, d.relu, d.ceiling = "clipped relu", True, 3 << d.output_bits - 3
        else:
            d.relu = not d.relu
    elif way == "flip":
        d.flip = True
    elif way == "padding":
        reach = d.kernel // 2
        way = pick("edge", "value", "one side", "none") if d.padding[0] else "added"
        d.pad = {"edge": "edge", "value": int(rng.integers(1, 128))}.get(way)
        sides = {"one side": pick((2 * reach, 0), (0, 2 * reach)), "none": (0, 0)}
        d.padding = sides.get(way, (reach, reach))
        return f"padding {way}"
    elif way == "zero point":
        way = pick("input_zero", "output_zero", "weight_zero")
        value = pick(-1, 1) * int(rng.integers(1, 12 if way == "weight_zero" else 40))
        setattr(d, way, pick(128, abs(value)) if way == "input_zero" and not d.is_signed else value)
    elif way == "input layout":
        d.layouts["x"] = "hwc"
    elif way == "weight layout":
        d.layouts["w"] = pick("ohwi", "hwio") if d.shape[0] > 1 and d.kernel > 1 else "hwio"
    elif way == "output layout":
        d.layouts["y"] = pick("hwc", "hwc", "cwh")
    return way


def drawn(seed):
    rng = np.random.default_rng(seed)
    design, document = described(rng)
    sum_bits, design.late_bias_places = design.shift + design.output_bits, design.shift
    ways, wanted = set(), rng.integers(3, 7)
    while len(ways) < wanted:
        if applies(way := WAYS[rng.integers(len(WAYS))], design):
            ways.add(way)
    words = [change(way, design, rng, sum_bits) for way in dict.fromkeys(WAYS) if way in ways]
    return design, document, words


def new_words(design, seed, outputs_a_case):
    """Inputs of the whole range, of a small one, and of extremes only."""
    rng = np.random.default_rng([seed, 1])
    size = (max(NEW_VALUES // outputs_a_case, 8), int(np.prod(design.shape)))
    low = -128 * design.is_signed
    words = rng.integers(low, low + 256, size)
    words[::4] //= 8
    words[1::8] = np.where(words[1::8] % 2, low, low + 255)
    return words


def predicts(path, settings, result, design, words):
    """Whether the fitted network, in the layouts that were reported, gives the design's words."""
    try:
        network = refmodel.load(path, settings)
    except refmodel.InputError:  # two choices that exclude each other
        return False
    x = unpacked(words, result.layouts.get("input", "chw"), "chw", design.shape)
    y = refmodel.run(network, x)["layer"]
    order = result.layouts.get("layer.output", "chw")
    if sorted(order) != sorted("chw"):
        return False
    y = y.transpose(0, *(1 + "chw".index(n) for n in order))
    return np.array_equal(y.ravel(), design.run(words))


def attempt(seed, folder):
    """The verdict, the seconds of CPU that `fit` took, the differences, and the result."""
    design, document, ways = drawn(seed)
    (folder / "rough.toml").write_text(tomli_w.dumps(document))
    network = refmodel.load(folder / "rough.toml")
    cases = 128 if design.is_dense else None
    refmodel.gen_vectors(network, folder / "set", cases=cases, format="dec", check=False)
    words = np.loadtxt(folder / "set/input.dec", np.int64)
    dump = design.run(words)
    np.savetxt(folder / "dump.txt", dump, "%d")
    start = time.process_time()
    result = refmodel.fit(folder / "set", folder / "dump.txt", folder / "fitted.toml")
    seconds = time.process_time() - start
    if not result.match:
        return "no match", seconds, ways, result
    new = new_words(design, seed, len(dump) * int(np.prod(design.shape)) // len(words))
    if predicts(result.out, [], result, design, new):
        return "right", seconds, ways, result
    listed = [each for choice in result.open for each in choice["alternatives"]]
    if any(choice["key"] == "output.multiplier" for choice in result.open):
        # One rival stands for all the multipliers that fit.
        listed = [[*each, *true_factor(design, result)] for each in ([], *listed)] + listed
    if any(predicts(result.out, each, result, design, new) for each in listed):
        return "open", seconds, ways, result
    return "wrong", seconds, ways, result


def true_factor(design, result):
    """The settings that replace only the fitted multiplier and its shift."""
    point = refmodel.load(result.out)["layer"].output.type.fraction
    multiplier, shift = np.array(design.multiplier).tolist(), design.shift - (7 - point)
    return [f"layer.output.multiplier={multiplier}", f"layer.output.shift={shift}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--first", type=int, default=1000, help="the first seed")
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--seeds", type=int, nargs="+", help="in place of a range")
    options = parser.parse_args()
    verdicts, times = [], []
    for seed in options.seeds or range(options.first, options.first + options.count):
        with tempfile.TemporaryDirectory() as folder:
            verdict, seconds, ways, result = attempt(seed, Path(folder))
        if seconds > SECONDS and verdict in ("right", "open"):
            verdict = "too slow"
        verdicts.append(verdict)
        times.append(seconds)
        print(f"{seed} {verdict:8} {seconds:4.1f} s  {'; '.join(ways)}", flush=True)
        if verdict != "right":
            print("    ", *result.set, result.layouts, [choice["key"] for choice in result.open])
    print(
        f"Of {len(verdicts)}: {verdicts.count('right')} right on new inputs, "
        f"{verdicts.count('open')} right up to a choice listed as open, "
        f"{verdicts.count('wrong')} wrong on new inputs, {verdicts.count('no match')} with no "
        f"match, {verdicts.count('too slow')} over {SECONDS} s. "
        f"CPU: median {np.median(times):.1f} s, longest {max(times):.1f} s."
    )


if __name__ == "__main__":
    main()

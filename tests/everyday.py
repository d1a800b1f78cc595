"""Random layers like those that people design: sensible widths, and outputs that mostly fit."""

import random

from strategies import ROUNDINGS, build


def everyday_layer(seed, loads_weights=False):
    """A network of one layer. Weights that it loads have no source, and so hold extremes."""
    pick = random.Random(seed)
    op = pick.choice(["conv"] * 5 + ["dense"] * 2 + ["pool"] * 2 + ["lookup", "requantize"])
    bits = pick.choice([8, 8, 8, 12, 16])
    point = pick.choice([0, bits // 2, bits - 1])
    type = f"{pick.choice('us')}{bits}f{point}"
    shape = [pick.choice([1, 2, 3, 4, 8]), pick.randint(6, 14), pick.randint(6, 14)]
    output = {
        "rounding": pick.choice(ROUNDINGS),
        "overflow": pick.choice(["saturate"] * 3 + ["wrap"]),
    }
    layer = {"op": op, "output": output}
    if op == "pool":
        layer |= {"mode": pick.choice(["max", "avg"]), "kernel": pick.choice([2, 3])}
        layer |= {"stride": pick.choice([1, 2]), "padding": pick.choice([0, 0, 1])}
        layer["ceil_mode"] = pick.random() < 0.3
    elif op == "lookup":
        layer |= {"function": pick.choice(["tanh", "sigmoid"]), "index": {"type": "s8f5"}}
        output["type"] = "s8f6"
    elif op == "requantize":
        output["type"] = f"s{bits - 3}f{point - 2}"
    else:
        _add_sum(pick, layer, shape, type, point, {} if loads_weights else {"random": [-1, 1]})
    return build(shape, type, layer, seed=seed)


def _add_sum(pick, layer, shape, type, point, source):
    if layer["op"] == "conv":
        layer |= {"filters": pick.choice([1, 2, 4, 8]), "kernel": pick.choice([1, 3, 3, 5])}
        layer |= {"stride": pick.choice([1, 1, 2]), "padding": pick.choice([0, 1, "same"])}
        if pick.random() < 0.15:
            layer |= {"filters": shape[0], "groups": shape[0]}
    else:
        layer["units"], shape[1:] = pick.choice([4, 10, 32]), (pick.randint(2, 5), 3)
    bits = pick.choice([4, 8, 8, 16])
    layer["weights"], point = {"type": f"s{bits}f{bits - 1}", **source}, point + bits - 1
    if pick.random() < 0.7:
        layer["bias"] = {
            "type": f"s{bits + 4}f{point}",
            "at": pick.choice(["start", "start", "end"]),
        }
    layer["activation"] = pick.choice(["relu", "none"])

    bare = {key: value for key, value in layer.items() if key != "output"}
    needed = build(shape, type, bare).layers[0].sum.inside.safe_bits
    width = pick.choice([8, 8, 12, 16])
    dropped = max(needed - width - pick.randint(0, 3), 0)
    layer["output"]["type"] = f"s{width}f{point - dropped}"
    narrow = {"overflow": pick.choice(["saturate", "wrap"])}
    rounds = {"type": f"s{needed - dropped}f{point - dropped}", "rounding": pick.choice(ROUNDINGS)}
    accumulator = pick.choice([None, None, {"bits": needed + pick.randint(-3, 2)}, rounds])
    if accumulator:
        layer["accumulator"] = narrow | accumulator

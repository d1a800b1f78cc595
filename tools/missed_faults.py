"""Count the random layers on whose default vectors `qualify` reports a miss.

python tools/missed_faults.py [FIRST_SEED] [LAYERS]

Layers with an even seed have uniform weights, and the others the default draw.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import refmodel

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from everyday import everyday_layer


def main(first: int = 1000, count: int = 1000) -> None:
    layers = faults = missed = 0
    with TemporaryDirectory() as folder:
        for seed in range(first, first + count):
            result = refmodel.qualify(
                refmodel.gen_vectors(everyday_layer(seed, seed % 2 == 1), folder)
            )
            faults += len(result.caught + result.missed + result.dormant + result.equivalent)
            layers, missed = layers + bool(result.missed), missed + len(result.missed)
            for record in result.missed:
                print(f"seed {seed}: {record['text']}")
    print(f"{layers} of {count:,} layers have a miss: {missed} of {faults:,} faults.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

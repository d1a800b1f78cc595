"""Measure refmodel, and print the tables of docs/performance.md.

    REFMODEL_TEST_DATA=FOLDER python tools/bench.py [PART ...]

It needs gcc and the `test` extra. The exit status is 1 if a figure misses its target.
"""

import argparse
import tempfile
from collections.abc import Iterable
from pathlib import Path

import bench_peers
import bench_sweep
from bench_kit import DRAWS, Race, Row, judged
from bench_models import c_model, grading, litert, zoo

RACES = (*bench_peers.RACES, c_model)
SWEEPS = (litert, zoo, grading, *bench_sweep.SWEEPS)


def print_table(rows: Iterable[Row]) -> bool:
    """Returns whether it has a miss."""
    has_miss = False
    for number, row in enumerate(rows):
        line = "| " + " | ".join(map(str, row)) + " |"
        print(line, flush=True)
        has_miss |= "MISSED" in line
        if number == 0:
            print("|---" * len(row) + "|")
    print()
    return has_miss


def race_row(race: Race) -> Row:
    target = judged(f"{race.target:.3g}x", race.ratio() >= race.target) if race.target else ""
    times = f"{race.ours:.3f}", f"{race.theirs:.3f}"
    return race.job, race.peer, *times, f"{race.ratio():.3g}x", target


def main() -> int:
    names = [part.__name__ for part in (*RACES, *SWEEPS)]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(names)}")
    parser.add_argument("--seed", type=int, default=DRAWS.randrange(10**6), help="of the shapes")
    arguments = parser.parse_args()
    chosen = arguments.parts or names
    if unknown := set(chosen) - set(names):
        parser.error(f"unknown part {unknown.pop()}")
    print(f"The shapes are drawn with --seed {arguments.seed}.\n")
    DRAWS.seed(arguments.seed)
    has_miss = False
    with tempfile.TemporaryDirectory() as folder:
        races = [race for part in RACES if part.__name__ in chosen for race in part(Path(folder))]
        if races:
            header = ("Job", "Peer", "refmodel, s", "Peer, s", "Speed against the peer", "Target")
            has_miss |= print_table([header, *map(race_row, races)])
        for sweep in SWEEPS:
            if sweep.__name__ in chosen:
                print(f"{sweep.__doc__}\n")
                has_miss |= print_table(sweep(Path(folder)))
    return has_miss


if __name__ == "__main__":
    raise SystemExit(main())

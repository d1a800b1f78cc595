"""Measure refmodel, and print the tables of docs/performance.md.

    REFMODEL_TEST_DATA=FOLDER python tools/bench.py [PART ...]

It needs gcc and the `test` extra. The exit status is 1 if a ratio against a peer misses its target.
"""

import argparse
import tempfile
from collections.abc import Iterable
from pathlib import Path

from bench_peers import RACES, Race
from bench_sweep import SWEEPS, Row


def print_table(rows: Iterable[Row]) -> None:
    for number, row in enumerate(rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
        if number == 0:
            print("|---" * len(row) + "|")
    print()


def race_row(race: Race) -> Row:
    ratio, target = race.theirs / race.ours, ""
    if race.target:
        target = f"{race.target:.3g}x" + " MISSED" * (ratio < race.target)
    return race.job, race.peer, f"{race.ours:.3f}", f"{race.theirs:.3f}", f"{ratio:.3g}x", target


def main() -> int:
    names = [part.__name__ for part in (*RACES, *SWEEPS)]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(names)}")
    chosen = parser.parse_args().parts or names
    if unknown := set(chosen) - set(names):
        parser.error(f"unknown part {unknown.pop()}")
    with tempfile.TemporaryDirectory() as folder:
        races = [race for part in RACES if part.__name__ in chosen for race in part(Path(folder))]
        if races:
            header = ("Job", "Peer", "refmodel, s", "Peer, s", "Speed against the peer", "Target")
            print_table([header, *map(race_row, races)])
        for sweep in SWEEPS:
            if sweep.__name__ in chosen:
                print(f"{sweep.__doc__}\n")
                print_table(sweep(Path(folder)))
    return any(race.target and race.theirs / race.ours < race.target for race in races)


if __name__ == "__main__":
    raise SystemExit(main())

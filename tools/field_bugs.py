"""Show what `compare` says of bugs that real accelerators and inference kernels have had.

Each bug is planted in a numpy design and run on the default vectors. Its rubric is printed with
the diagnosis, for the reader to grade. A bug that the vectors do not expose counts as a miss.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import tomli_w
from field_bug_list import BUGS
from field_bug_model import Design

import refmodel


def diagnose(vectors, dump):
    try:
        result = refmodel.compare_dump(vectors, dump)
    except refmodel.InputError as error:
        print(f"    refused: {error}")
        return
    for cause in result.causes:
        print(f"    cause: {cause['text']}")
    for finding in result.findings:
        print(f"    finding: {finding['text']}")
    if not result.causes and not result.findings:
        print("    reported as a match" if result.match else "    no cause and no finding")


def run(bug, folder, dry_run):
    """Plant one bug, and return whether the vectors expose it."""
    source = folder / "layer.toml"
    source.write_text(tomli_w.dumps(bug.network))
    vectors = refmodel.gen_vectors(refmodel.load(str(source)), folder / "set")
    golden = vectors.read("dut").ravel()
    design = Design.of(bug.network, vectors)
    if not np.array_equal(design.output().ravel(), golden):
        sys.exit("The design differs from the golden values even without its bug.")

    words = bug.dump(design).ravel()
    dump = folder / "dump.dec"
    np.savetxt(dump, words, fmt="%d")
    if np.array_equal(words, golden):
        print("    NOT EXPOSED")
        return False
    if len(words) == len(golden):
        print(f"    {np.count_nonzero(words != golden)} of {len(golden)} words are wrong")
    else:
        print(f"    {len(words)} words in place of {len(golden)}")
    if not dry_run:
        diagnose(vectors, dump)
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dry-run", action="store_true", help="do everything but the comparison")
    dry_run = parser.parse_args().dry_run
    exposed = 0
    for number, bug in enumerate(BUGS, 1):
        print(f"{number:2}. {bug.description}\n    {bug.url}\n    rubric: {bug.rubric}", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            exposed += run(bug, Path(folder), dry_run)
        print()
    print(f"{exposed} of {len(BUGS)} bugs are exposed.")


if __name__ == "__main__":
    main()

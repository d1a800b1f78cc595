"""Plant bugs that depend on the shape in the engine of docs/fuzz.md, and fuzz for them.

    python tools/shape_bugs.py [--seed N] [WORD ...]

prints a Markdown table, for the bugs whose description has one of the words, or else for all.
It exits 1 unless each is found within 100 runs, and is shrunk to the smallest layer that shows
it, or to one that is a single step from that. It needs Icarus.
"""

import argparse
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

PAGE = Path(__file__).parent.parent / "docs/fuzz.md"
RUNS = 100
LEAST = {"channels": 1, "width": 1, "filters": 1, "kernel": 1, "stride": 1, "padding": 0}


class Bug(NamedTuple):
    """In engine.sv, the text `old` becomes `new`."""

    description: str
    old: str
    new: str
    smallest: dict[str, int]
    """Worked out from the edit: the values in which the smallest failing layer is above LEAST."""


# fmt: off
BUGS = (
    Bug("The column has 8 bits",
        "= column * words", "= column[7:0] * words", {"width": 257}),
    Bug("Spare lanes are masked only in the first word",
        "4 * word + lane < channels", "lane < channels", {"channels": 5}),
    Bug("The count of outputs is rounded up",
        "- kernel) / stride", "- kernel + stride - 1) / stride", {"width": 2, "stride": 2}),
    Bug("The padding is multiplied by the stride",
        "out * stride + tap - padding", "(out - padding) * stride + tap",
        {"stride": 2, "padding": 1}),
    Bug("The filter has 2 bits",
        "(filter * kernel", "(filter[1:0] * kernel", {"filters": 5}),
    Bug("A kernel as wide as the map loses its last column",
        "column < width)", "column < width - (kernel > 1 && kernel == width))",
        {"width": 2, "kernel": 2}),
    Bug("A row that fills its last burst of 16 loses one output",
        "out < outputs - 1", "out < outputs - (outputs % 16 ? 1 : 2)", {"width": 16}),
    Bug("The weight memory has 64 words",
        "w_address = (filter * kernel + tap) * words + word",
        "w_address = ((filter * kernel + tap) * words + word) % 64",
        {"channels": 9, "filters": 6, "kernel": 4, "padding": 2}),
)
# fmt: on


def tutorial_files() -> dict[str, str]:
    page = PAGE.read_text()
    files = dict(re.findall(r"^cat > (\S+) <<'END'\n(.*?)^END$", page, re.DOTALL | re.MULTILINE))
    return files | dict(re.findall(r"^```toml\n# (\S+)\n(.*?)^```", page, re.DOTALL | re.MULTILINE))


def hunt(bug: Bug, folder: Path, seed: int = 0) -> dict[str, Any]:
    """Runs the tutorial's own script, and gives its JSON."""
    files = tutorial_files()
    if (count := files["engine.sv"].count(bug.old)) != 1:
        raise RuntimeError(f"engine.sv has {bug.old!r} {count} times")
    files["engine.sv"] = files["engine.sv"].replace(bug.old, bug.new)
    for name, text in files.items():
        (folder / name).write_text(text)
    build = ["iverilog", "-g2012", "-o", "engine.vvp", "engine.sv", "harness.sv"]
    subprocess.run(build, cwd=folder, check=True)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        f"sh fuzz.sh --runs {RUNS} --seed {seed} --stimulus random --fail-fast --json".split(),
        cwd=folder,
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
    )
    if not done.stdout:
        raise RuntimeError(done.stderr)
    return json.loads(done.stdout)


def shrunk_to(result: dict[str, Any]) -> dict[str, int]:
    values = result["smallest"]["values"]
    found = {name.split(".")[1]: values[name] for name in result["coverage"]["values"]}
    return {name: value for name, value in found.items() if value != LEAST[name]}


def steps_off(bug: Bug, result: dict[str, Any]) -> int:
    """The most by which any value differs from the smallest layer's."""
    found, wanted = LEAST | shrunk_to(result), LEAST | bug.smallest
    return max(abs(found[name] - wanted[name]) for name in LEAST)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("words", nargs="*")
    given = parser.parse_args()
    chosen = [b for b in BUGS if not given.words or any(w in b.description for w in given.words)]
    print("| Bug | Found in run | Runs to shrink and survey | Shrunk to | It |")
    print("|---|--:|--:|---|---|")
    good = 0
    for bug in chosen:
        with TemporaryDirectory() as folder:
            result = hunt(bug, Path(folder), given.seed)
        if not result["failed"]:
            print(f"| {bug.description} | NOT FOUND | | | |", flush=True)
            continue
        off, smallest = steps_off(bug, result), result["smallest"]
        good += off <= 1
        layer = ", ".join(f"{name} {value}" for name, value in shrunk_to(result).items())
        layer += f" ({off} from the smallest)" if off else ""
        matters = "; ".join(matter["text"] for matter in smallest["matters"])
        cells = (bug.description, result["runs"], smallest["shrink_runs"], layer, matters)
        print(f"| {' | '.join(map(str, cells))} |", flush=True)
    return 0 if chosen and good == len(chosen) else 1


if __name__ == "__main__":
    sys.exit(main())

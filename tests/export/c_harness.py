"""Runs many C models, compiled as one file, under the undefined-behaviour sanitiser."""

import subprocess
from typing import NamedTuple

import numpy as np

from refmodel.export.c.export import texts
from refmodel.export.c.source import Source
from refmodel.network import Network

STRICT = ["-Wall", "-Wextra", "-Wshadow", "-pedantic", "-Werror"]
SANITISED = ["-fsanitize=undefined,bounds-strict", "-fno-sanitize-recover=all"]

_MAIN = """
#include <stdio.h>
#include <stdlib.h>
static void serve(const char *name, int (*run)(const int64_t *, int64_t *), int cases,
                  size_t inputs, size_t outputs) {
  int64_t *x = (int64_t *)calloc(inputs, 8), *y = (int64_t *)calloc(outputs + 1, 8);
  fprintf(stderr, "%s\\n", name);
  while (cases-- && fread(x, 8, inputs, stdin) == inputs) {
    y[0] = run(x, y + 1);
    fwrite(y, 8, outputs + 1, stdout);
  }
  free(x);
  free(y);
}
"""


class Job(NamedTuple):
    network: Network
    inputs: dict
    loads_weights: bool = False


def as_int64(values):
    """A row for each case. A u64 travels as its bits."""
    return np.asarray(values).reshape(len(values), -1).astype(np.int64)


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, timeout=600, **options)
    assert done.returncode == 0, done.stderr.decode()[-3000:] + done.stdout.decode("latin1")[-500:]
    return done.stdout


def run_all(jobs, folder, optimise="-O0"):
    """For each job, the status of each case and a row of outputs for each case."""
    includes, calls, given = [], [], []
    for number, job in enumerate(jobs):
        name = f"net{number}"
        source = Source(job.network, name, job.loads_weights)
        source.write()
        for file, text in texts(source, job.network.name).items():
            if file in (f"{name}.c", f"{name}.h"):
                (folder / file).write_text(text)
        (folder / f"{name}.txt").write_text(str(job.network.document))
        rows = np.hstack([as_int64(job.inputs[port.name]) for port in source.inputs])
        given.append(rows)
        includes.append(f'#include "{name}.c"\n')
        sizes = f"NET{number}_INPUT_SIZE, NET{number}_OUTPUT_SIZE"
        calls.append(f'  serve("{folder / name}.c", {name}_run, {len(rows)}, {sizes});\n')
    main = folder / "main.c"
    main.write_text(f"{''.join(includes)}{_MAIN}int main(void) {{\n{''.join(calls)}}}\n")
    run("g++", "-std=c++11", "-x", "c++", "-fsyntax-only", *STRICT, main)
    run("gcc", "-std=c99", optimise, *STRICT, *SANITISED, main, "-o", folder / "main")
    words = b"".join(rows.tobytes() for rows in given)
    printed = np.frombuffer(run(folder / "main", input=words), np.int64)
    results = []
    for job, rows in zip(jobs, given, strict=True):
        size = len(rows) * (job.network.layers[-1].output.size + 1)
        own, printed = printed[:size].reshape(len(rows), -1), printed[size:]
        results.append((own[:, 0].tolist(), own[:, 1:].tolist()))
    return results

"""Verilator's library and headers, compiled once. They are most of a small design's build."""

import subprocess
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

DESIGN = 'module top; import "DPI-C" function void call(); initial #1 call(); endmodule\n'
HEADERS = '#include "verilated.h"\n#include "verilated_timing.h"\n'
RULES = """
include Vtop.mk
headers.h.gch: ; $(CXX) $(CXXFLAGS) $(CPPFLAGS) -O0 -x c++-header headers.h -o $@
runtime.a: $(VK_GLOBAL_OBJS) ; ar rcs $@ $^
"""


@cache
def _built():
    kept = TemporaryDirectory()
    for name, text in {"top.sv": DESIGN, "headers.h": HEADERS, "Makefile": RULES}.items():
        Path(kept.name, name).write_text(text)
    for command in (
        ["verilator", "--cc", "--exe", "--main", "--timing", "--Mdir", ".", "top.sv"],
        ["make", "headers.h.gch"],
        ["make", "runtime.a", "OPT_GLOBAL=-O0 -include headers.h"],
    ):
        done = subprocess.run(command, cwd=kept.name, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr
    return kept


def make_variables(has_delays=True):
    """For the make that Verilator runs. The headers suit only a design that has delays."""
    folder = _built().name
    options = f"-O0 -include {folder}/headers.h" if has_delays else "-O0"
    return f"OPT_FAST={options}", "VK_GLOBAL_OBJS=", f"LOADLIBES={folder}/runtime.a"

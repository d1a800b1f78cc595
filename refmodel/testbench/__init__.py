"""Self-checking testbenches for a vector set, with example designs and a Makefile."""

from refmodel.testbench.writing import Testbench, write_testbench

__all__ = ["Testbench", "write_testbench"]

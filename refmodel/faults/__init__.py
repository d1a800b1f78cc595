"""One catalogue of hardware faults, used to explain a dump and to grade a vector set."""

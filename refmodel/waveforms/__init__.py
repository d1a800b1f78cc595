"""Buses sampled from VCD, FST and GHW files."""

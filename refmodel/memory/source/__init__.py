"""Constant arrays in C, Verilog and VHDL. Nothing is compiled: what is not plain is refused."""

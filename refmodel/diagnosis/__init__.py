"""Naming the faults that reproduce a dump."""

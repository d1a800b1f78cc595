"""Locating and measuring what is wrong with a dump that no fault of the catalogue reproduces."""

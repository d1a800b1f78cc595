"""The description of a datapath, written out for other tools."""

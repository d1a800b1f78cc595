"""A bit-accurate model of CNN accelerator datapaths."""

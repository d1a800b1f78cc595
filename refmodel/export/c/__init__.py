"""A network as C99, written from the description of its datapath."""

from refmodel.export.c.export import CModel, export_c

__all__ = ["CModel", "export_c"]

"""The network as a bit-exact ONNX graph, and its run in onnxruntime."""

from refmodel.export.onnx.export import Export, export, export_onnx
from refmodel.export.onnx.large import BandChecker, is_large
from refmodel.export.onnx.runtime import Checker, session

__all__ = ["BandChecker", "Checker", "Export", "export", "export_onnx", "is_large", "session"]

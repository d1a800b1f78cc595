"""The network as a bit-exact ONNX graph, and its run in onnxruntime."""

from refmodel.onnx_check.export import Export, export, export_onnx
from refmodel.onnx_check.runtime import Checker, session

__all__ = ["Checker", "Export", "export", "export_onnx", "session"]

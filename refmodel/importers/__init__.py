"""Turning ONNX and TFLite models into network files."""

from refmodel.importers.comparison import LayerReport
from refmodel.importers.importing import Imported, import_model

__all__ = ["Imported", "LayerReport", "import_model"]

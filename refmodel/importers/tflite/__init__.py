"""TFLite models. To add an operator, give it a handler in `operators.HANDLERS`."""

from pathlib import Path

from refmodel.importers.options import Options
from refmodel.importers.tflite.file import TfliteFile
from refmodel.importers.tflite.operators import HANDLERS
from refmodel.importers.tflite.reader import Reader

__all__ = ["read"]


def read(path: Path, options: Options) -> Reader:
    options.refuse(["input_shape"], "a TFLite model states its input's shape")
    return Reader(TfliteFile(path), options, HANDLERS)

"""A bit-accurate model of CNN accelerator datapaths.

The names here load on first use, so that a command pays only for what it needs.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from refmodel.errors import CheckError, InputError, RefmodelError

if TYPE_CHECKING:
    from refmodel.compare import compare_dump as compare_dump
    from refmodel.compare import write_gtkw as write_gtkw
    from refmodel.evaluation import evaluate as evaluate
    from refmodel.export.c import export_c as export_c
    from refmodel.export.onnx import export_onnx as export_onnx
    from refmodel.fitting import fit as fit
    from refmodel.fuzzing import fuzz as fuzz
    from refmodel.importers import import_model as import_model
    from refmodel.network import Network as Network
    from refmodel.network import load as load
    from refmodel.network import run as run
    from refmodel.network.summary import show as show
    from refmodel.report import write_report as write_report
    from refmodel.stimulus.files import InputOptions as InputOptions
    from refmodel.testbench import write_testbench as write_testbench
    from refmodel.vectorset import VectorSet as VectorSet
    from refmodel.vectorset.each_layer import LayerSets as LayerSets
    from refmodel.vectorset.explain import explain as explain
    from refmodel.vectorset.generate import gen_vectors as gen_vectors
    from refmodel.vectorset.qualify import qualify as qualify
    from refmodel.vectorset.verify import verify as verify

# Designs are confidential. onnxruntime reads this as it is imported, before any call can reach it.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

_HOMES = {
    "InputOptions": "stimulus.files",
    "LayerSets": "vectorset.each_layer",
    "Network": "network",
    "VectorSet": "vectorset",
    "compare_dump": "compare",
    "evaluate": "evaluation",
    "explain": "vectorset.explain",
    "export_c": "export.c",
    "export_onnx": "export.onnx",
    "fit": "fitting",
    "fuzz": "fuzzing",
    "gen_vectors": "vectorset.generate",
    "import_model": "importers",
    "load": "network",
    "qualify": "vectorset.qualify",
    "run": "network",
    "show": "network.summary",
    "verify": "vectorset.verify",
    "write_gtkw": "compare",
    "write_report": "report",
    "write_testbench": "testbench",
}

__all__ = ["CheckError", "InputError", "RefmodelError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'refmodel' has no attribute {name!r}")
    return getattr(import_module(f"refmodel.{_HOMES[name]}"), name)

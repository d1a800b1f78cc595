"""What refmodel does to the onnx and onnxruntime packages of a program that uses it."""

import os
import subprocess
import sys

import onnxruntime
import pytest

import refmodel

ONNX_AFTERWARDS = """
import refmodel
refmodel.export_onnx(refmodel.load("prewitt"), "first.onnx")
import onnx.onnx_ml_pb2
assert onnx.onnx_ml_pb2.ModelProto is onnx.ModelProto
refmodel.export_onnx(refmodel.load("prewitt"), "second.onnx")
onnx.checker.check_model(onnx.load("second.onnx"))
assert onnx.load("first.onnx") == onnx.load("second.onnx")
"""


@pytest.mark.parametrize("backend", ["upb", "python"])
def test_onnx_is_whole_when_imported_afterwards(tmp_path, backend):
    environment = os.environ | {"PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION": backend}
    subprocess.run(
        [sys.executable, "-c", ONNX_AFTERWARDS], cwd=tmp_path, env=environment, check=True
    )


def test_telemetry_goes_off_before_any_session(tmp_path, monkeypatch):
    events, start = [], onnxruntime.InferenceSession

    def session(*given, **keys):
        events.append("session")
        return start(*given, **keys)

    monkeypatch.setattr(onnxruntime, "disable_telemetry_events", lambda: events.append("off"))
    monkeypatch.setattr(onnxruntime, "InferenceSession", session)
    refmodel.gen_vectors(refmodel.load("prewitt"), tmp_path / "set", cases=1)
    assert events[:2] == ["off", "session"]

"""Compiling a function for this processor, and keeping the result in the user's cache folder."""

import ctypes
import tempfile
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

from refmodel.native.ir import NAME

Kernel = Callable[[Sequence[int]], None]
"""It runs without Python's global lock."""

_SIGNATURE = ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_int64))
_DIGEST_BYTES = sha256().digest_size
_lock = threading.Lock()
_engines: list[Any] = []
"""They own the code, so they are kept to the end."""


def kernel(source: str) -> Kernel:
    with _lock:
        return _loaded(source)


def has_q15() -> bool:
    return "+avx2" in _processor()["features"].split(",")


def cache_folder() -> Path:
    from platformdirs import user_cache_path

    return user_cache_path("refmodel", appauthor=False) / "kernels"


@cache
def _loaded(source: str) -> Kernel:
    import llvmlite.binding as llvm

    code = llvm.ObjectFileRef.from_data(_object_code(source))
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target())
    engine.add_object_file(code)
    engine.finalize_object()
    _engines.append(engine)
    function = _SIGNATURE(engine.get_function_address(NAME))
    return lambda arguments: function((ctypes.c_int64 * len(arguments))(*arguments))


@cache
def _processor() -> dict[str, Any]:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = llvm.get_host_cpu_features().flatten()
    return {"cpu": llvm.get_host_cpu_name(), "features": features, "opt": 2, "jit": True}


def _target() -> Any:
    import llvmlite.binding as llvm

    options = _processor()
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(**options)


def _object_code(source: str) -> bytes:
    """A file is named by all that it was built from. One that fails its hash is built again."""
    import llvmlite
    import llvmlite.binding as llvm

    built_from = source, llvmlite.__version__, llvm.get_process_triple(), _processor()
    key = sha256(repr(built_from).encode()).digest()
    path = cache_folder() / key.hex()
    with suppress(OSError):
        kept = path.read_bytes()
        if kept[:_DIGEST_BYTES] == sha256(key + kept[_DIGEST_BYTES:]).digest():
            return kept[_DIGEST_BYTES:]
    module, target = llvm.parse_assembly(source), _target()
    module.triple, module.data_layout = target.triple, str(target.target_data)
    module.verify()
    code: bytes = target.emit_object(module)
    with suppress(OSError):  # without a cache, the next run is only slower
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            Path(folder, "new").write_bytes(sha256(key + code).digest() + code)
            Path(folder, "new").replace(path)
    return code

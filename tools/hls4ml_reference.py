"""Run a small CNN through hls4ml's C simulation, and keep its outputs for a test.

python tools/hls4ml_reference.py

It needs `pip install hls4ml` and g++. The recipe in docs/rtl-recipes.md must give the same.
"""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from hls4ml.model import ModelGraph

KEPT = Path(__file__).parent.parent / "tests/layers/hls4ml"
CASES, STEP = 40, 2.0**-10


def layers(rng: np.random.Generator) -> list[dict[str, object]]:
    def drawn(*shape: int) -> np.ndarray:
        return rng.uniform(-1, 1, shape).astype(np.float32)

    def window(size: int, kernel: int, stride: int, outputs: int) -> dict[str, object]:
        sizes = {"in": size, "out": outputs, "stride": stride, "filt": kernel, "pool": kernel}
        found = {f"{key}_{axis}": n for key, n in sizes.items() for axis in ("height", "width")}
        pads = {f"pad_{side}": 0 for side in ("top", "bottom", "left", "right")}
        return found | pads | {"data_format": "channels_last", "n_filt": 3}

    conv = {"n_chan": 2, "weight_data": drawn(3, 3, 2, 3), "bias_data": drawn(3)}
    dense = {"n_in": 12, "n_out": 4, "weight_data": drawn(12, 4), "bias_data": drawn(4)}
    return [
        {"class_name": "InputLayer", "name": "x", "input_shape": [6, 6, 2]},
        {"class_name": "Conv2D", "name": "conv", **window(6, 3, 1, 4), **conv},
        {"class_name": "Activation", "name": "relu", "activation": "relu"},
        {"class_name": "AveragePooling2D", "name": "pool", **window(4, 2, 2, 2)},
        {"class_name": "Reshape", "name": "flat", "target_shape": [12]},
        {"class_name": "Dense", "name": "fc", **dense},
        {"class_name": "Activation", "name": "tanh", "activation": "tanh"},
    ]


def main() -> None:
    rng = np.random.default_rng(0)
    with TemporaryDirectory() as folder:
        settings = {"Precision": "ap_fixed<16,6>", "ReuseFactor": 1, "Strategy": "Latency"}
        config = {"OutputDir": folder, "ProjectName": "cnn", "Backend": "Vivado"}
        config |= {"IOType": "io_parallel", "HLSConfig": {"Model": settings}}
        config |= {"Part": "xcvu13p-flga2577-2-e", "ClockPeriod": 5, "ClockUncertainty": "12.5%"}
        model = ModelGraph.from_layer_list(config, layers(rng))
        model.compile()
        # The last cases are large enough to wrap.
        sizes = np.where(np.arange(CASES) < 30, 1 << 9, 1 << 15).reshape(-1, 1, 1, 1)
        stored = (rng.uniform(-1, 1, (CASES, 6, 6, 2)) * sizes).astype(np.int16)
        outputs = model.predict(stored * STEP) / STEP
        KEPT.mkdir(exist_ok=True)
        for header in Path(folder, "firmware/weights").glob("*.h"):
            shutil.copy(header, KEPT)
    np.save(KEPT / "input.npy", stored)
    np.save(KEPT / "output.npy", outputs.astype(np.int16))


if __name__ == "__main__":
    main()

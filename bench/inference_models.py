"""Makes the files that inference.py times. None is trained to any accuracy."""

import logging
import shutil
from pathlib import Path

import onnx
from onnxruntime import quantization  # type: ignore[import-untyped]

import made_up
from idx_files import read_test_images
from launch import PROGRAMS, SAMPLE, STEPGRAD, output_of, train_for_steps
from ort_quantizer import Reader
from runtimes import Samples
from workers import write_twin
from workloads import NEW

BITS = (4, 8)
CALIBRATION_SAMPLES = 8


def samples_for(name: str, count: int) -> Samples:
    return made_up.inputs(NEW[name], count) if name in NEW else read_test_images(SAMPLE)[:count]


def engine_models(name: str, folder: Path) -> dict[str, Path]:
    """Our model files, under their columns' headings."""
    origins = ("", " imported") if name in NEW else ("",)
    return {
        f"{bits}-bit{origin}": folder / f"{bits}{origin}".replace(" ", "-") / "model.safetensors"
        for bits in BITS
        for origin in origins
    }


def make_ours(name: str, folder: Path) -> None:
    """Also writes float.onnx."""
    if name not in NEW:
        for bits in (*BITS, None):
            train_for_steps(name, bits, SAMPLE, folder / str(bits or "float"), 10)
        shutil.copy(folder / "float" / "model.onnx", folder / "float.onnx")
        return
    write_twin(name, folder)
    for heading, model in engine_models(name, folder).items():
        source = folder / ("float.onnx" if "imported" in heading else "weights.safetensors")
        model.parent.mkdir(exist_ok=True)
        output_of(PROGRAMS / "make_model", name, heading.partition("-")[0], source, model)


def make_int8(name: str, folder: Path) -> None:
    logging.disable(logging.WARNING)
    # The preparation folds BatchNorm, which would otherwise keep convolutions in float. uint8 by
    # int8 is ONNX Runtime's fastest pair on x86.
    folded = folder / "folded.onnx"
    quantization.quant_pre_process(folder / "float.onnx", folded, skip_symbolic_shape=True)
    quantization.quantize_static(
        folded,
        folder / "int8.onnx",
        Reader(onnx.load(folded).graph.input[0].name, samples_for(name, CALIBRATION_SAMPLES)),
        quant_format=quantization.QuantFormat.QDQ,
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
        weight_type=quantization.QuantType.QInt8,
    )
    folded.unlink()


def make_models(name: str, folder: Path) -> None:
    """Fills a folder with our models, float.onnx and int8.onnx, unless an earlier run has."""
    complete = folder / "complete"
    if complete.exists():
        return
    folder.mkdir(parents=True, exist_ok=True)
    make_ours(name, folder)
    make_int8(name, folder)
    exported = folder / "int8_ours.onnx"
    output_of(STEPGRAD, "export", engine_models(name, folder)["8-bit"], "--output", exported)
    complete.touch()

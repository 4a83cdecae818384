"""Runs ONNX files in ONNX Runtime on the CPU, and tells which kernels it picks for them."""

import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import onnx
import onnxruntime  # type: ignore[import-untyped]
from numpy.typing import NDArray

INTEGER_PRODUCTS = frozenset({"QLinearConv", "QGemm", "QLinearMatMul", "MatMulIntegerToFloat"})
FLOAT_PRODUCTS = frozenset(
    {"Conv", "FusedConv", "NhwcFusedConv", "ConvTranspose"}
    | {"Gemm", "FusedGemm", "MatMul", "FusedMatMul", "MatMulNBits"}
)


class Session:
    """A loaded model, with ONNX Runtime's default options but for the number of threads."""

    def __init__(self, path: Path, threads: int = 1, save_optimized: Path | None = None) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        if save_optimized is not None:
            options.optimized_model_filepath = str(save_optimized)
            # It warns that the saved graph suits only this CPU.
            options.log_severity_level = 3
        self._session = onnxruntime.InferenceSession(
            str(path), options, providers=["CPUExecutionProvider"]
        )
        self._input_names = [value.name for value in self._session.get_inputs()]

    def __call__(self, *inputs: NDArray[Any]) -> list[NDArray[Any]]:
        """The outputs for these inputs, both in the model's order."""
        return list(self._session.run(None, dict(zip(self._input_names, inputs, strict=True))))


def unoptimized_session(path: Path) -> Any:
    """Runs each node as it is written. The fused integer kernels saturate on some CPUs."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(path, options)


def optimized_graph(path: Path) -> onnx.GraphProto:
    """The graph that ONNX Runtime runs, after its fusions."""
    with tempfile.TemporaryDirectory() as folder:
        optimized = Path(folder) / "optimized.onnx"
        Session(path, save_optimized=optimized)
        return onnx.load(optimized).graph


def kernels(path: Path) -> Counter[str]:
    """How often each kernel, such as QLinearConv or Conv, occurs in the optimized graph."""
    return Counter(node.op_type for node in optimized_graph(path).node)

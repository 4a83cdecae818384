"""The engine's peers, ONNX Runtime and OpenVINO, and the ways in which they can run a batch."""

import functools
import importlib
import math
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime  # type: ignore[import-untyped]
from numpy.typing import NDArray

Samples = NDArray[np.float32]
Call = Callable[[], object]
PEERS = ("ORT float", "ORT int8", "OpenVINO float", "OpenVINO int8")
PIECES = (1, 8, 64)
# A piece of more input values is no likelier to stay in the caches than the whole batch.
MOST_PIECE_VALUES = 2**21


@functools.cache
def openvino() -> Any:
    # Its import reports to Intel and writes an identifier into the home folder. Without this
    # package it takes a stub, whereas opting out would itself write there.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    return importlib.import_module("openvino")


@functools.cache
def openvino_core() -> Any:
    return openvino().Core()


def versions() -> str:
    return (
        f"ONNX Runtime {onnxruntime.__version__}, OpenVINO {openvino().__version__.split('-')[0]}"
    )


@dataclass(frozen=True)
class Way:
    peer: str
    model: Path
    threads: int
    precision: str = ""  # of what OpenVINO computes in float
    piece: int = 0  # Each thread runs so many samples at a time; for 0, all share one call.

    def __str__(self) -> str:
        ours = "our export" if self.model.stem == "int8_ours" else ""
        parts = (ours, self.precision, f"pieces of {self.piece}" if self.piece else "")
        return ", ".join(filter(None, parts))

    def load(self, samples: Samples) -> Call:
        """A function that runs all of the samples, into outputs that are allocated already."""
        pieces = np.split(samples, len(samples) // self.piece) if self.piece else [samples]
        calls = (ort_calls if self.peer.startswith("ORT") else openvino_calls)(self, pieces)
        if not self.piece:
            return calls[0]
        pool = ThreadPoolExecutor(self.threads)
        shares = [calls[first :: self.threads] for first in range(self.threads)]
        return lambda: list(pool.map(lambda share: [call() for call in share], shares))


def ort_calls(way: Way, pieces: list[Samples]) -> list[Call]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1 if way.piece else way.threads
    session = onnxruntime.InferenceSession(way.model, options, ["CPUExecutionProvider"])
    source, result = session.get_inputs()[0].name, session.get_outputs()[0].name
    classes = session.run(None, {source: pieces[0][:1]})[0].shape[1]

    def bound(piece: Samples) -> Call:
        logits = onnxruntime.OrtValue.ortvalue_from_shape_and_type(
            [len(piece), classes], np.float32
        )
        binding = session.io_binding()
        binding.bind_cpu_input(source, piece)
        binding.bind_ortvalue_output(result, logits)
        return functools.partial(session.run_with_iobinding, binding)

    return [bound(piece) for piece in pieces]


def openvino_calls(way: Way, pieces: list[Samples]) -> list[Call]:
    model = openvino_core().read_model(way.model)
    # It is faster with fixed shapes.
    model.reshape(list(pieces[0].shape))
    settings = {
        "PERFORMANCE_HINT": "THROUGHPUT" if way.piece else "LATENCY",
        "NUM_STREAMS": str(way.threads if way.piece else 1),
        "INFERENCE_NUM_THREADS": way.threads,
        "INFERENCE_PRECISION_HINT": way.precision,
        # Otherwise it takes one thread of each core, even if it is given two.
        "ENABLE_HYPER_THREADING": True,
    }
    compiled = openvino_core().compile_model(model, "CPU", settings)

    def bound(piece: Samples) -> Call:
        request = compiled.create_infer_request()
        request.set_input_tensor(openvino().Tensor(piece, shared_memory=True))
        # The wrapper in Python would take longer than a small model does.
        return functools.partial(super(type(request), request).infer, {}, True, False)

    return [bound(piece) for piece in pieces]


def ways_for(folder: Path, samples: Samples, threads: int) -> list[Way]:
    """All that may be the fastest for a folder of inference_models.py."""
    default = openvino_core().get_property("CPU", "INFERENCE_PRECISION_HINT").get_type_name()
    loads = [(f"ORT {kind}", kind, "") for kind in ("float", "int8")]
    for precision in dict.fromkeys(["f32", default]):
        loads.append(("OpenVINO float", "float", precision))
        loads += [("OpenVINO int8", file, precision) for file in ("int8", "int8_ours")]
    most = min(len(samples) // threads, MOST_PIECE_VALUES // math.prod(samples.shape[1:]))
    pieces = [0, *(piece for piece in PIECES if piece <= most and len(samples) > 1)]
    return [
        Way(peer, folder / f"{file}.onnx", threads, precision, piece)
        for peer, file, precision in loads
        for piece in pieces
    ]

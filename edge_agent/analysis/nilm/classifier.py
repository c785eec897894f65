"""Running ONNX graphs with onnxruntime: a network, or the boosted trees of a model in format 1."""

import os

# onnxruntime reads this as it loads; its own switch comes too late.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from wattsift_proto.contract.archive import Refused

INPUT = "rows"
OUTPUT = "score"


def open_session(content: bytes, *, fused: bool) -> onnxruntime.InferenceSession:
    """Load a graph to run on one thread. If `fused`, neighbouring operations are joined where that is faster."""
    options, levels = onnxruntime.SessionOptions(), onnxruntime.GraphOptimizationLevel
    # One thread also fixes the order of the sums. An arena for each session would never give its memory back.
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    options.graph_optimization_level = levels.ORT_ENABLE_ALL if fused else levels.ORT_DISABLE_ALL
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])


class TreeEnsemble:
    """An ensemble that gives a number from 0 to 1 for each row of features. Raises Refused if it cannot be run."""

    def __init__(self, content: bytes, features: int) -> None:
        try:
            self._session = open_session(content, fused=False)
            self(np.zeros((1, features), np.float32))
        except Exception as error:  # onnxruntime's errors have no common base
            raise Refused("malformed", f"the model's trees cannot be run: {error}") from error

    def __call__(self, rows: NDArray[np.float32]) -> NDArray[np.float32]:
        score: NDArray[np.float32] = self._session.run([OUTPUT], {INPUT: rows})[0].reshape(len(rows))
        # In double precision, processors that differ in the last bit of exp still round to the same result.
        return np.asarray(1 / (1 + np.exp(-score.astype(np.float64))), np.float32)

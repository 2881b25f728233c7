"""Which tensors the CPU kernels accept, and their conversion for the compiled loops."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

LANE_COUNT = 8
"""The number of adjacent channels that the compiled loops process at once."""

# The compiled loops run on one thread. With more threads than this, torch's parallel operators overtake them.
_MAX_THREADS_FOR_COMPILED_LOOPS = 4


def _is_cpu_float32(x: Tensor) -> bool:
    return x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")


def is_cpu_inference(x: Tensor) -> bool:
    """Return whether `x` is processed in float32 on a CPU, without gradients."""
    return _is_cpu_float32(x) and not torch.is_grad_enabled()


def can_use_compiled_loops(x: Tensor) -> bool:
    """Return whether the compiled loops can read `x` and are faster than torch's operators."""
    return _is_cpu_float32(x) and torch.get_num_threads() <= _MAX_THREADS_FOR_COMPILED_LOOPS


def is_compiled_inference(x: Tensor) -> bool:
    """Return whether `x` can use the compiled loops that have no backward pass: gradients are disabled."""
    return can_use_compiled_loops(x) and not torch.is_grad_enabled()


def to_array(x: Tensor) -> NDArray[np.float32]:
    """Return a C-contiguous array that shares the memory of `x` if that is contiguous."""
    return x.detach().contiguous().numpy()

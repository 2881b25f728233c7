"""Reading MatConvNet networks from MATLAB `.mat` files without MATLAB."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hdrbench.errors import InputError


def read_matconvnet(path: Path) -> dict[str, Tensor]:
    """Read the convolutions of a MatConvNet `SimpleNN` that is stored in the variable `net`.

    Returns:
        `layers.INDEX.weight` (height, width, in, out) and `layers.INDEX.bias` (out,) for each layer that has weights.
        INDEX counts all layers from 0.

    Raises:
        InputError: The file is corrupt, is in the HDF5-based format 7.3, or holds no such network in CPU arrays.
    """
    tensors: dict[str, Tensor] = {}
    try:
        for index, cell in enumerate(_load_net_variable(path).item().layers.flat):
            weights = getattr(cell.item(), "weights", np.empty(0)).ravel()
            if weights.size:
                kernel, bias = (_convert_array(array, path) for array in weights)
                tensors |= {f"layers.{index}.weight": kernel, f"layers.{index}.bias": bias.flatten()}
    except InputError:
        raise
    except AttributeError, ValueError:
        raise InputError(f"{path}: `net` is not a MatConvNet network with `layers` and their `weights`") from None
    return tensors


def _load_net_variable(path: Path) -> Any:
    from scipy.io import loadmat

    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            variables = loadmat(file, variable_names=["net"], struct_as_record=False)
    except NotImplementedError:
        raise InputError(f"{path}: MAT-file version 7.3 is not supported; save the network with -v7") from None
    except Exception:  # SciPy raises many exception types for a corrupt file.
        raise InputError(f"{path}: truncated, corrupt or not a MAT-file") from None
    if "net" not in variables:
        raise InputError(f"{path}: has no variable named `net`")
    return variables["net"]


def _convert_array(array: Any, path: Path) -> Tensor:
    if array.dtype.kind != "f":
        raise InputError(
            f"{path}: the weights are not floating-point arrays. If they are gpuArray objects, "
            "save the result of vl_simplenn_move(net, 'cpu') in MATLAB"
        )
    return torch.from_numpy(np.ascontiguousarray(array, np.float32))

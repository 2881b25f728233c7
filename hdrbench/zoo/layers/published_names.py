"""Converting the tensor names and layouts of published checkpoints to those of the zoo's modules."""

import re
from collections.abc import Mapping

from torch import Tensor

_TENSORFLOW_LEAF_NAMES = {
    **dict.fromkeys(("kernel", "weights", "w", "W_conv2d", "gamma"), "weight"),
    **dict.fromkeys(("biases", "b_conv2d", "beta"), "bias"),
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
}


def rename_tensors(tensors: Mapping[str, Tensor], substitutions: Mapping[str, str]) -> dict[str, Tensor]:
    """Apply `re.sub(pattern, replacement)` to every name, for each item of `substitutions` in order."""

    def rename_tensor(name: str) -> str:
        for pattern, replacement in substitutions.items():
            name = re.sub(pattern, replacement, name)
        return name

    return {rename_tensor(name): tensor for name, tensor in tensors.items()}


def has_tensorflow_names(tensors: Mapping[str, Tensor]) -> bool:
    """Return whether the names are TensorFlow's, which separate scopes with slashes."""
    return any("/" in name for name in tensors)


def convert_kernel_layout(tensor: Tensor) -> Tensor:
    """Convert a (height, width, in, out) or (in, out) kernel to torch's layout. Other ranks are unchanged."""
    if tensor.ndim == 4:
        return tensor.permute(3, 2, 0, 1)
    return tensor.T if tensor.ndim == 2 else tensor


def convert_tensorflow_scope(variables: Mapping[str, Tensor], scope: str) -> dict[str, Tensor]:
    """Return the variables below `scope` with torch's separators, leaf names and layouts, without the scope."""
    converted = {}
    for name, variable in variables.items():
        if name.startswith(f"{scope}/"):
            *modules, leaf = name.removeprefix(f"{scope}/").split("/")
            converted[".".join([*modules, _TENSORFLOW_LEAF_NAMES.get(leaf, leaf)])] = convert_kernel_layout(variable)
    return converted


def select_tensors(tensors: Mapping[str, Tensor], expected: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Drop the tensors whose names are not in `expected`, for checkpoints that also store training state."""
    return {name: tensor for name, tensor in tensors.items() if name in expected}

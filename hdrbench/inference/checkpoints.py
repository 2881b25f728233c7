"""Reading weights as their authors published or trained them, without running anything that a file holds."""

import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

from hdrbench.console import format_names
from hdrbench.errors import InputError
from hdrbench.inference import restricted_pickle
from hdrbench.inference.matconvnet import read_matconvnet
from hdrbench.inference.tensorflow_checkpoint import is_tensorflow_checkpoint, read_tensorflow_checkpoint
from hdrbench.zoo.network import Network

# The keys under which training scripts store the weights, in order of preference.
_CONTAINER_KEYS = ("state_dict", "model_state_dict", "model", "params_ema", "params", "net", "network")
# DataParallel prefixes every name with `module.`, and torch.compile inserts `_orig_mod.` at any level.
_WRAPPER_PATTERN = re.compile(r"^(?:module\.|_orig_mod\.)+|(?<=\.)_orig_mod\.")
_HEADER_BYTE_COUNT = 32
_ADVICE = "Save the weights alone with torch.save(model.state_dict(), FILE)"


def _read_content(path: Path) -> Any:
    """Return the content of a checkpoint file. Its first bytes, not its suffix, determine the format."""
    with path.open("rb") as file:
        header = file.read(_HEADER_BYTE_COUNT)
        if header.startswith(b"\x80") and restricted_pickle.LEGACY_TORCH_MAGIC in header:
            file.seek(0)
            return restricted_pickle.read_legacy_torch(file)
    if header.startswith(b"MATLAB"):
        return read_matconvnet(path)
    if header.startswith(b"version https://git-lfs"):
        raise InputError(f"{path}: a Git LFS pointer, not the checkpoint; fetch the file with `git lfs pull`")
    if header[4:9] == b"\0\0\0\0{":
        return safetensors.torch.load_file(path)
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
        if "params.npy" in names:
            with archive.open("params.npy") as member:
                return restricted_pickle.read_array_list(member)
        if any(name.endswith("/constants.pkl") for name in names):
            raise InputError(f"{path}: a TorchScript program, and loading it could run code. {_ADVICE}")
        [pickle_name] = [name for name in names if name.endswith("/data.pkl")]
        return restricted_pickle.read_torch_archive(archive, pickle_name)


def _has_named_tensors(value: object) -> bool:
    return isinstance(value, Mapping) and any(isinstance(item, Tensor) for item in value.values())


def _select_state_dict(content: Any, path: Path) -> Mapping[Any, Any]:
    """Return the dict of weights in a checkpoint's content, which may also hold other training state."""
    if isinstance(content, restricted_pickle.Placeholder) and not content:
        raise InputError(f"{path}: holds a pickled {type(content).__name__}, and loading it could run code. {_ADVICE}")
    if isinstance(content, Mapping):
        nested_keys = [key for key, value in content.items() if _has_named_tensors(value)]
        known_keys = [key for key in _CONTAINER_KEYS if key in nested_keys]
        if known_keys or len(nested_keys) == 1:
            state_dict: Mapping[Any, Any] = content[(known_keys or nested_keys)[0]]
            return state_dict
        if nested_keys:
            raise InputError(f"{path}: holds several sets of weights ({format_names(nested_keys)}). {_ADVICE}")
        if _has_named_tensors(content):
            return content
    raise InputError(f"{path}: holds no named tensors. {_ADVICE}")


def read_tensors(path: Path) -> dict[str, Tensor]:
    """Read the weights of a checkpoint.

    Args:
        path: A safetensors, `torch.save`, MatConvNet or HDRCNN `.npz` file, or a TensorFlow checkpoint.

    Returns:
        The tensors by name, on the CPU, without the prefixes that DataParallel and `torch.compile` add.

    Raises:
        InputError: The file is unreadable or damaged, holds no weights, or asks to call a function.
    """
    if is_tensorflow_checkpoint(path):
        return read_tensorflow_checkpoint(path)
    try:
        content = _read_content(path)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or 'truncated or damaged'}") from None
    except restricted_pickle.RefusedCallError as error:
        raise InputError(f"{path}: loading it would call {error}, which could run code. {_ADVICE}") from None
    except Exception:  # each format raises its own exception types for damage
        raise InputError(f"{path}: truncated, damaged or not a checkpoint") from None
    items = _select_state_dict(content, path).items()
    return {_WRAPPER_PATTERN.sub("", str(name)): value for name, value in items if isinstance(value, Tensor)}


def _match_names(network: Network, stored: Mapping[str, Tensor], path: Path) -> dict[str, Tensor]:
    """Return `stored` under the network's names, without the prefix of an enclosing module such as Lightning's."""
    expected = network.get_source_module().state_dict()
    full_names = {_WRAPPER_PATTERN.sub("", name): name for name in expected}

    def convert(prefix: str) -> dict[str, Tensor]:
        selected = {name.removeprefix(prefix): tensor for name, tensor in stored.items() if name.startswith(prefix)}
        unwrapped = {_WRAPPER_PATTERN.sub("", name): tensor for name, tensor in selected.items()}
        converted = {full_names.get(name, name): value for name, value in network.convert_state_dict(unwrapped).items()}
        return converted | {name: value for name, value in expected.items() if name.endswith("num_batches_tracked")}

    unprefixed = convert("")
    if expected.keys() <= unprefixed.keys():
        return unprefixed
    matches: dict[str, dict[str, Tensor]] = {}
    for prefix in sorted({".".join(name.split(".")[:depth]) + "." for name in stored for depth in (1, 2)}):
        if not prefix.startswith(tuple(matches)) and expected.keys() <= (tensors := convert(prefix)).keys():
            matches[prefix] = tensors
    if len(matches) > 1:
        raise InputError(f"{path}: holds several sets of weights ({format_names(matches)}). {_ADVICE}")
    return next(iter(matches.values()), unprefixed)


def load_weights(network: Network, path: Path, model_name: str) -> None:
    """Set every tensor of `network` from the checkpoint at `path`.

    Raises:
        InputError: The checkpoint is unreadable, or has missing, unexpected, misshapen or non-finite tensors.
    """
    module = network.get_source_module()
    found, expected = _match_names(network, read_tensors(path), path), module.state_dict()
    common_names = [name for name in expected if name in found]
    mismatches = {
        "missing": [name for name in expected if name not in found],
        "not expected": [name for name in found if name not in expected],
        "of another shape": [
            f"{name} {tuple(found[name].shape)} for {tuple(expected[name].shape)}"
            for name in common_names
            if found[name].shape != expected[name].shape
        ],
        "not finite": [
            name for name in common_names if expected[name].isfinite().all() and not found[name].isfinite().all()
        ],
    }
    if problems := [f"{kind}: {format_names(names, 3)}" for kind, names in mismatches.items() if names]:
        raise InputError(f"{path} does not hold weights for {model_name}. Tensors {'; '.join(problems)}")
    module.load_state_dict(found)

"""Finding and reading TensorFlow 1 checkpoints in the directories that their authors publish."""

import re
from pathlib import Path, PureWindowsPath

import numpy as np
import torch
from torch import Tensor

from hdrbench.console import format_names
from hdrbench.errors import InputError
from hdrbench.files import read_text
from hdrbench.inference.tensorflow_bundle import read_bundle

_INVERSE_EMOR_FILE = "invemor.txt"
_EMOR_SAMPLE_COUNT, _EMOR_COMPONENT_COUNT = 1024, 11


def is_tensorflow_checkpoint(path: Path) -> bool:
    """Return whether `path` is a directory, a `.index` file or the prefix of one."""
    return path.is_dir() or _get_index_path(path).is_file()


def read_tensorflow_checkpoint(path: Path) -> dict[str, Tensor]:
    """Read the variables of one or more checkpoints, without the optimizer's state.

    Args:
        path: A `.index` file, its prefix, or a directory that is searched recursively.

    Returns:
        Tensors by variable name, in TensorFlow's axis order. If several subdirectories hold checkpoints, each name is
        prefixed with `SUBDIRECTORY:`. SingleHDR's `invemor.txt` adds `inverse_emor.g0` and `inverse_emor.hinv`.

    Raises:
        InputError: There is no checkpoint, the choice between checkpoints is ambiguous, or a file is invalid.
    """
    if not path.is_dir():
        return _read_variables(_get_index_path(path))
    directories = sorted({index_path.parent for index_path in path.rglob("[!.]*.index")})
    if not directories:
        raise InputError(f"{path}: this directory holds no TensorFlow checkpoint (a .index file with its .data files)")
    if len({directory.name for directory in directories}) < len(directories):
        raise InputError(f"{path}: several checkpoint directories have the same name; pass one of them")
    tensors: dict[str, Tensor] = {}
    for directory in directories:
        prefix = f"{directory.name}:" if len(directories) > 1 else ""
        tensors |= {prefix + name: value for name, value in _read_variables(_choose_index_path(directory)).items()}
    if basis_path := min(path.rglob(_INVERSE_EMOR_FILE), default=None):
        tensors |= read_inverse_emor(basis_path)
    return tensors


def read_inverse_emor(path: Path) -> dict[str, Tensor]:
    """Read Grossberg and Nayar's basis of inverse camera response curves.

    Returns:
        The mean curve `inverse_emor.g0` (1024,) and the first principal components `inverse_emor.hinv` (1024, 11).

    Raises:
        InputError: A section is missing or does not consist of 1024 numbers.
    """
    _, *headings_and_bodies = re.split(r"^(\S+?) *=", read_text(path), flags=re.MULTILINE)
    sections = dict(zip(headings_and_bodies[::2], headings_and_bodies[1::2], strict=True))

    def parse_section(heading: str) -> Tensor:
        try:
            return torch.from_numpy(np.array(sections[heading].split(), np.float32).reshape(_EMOR_SAMPLE_COUNT))
        except KeyError, ValueError:
            raise InputError(f"{path}: expected a section {heading!r} with {_EMOR_SAMPLE_COUNT} numbers") from None

    components = [parse_section(f"hinv({index + 1})") for index in range(_EMOR_COMPONENT_COUNT)]
    return {"inverse_emor.g0": parse_section("g0"), "inverse_emor.hinv": torch.stack(components, 1)}


def _get_index_path(path: Path) -> Path:
    return path if path.suffix == ".index" else Path(f"{path}.index")


def _choose_index_path(directory: Path) -> Path:
    """Return the only `.index` file in `directory`, or the one that its `checkpoint` state file names."""
    index_paths = sorted(directory.glob("[!.]*.index"))
    if len(index_paths) == 1:
        return index_paths[0]
    state_path = directory / "checkpoint"
    state = read_text(state_path) if state_path.is_file() else ""
    if latest := re.search(r'^model_checkpoint_path: *"(.+)"', state, flags=re.MULTILINE):
        return directory / f"{PureWindowsPath(latest[1]).name}.index"  # PureWindowsPath accepts both separators.
    names = format_names([index_path.name for index_path in index_paths], 3)
    raise InputError(f"{directory}: holds several checkpoints ({names}); pass one .index file")


def _read_variables(index_path: Path) -> dict[str, Tensor]:
    arrays = read_bundle(index_path, lambda name: not name.endswith(("/Adam", "/Adam_1")))
    return {name: torch.from_numpy(array) for name, array in arrays.items()}

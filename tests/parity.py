"""Parity cases: the output of a network's official code for seeded weights in its published checkpoint layout.

A case is `fixtures/parity/NAME.npz`. It holds the input codes (`ldr`), any exposure values in stops (`ev`), the
official output (`hdr`) and a JSON `layout`. The layout names the repository and commit that made the output, and lists
each tensor's name, shape and role. The weights are not stored: they are generated from the layout and its seed.
"""

import hashlib
import json
import math
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

CASE_DIRECTORY = Path(__file__).parent / "fixtures" / "parity"
MASKED_LOGIT = -100
CENTER_AND_RADIUS_BY_ROLE = {
    "bias": (0, 0.1),
    "norm_scale": (1, 0.25),
    "running_mean": (0, 0.2),
    "running_var": (1, 0.5),
    "prelu": (0.2, 0.15),
    "position_bias": (0, 1.5),
    "temperature": (3, 1),
}


@dataclass
class ParityCase:
    layout: dict
    arrays: dict
    frames: np.ndarray
    times: np.ndarray | None

    def generate_weights(self):
        """Return the arrays by published name, in file order, after checking them against the recorded digest."""
        weights = {entry["name"]: generate_tensor(entry, self.layout["seed"]) for entry in self.layout["tensors"]}
        digest = hashlib.sha256()
        for array in weights.values():
            digest.update(array.tobytes())
        assert digest.hexdigest() == self.layout["sha256"]
        return weights

    def write_torch_checkpoint(self, path):
        """Save the weights with `torch.save`, under the prefix and the container key that the authors use."""
        prefix, container_key = (self.layout["checkpoint"][key] for key in ("name_prefix", "container_key"))
        state = {prefix + name: torch.from_numpy(array) for name, array in self.generate_weights().items()}
        torch.save({container_key: state, "epoch": 3, "best": np.float64(44)} if container_key else state, path)
        return path


def load_parity_case(name):
    with np.load(CASE_DIRECTORY / f"{name.replace('-', '_')}.npz") as file:
        arrays = dict(file)
    frames = (arrays["ldr"] / np.iinfo(arrays["ldr"].dtype).max).astype(np.float32)
    times = 2.0 ** arrays["ev"] if "ev" in arrays else None
    return ParityCase(json.loads(arrays.pop("layout").item()), arrays, frames, times)


def generate_tensor(entry, seed):
    shape, role = entry["shape"], entry["role"]
    if role == "position_index":
        return build_position_index(window=math.isqrt(shape[0]))
    if role == "shift_mask":
        return build_shift_mask(windows_per_side=math.isqrt(shape[0]), window=math.isqrt(shape[1]))
    if role == "weight":
        center, radius = 0, entry["gain"] * math.sqrt(3 / entry["fan_in"])
    else:
        center, radius = CENTER_AND_RADIUS_BY_ROLE[role]
    noise = generate_uniform_noise(f"{seed}:{entry['name']}", math.prod(shape))
    return (center + radius * noise).astype(np.float32).reshape(shape)


def generate_uniform_noise(key, count):
    """Return values in [-1, 1) from the top 24 bits of SplitMix64, whose counter starts at the key's CRC-32."""
    first_counter = (zlib.crc32(key.encode()) << 32) + 1
    state = np.arange(first_counter, first_counter + count, dtype=np.uint64)
    state *= 0x9E3779B97F4A7C15
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state ^= state >> shift
        state *= multiplier
    return (state >> 40) / 2**23 - 1  # SplitMix64's last xorshift leaves the top 24 bits unchanged


def build_position_index(window):
    coordinates = np.indices((window, window), np.int64).reshape(2, -1)
    row_offsets, column_offsets = coordinates[:, :, None] - coordinates[:, None] + window - 1
    return row_offsets * (2 * window - 1) + column_offsets


def build_shift_mask(windows_per_side, window):
    side = windows_per_side * window
    bands = np.digitize(np.arange(side), [side - window, side - window // 2])
    regions = (3 * bands[:, None] + bands).reshape(windows_per_side, window, windows_per_side, window)
    regions = regions.transpose(0, 2, 1, 3).reshape(-1, window**2)
    return np.where(regions[:, :, None] == regions[:, None], 0, MASKED_LOGIT).astype(np.float32)

"""The memory that scoring needs, so that an image that is too large is refused before it is read."""

from pathlib import Path

from hdrbench.catalog.protocol_card import ProtocolCard
from hdrbench.errors import InputError
from hdrbench.scoring.metric_registry import get_metric

# The interpreter and its libraries, without and with torch.
_PROCESS_BYTES, _TORCH_PROCESS_BYTES = 250_000_000, 900_000_000
# Measured peaks, with both images, by the extra that a metric needs. That of pyiqa is for the protocol `si-hdr`.
_BYTES_PER_PIXEL = {"": 120, "cvvdp": 550, "pyiqa": 270}
_CGROUP_MEMORY_LIMIT_PATH = Path("/sys/fs/cgroup/memory.max")


def estimate_scoring_memory(protocol: ProtocolCard, pixel_count: int) -> int:
    """Estimate the peak bytes of a process that scores one pair with `Scorer(..., low_memory=True)`."""
    extras = {get_metric(key).extra for key in protocol.metrics}
    process_bytes = _TORCH_PROCESS_BYTES if any(extras) else _PROCESS_BYTES
    return process_bytes + pixel_count * max(_BYTES_PER_PIXEL[extra] for extra in extras)


def get_available_memory() -> int:
    """Return the bytes that can be allocated without swapping, within the container's limit if there is one."""
    import psutil

    available = int(psutil.virtual_memory().available)
    limit = _CGROUP_MEMORY_LIMIT_PATH.read_text().strip() if _CGROUP_MEMORY_LIMIT_PATH.is_file() else ""
    return min(available, int(limit)) if limit.isdigit() else available


def count_pairs_that_fit(protocol: ProtocolCard, height: int, width: int) -> int:
    """Count how many pairs of this size can be scored at the same time.

    Raises:
        InputError: If not even one fits in the available memory.
    """
    required, available = estimate_scoring_memory(protocol, height * width), get_available_memory()
    if required > available:
        raise InputError(
            f"scoring {width}x{height} pixels needs about {required / 1e9:.1f} GB of memory, but only "
            f"{available / 1e9:.1f} GB is available; free some memory, or crop both images"
        )
    return available // required

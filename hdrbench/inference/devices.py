"""Choosing the device on which networks and metrics run."""

from pathlib import Path

from hdrbench.errors import InputError


def _may_have_cuda_driver() -> bool:
    """Return False on a Linux system without NVIDIA's or WSL's driver, which spares the import of torch."""
    return Path("/proc/driver/nvidia").exists() or Path("/dev/dxg").exists() or not Path("/proc").exists()


def choose_device(name: str | None) -> str:
    """Return the name of a working torch device. None and "auto" mean CUDA if it is available, else the CPU.

    Raises:
        InputError: The named device does not exist or does not work.
    """
    is_automatic = name in (None, "auto")
    if name == "cpu" or (is_automatic and not _may_have_cuda_driver()):
        return "cpu"
    import torch

    if is_automatic:
        return "cuda" if torch.cuda.is_available() else "cpu"
    try:
        torch.ones(1, device=name).cpu()
    except RuntimeError, AssertionError, ImportError:
        raise InputError(f"device {name!r} is not available here; use cpu, or cuda with a working GPU") from None
    return str(name)

"""A training run's curves, as CSV and as an image."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict

from matplotlib.figure import Figure

from hdrbench.files import format_csv, write_atomically, write_file
from hdrbench.processes import defer_keyboard_interrupt


class CurvePoint(TypedDict):
    """The result of one validation. Checkpoints and `curves.csv` store these keys."""

    step: int
    seconds: float
    loss: float
    psnr_mu: float


@defer_keyboard_interrupt()  # matplotlib can swallow a KeyboardInterrupt
def write_curves(directory: Path, curve: Sequence[CurvePoint]) -> None:
    """Write `curves.csv` and `curves.png` into `directory`."""
    write_file(directory / "curves.csv", format_csv(["step", "seconds", "loss", "psnr_mu"], curve))
    series = {
        "training loss": [point["loss"] for point in curve],
        "validation PSNR-mu (dB)": [point["psnr_mu"] for point in curve],
    }
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    for index, (label, values) in enumerate(series.items(), 1):
        axes = figure.add_subplot(1, len(series), index, xlabel="step", ylabel=label)
        axes.plot([point["step"] for point in curve], values, marker=".")
        axes.grid(alpha=0.3)
    with write_atomically(directory / "curves.png") as temporary_path:
        figure.savefig(temporary_path, dpi=110)

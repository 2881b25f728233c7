"""`hdrbench profile`."""

import re
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from hdrbench.cli import options
from hdrbench.console import escape_unprintable, print_message
from hdrbench.errors import InputError
from hdrbench.files import format_json

if TYPE_CHECKING:
    from hdrbench.inference.profiling import Profile

_MAX_PIXEL_COUNT = 200_000_000
_TABLE_HEADER = (
    "| Model | Device | Frames | Parameters | GMACs | MACs/pixel | Latency (ms) | Frames/s | Peak memory (MB) |\n"
    "|---|---|--:|--:|--:|--:|--:|--:|--:|"
)


def profile(
    models: Annotated[list[str], Argument(metavar="MODEL...", help="Model ids, cards or ONNX files.")],
    size: Annotated[str, Option(metavar="WxH", help="The width and the height of the image.")] = "1920x1080",
    as_json: Annotated[bool, Option("--json", help="Print a JSON list instead of a table.")] = False,
    device: options.Device = None,
    threads: options.Threads = None,
) -> None:
    """Measure each model's parameters, multiply-accumulates, latency and peak memory at one image size."""
    from hdrbench.processes import limit_threads

    limit_threads(threads)
    from hdrbench.inference.loading import parse_model_id
    from hdrbench.inference.profiling import profile_model

    width, height = parse_size(size)
    model_ids = options.split_names(models)
    for model_id in model_ids:  # a mistyped name fails before any measurement
        parse_model_id(model_id)
    if not as_json:
        print(_TABLE_HEADER)
    profiles, status = [], 0
    for model_id in model_ids:
        try:
            profiles.append(profile_model(model_id, height, width, device))
        except Exception as error:  # a user's model can raise any type, and the other models are still measured
            print_message(f"error: {model_id}: {str(error) or type(error).__name__}")
            status = max(status, 2 if isinstance(error, InputError) else 1)
            continue
        if not as_json:
            print(format_table_row(profiles[-1]), flush=True)
    if as_json:
        print(format_json([asdict(result) for result in profiles]))
    raise typer.Exit(status)


def parse_size(text: str) -> tuple[int, int]:
    """Return the width and the height in a text such as "1920x1080"."""
    match = re.fullmatch(r"\s*([0-9]{1,9})\s*[xX\N{MULTIPLICATION SIGN}]\s*([0-9]{1,9})\s*", text)
    if not match or not 0 < int(match[1]) * int(match[2]) <= _MAX_PIXEL_COUNT:
        raise InputError(f"--size must be WIDTHxHEIGHT with 1 to {_MAX_PIXEL_COUNT:,} pixels, got {text!r}")
    return int(match[1]), int(match[2])


def format_table_row(result: Profile) -> str:
    """Return a row of the markdown table. A count that is unknown is left empty."""
    memory = f"{result.peak_memory_bytes / 1e6:,.0f}"
    if result.peak_device_memory_bytes:
        memory += f" + {result.peak_device_memory_bytes / 1e6:,.0f} on the GPU"
    cells = [
        escape_unprintable(result.model).replace("|", r"\|"),
        result.device,
        str(result.frames),
        "" if result.parameters is None else f"{result.parameters:,}",
        "" if result.macs is None else f"{result.macs / 1e9:,.2f}",
        "" if result.macs_per_pixel is None else f"{result.macs_per_pixel:,.0f}",
        f"{result.latency_seconds * 1000:,.1f}",
        f"{result.frames_per_second:,.0f}" if result.frames_per_second >= 100 else f"{result.frames_per_second:.3g}",
        memory,
    ]
    return f"| {' | '.join(cells)} |"

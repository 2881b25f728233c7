"""Options that several commands share."""

import math
from pathlib import Path
from typing import Annotated

from typer import Option

from hdrbench.errors import InputError

Models = Annotated[
    list[str] | None,
    Option(metavar="all|ID,...", help="Model ids, groups, cards or ONNX files, each with any :option=value."),
]
Predictions = Annotated[list[str] | None, Option(metavar="NAME=DIR", help="A directory with an HDR file per scene.")]
Datasets = Annotated[list[str] | None, Option(metavar="NAME,...", help="Prepared sets. By default, all.")]
Protocol = Annotated[str | None, Option(metavar="NAME", help="One protocol, by name or card.")]
Out = Annotated[Path, Option(metavar="DIR", help="The directory for the reports.")]
Jobs = Annotated[int | None, Option(min=1, metavar="N", help="Worker processes. By default, one per thread.")]
Threads = Annotated[
    int | None, Option(min=1, metavar="N", help="CPU threads in total. By default, the CPU cores that are available.")
]
NoCache = Annotated[bool, Option("--no-cache", help="Compute every prediction and score again.")]
Device = Annotated[str | None, Option(metavar="D", help="cpu, cuda or cuda:N. By default, cuda if there is one.")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask cluster.")]
Timeout = Annotated[
    float | None,
    Option(metavar="SECONDS", help="For one model on one scene. [default: 300 + 600 per megapixel]"),
]
Stops = Annotated[str | None, Option(metavar="S,...", help="Each frame's exposure in stops, in the frames' order.")]


def split_names(values: list[str] | None) -> list[str]:
    """Return the items of an option that takes a comma-separated list and may be repeated."""
    return [name.strip() for value in values or () for name in value.split(",") if name.strip()]


def parse_assignments(values: list[str] | None, form: str) -> dict[str, str]:
    """Parse a repeated `KEY=VALUE` option. Raises InputError, which shows `form`, for a malformed or repeated key."""
    assignments: dict[str, str] = {}
    for value in values or ():
        key, _, assigned = value.partition("=")
        if not (key and assigned):
            raise InputError(f"{value!r} is not of the form {form}")
        if assignments.setdefault(key, assigned) != assigned:
            raise InputError(f"{key!r} is given twice in {form}")
    return assignments


def parse_number(text: str, option: str) -> float:
    """Parse a finite number. Raises InputError, which names `option`, for anything else."""
    try:
        if math.isfinite(value := float(text.replace("\N{MINUS SIGN}", "-"))):
            return value
    except ValueError:
        pass
    raise InputError(f"{option}: {text!r} is not a number")


def parse_stops(text: str | None) -> list[float] | None:
    """Parse the value of `--stops`, whose numbers are separated by commas or spaces."""
    return None if text is None else [parse_number(word, "--stops") for word in text.replace(",", " ").split()]

"""`hdrbench export`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from hdrbench.cli import options
from hdrbench.console import print_message


def export(
    model: Annotated[str, Argument(help="A network's id or card, with any :option=value.")],
    out: Annotated[Path, Option("--out", "-o", metavar="FILE.onnx", help="The file to write.")],
    weights: Annotated[Path | None, Option(metavar="FILE", help="Other weights in the model's format.")] = None,
    threads: options.Threads = None,
) -> None:
    """Write a network as an ONNX file that takes any image size, after checking the file against torch."""
    from hdrbench.processes import limit_threads

    limit_threads(threads)
    from hdrbench.inference.export import ExportError, export_model

    try:
        metadata, relative_error = export_model(model, out, weights)
    except ExportError as error:
        print_message(f"error: {error}")
        raise typer.Exit(1) from None
    print_message(f"{metadata.source}: the graph equals torch within {relative_error:.1g} (relative RMS error)")
    steps = ["optical flow alignment"] if metadata.align == "flow" else []
    steps += [metadata.external_step.description] if metadata.external_step else []
    for step in steps:
        print_message(f"note: {step} is not in the graph. hdrbench runs it first; another runtime must do so itself")
    print(out)

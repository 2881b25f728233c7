"""`hdrbench train`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from hdrbench.cli import options
from hdrbench.console import print_message

_MAX_DEFAULT_WORKERS = 8


def train(
    recipe: Annotated[str, Argument(help="A TOML file, or the name of a built-in recipe.")],
    name: Annotated[str | None, Option(metavar="ID", help="The new model's id, instead of the recipe's.")] = None,
    data: Annotated[
        str | None,
        Option(metavar="NAME", help="A prepared set, or a stream's dataset or directory, instead of the recipe's."),
    ] = None,
    source_paths: Annotated[
        list[Path] | None,
        Option(
            "--from", metavar="PATH", help="A directory or archive with the stream's dataset, to skip its download."
        ),
    ] = None,
    steps: Annotated[int | None, Option(min=1, metavar="N", help="A budget, instead of the recipe's.")] = None,
    restart: Annotated[
        bool, Option("--restart", help="Start over, replacing this id's checkpoint and weights.")
    ] = False,
    workers: Annotated[
        int | None,
        Option(min=0, metavar="N", help="Processes that simulate a stream. By default, half of the cores, at most 8."),
    ] = None,
    threads: options.Threads = None,
    device: options.Device = None,
) -> None:
    """Train a network. After an interruption, the same command resumes."""
    from hdrbench.processes import limit_threads, retain_freed_memory

    thread_count = limit_threads(threads)
    retain_freed_memory()

    from hdrbench.training.recipe import read_recipe
    from hdrbench.training.runner import train_model
    from hdrbench.training.trainer import DivergedError

    settings = read_recipe(recipe, name=name, data=data, budget={"steps": steps} if steps else None)
    worker_count = min(thread_count // 2, _MAX_DEFAULT_WORKERS) if workers is None else workers
    try:
        card_path = train_model(
            settings, device, restart=restart, source_paths=source_paths or (), worker_count=worker_count
        )
    except DivergedError as error:
        print_message(f"error: {error}")
        raise typer.Exit(1) from None
    print(f"{card_path}\nscore it with: hdrbench run --models {settings.name}")

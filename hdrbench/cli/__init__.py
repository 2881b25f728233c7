"""The `hdrbench` command. Each subcommand imports what it needs when it is called, so that start-up stays short."""

import errno
import io
import os
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from hdrbench.cli import check, export, infer, list_command, prepare, profile, report, reproduce, run, score, train
from hdrbench.console import print_message
from hdrbench.errors import InputError
from hdrbench.version import __version__

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
_COMMANDS: dict[str, Callable[..., None]] = {
    "list": list_command.list_catalog,
    "prepare": prepare.prepare,
    "run": run.run,
    "report": report.report,
    "reproduce": reproduce.reproduce,
    "check": check.check,
    "score": score.score,
    "infer": infer.infer,
    "train": train.train,
    "export": export.export,
    "profile": profile.profile,
}
for name, command in _COMMANDS.items():
    app.command(name)(command)


@app.callback(invoke_without_command=True)
def _handle_global_options(
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Prepare data, run HDR reconstruction models and get scores you can compare.

    Exit status: 0 success, 1 a failed scene or gate, 2 bad input or usage.
    """
    if version:
        print(f"hdrbench {__version__}")
        raise typer.Exit


def main() -> None:
    """Run the command line, and turn expected errors into a message and an exit status."""
    # Matrices here are thin, and OpenBLAS's idle threads would spin on the cores that workers need.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        app(prog_name="hdrbench")
    except InputError as error:
        print_message(f"error: {error}")
        sys.exit(2)
    except MemoryError:
        print_message("error: out of memory")
        sys.exit(1)
    except OSError as error:
        is_disk_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        advice = ". Finished work is kept: free some space and run the command again" if is_disk_full else ""
        location = f"{error.filename}: " if error.filename else ""
        print_message(f"error: {location}{error.strerror or error}{advice}")
        sys.exit(1 if is_disk_full else 2)

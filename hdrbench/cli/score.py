"""`hdrbench score`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from hdrbench.cli import options
from hdrbench.console import escape_unprintable
from hdrbench.errors import InputError
from hdrbench.files import format_json
from hdrbench.processes import limit_threads

_MAP_SUFFIXES = (".png", ".jpg", ".jpeg")


def score(
    test: Annotated[Path, Argument(help="An HDR file, or a directory of them.")],
    reference: Annotated[Path, Argument(help="Its truth, or a directory of truths with the same names.")],
    protocol_name: Annotated[
        str, Option("--protocol", metavar="NAME", help="The protocol. Use `absolute` for files in cd/m2.")
    ] = "standard",
    metrics: Annotated[list[str] | None, Option(metavar="KEY,...", help="Replaces the protocol's metrics.")] = None,
    ppd: Annotated[float | None, Option(help="Replaces the protocol's pixels per degree.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    map_path: Annotated[
        Path | None,
        Option("--map", metavar="PATH", help="Save HDR-VDP's visibility map: a PNG file, or a directory of them."),
    ] = None,
    jobs: options.Jobs = None,
    threads: options.Threads = None,
    device: options.Device = "cpu",
) -> None:
    """Score two HDR files, or two directories, with HDR-VDP and the protocol's other metrics."""
    thread_count = limit_threads(threads)

    from hdrbench.evaluation.file_scoring import score_files
    from hdrbench.inference.devices import choose_device
    from hdrbench.scoring.protocols import override_protocol

    if map_path and not test.is_dir() and map_path.suffix.lower() not in _MAP_SUFFIXES:
        raise InputError(f"{map_path}: the name of the map must end in one of {' '.join(_MAP_SUFFIXES)}")
    protocol = override_protocol(protocol_name, options.split_names(metrics), ppd)
    scores = score_files(
        test, reference, protocol, map_path=map_path, max_workers=jobs or thread_count, device=choose_device(device)
    )
    scores = {escape_unprintable(name): values for name, values in scores.items()}
    means = {key: sum(values[key] for values in scores.values()) / len(scores) for key in protocol.metrics}
    if as_json:
        print(format_json({"protocol": protocol.name, **means, **({"scenes": scores} if test.is_dir() else {})}))
    else:
        rows = [*scores.items(), ("mean", means)] if test.is_dir() else list(scores.items())
        print(f"Protocol {protocol.name}\n\n{_format_table(rows, protocol.metrics)}")


def _format_table(rows: Sequence[tuple[str, Mapping[str, float]]], metric_keys: Sequence[str]) -> str:
    from hdrbench.reporting.markdown import escape_markdown, format_markdown_table
    from hdrbench.scoring.metric_registry import METRICS

    header = ["Scene", *(METRICS[key].label for key in metric_keys)]
    body = [
        [escape_markdown(name), *(METRICS[key].format_value(values[key]) for key in metric_keys)]
        for name, values in rows
    ]
    return format_markdown_table([header, *body], [0])

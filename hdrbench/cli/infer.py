"""`hdrbench infer`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from hdrbench.cli import options
from hdrbench.console import escape_unprintable, print_message, track_progress
from hdrbench.errors import InputError

if TYPE_CHECKING:
    from hdrbench.data.calibration.record import ResponseOption
    from hdrbench.inference.inference_jobs import InferenceJob
    from hdrbench.inference.model import Model
    from hdrbench.video.settings import EncoderSettings


def infer(
    model: Annotated[str, Argument(help="A model id or card, with any :option=value.")],
    inputs: Annotated[
        list[str],
        Argument(
            metavar="FRAME...|DIRECTORY|VIDEO",
            help="A photo, a bracket's frames, a directory, or a video file or stream address.",
        ),
    ],
    out: Annotated[
        str,
        Option(
            "--out",
            "-o",
            metavar="OUT",
            help="An .exr, .hdr, .pfm, .avif or .jpg file; for video, an .mp4, .mov or .mkv file; or a directory.",
        ),
    ],
    stops: options.Stops = None,
    response: Annotated[
        Literal["auto", "gamma", "srgb", "linear"],
        Option(help="The frames' response curve. auto estimates it, and the exposure ratios, from a bracket."),
    ] = "auto",
    align: Annotated[
        Literal["auto", "none"], Option(help="auto aligns a bracket by optical flow, unless the model does so itself.")
    ] = "auto",
    preview: Annotated[bool, Option("--preview", help="Also write a tone-mapped NAME.preview.jpg.")] = False,
    file_format: Annotated[
        Literal["exr", "hdr", "pfm", "avif", "jpg"],
        Option("--format", help="The format of the files in an output directory."),
    ] = "exr",
    codec: Annotated[Literal["hevc", "av1"] | None, Option(help="The video codec. [default: hevc]")] = None,
    transfer: Annotated[
        Literal["pq", "hlg"] | None, Option(help="The video's transfer function; pq is HDR10. [default: pq]")
    ] = None,
    peak: Annotated[
        float | None, Option(metavar="NITS", help="Where HDR10 video is clipped, in cd/m2. [default: 1000]")
    ] = None,
    crf: Annotated[int | None, Option(help="Video quality; lower is better. [default: 18, or 24 for av1]")] = None,
    preset: Annotated[str | None, Option(help="The video encoder's speed. [default: medium, or 8 for av1]")] = None,
    duration: Annotated[float | None, Option(metavar="SECONDS", help="Stop after this much of a video.")] = None,
    weights: Annotated[Path | None, Option(metavar="FILE", help="Other weights in the model's format.")] = None,
    device: options.Device = None,
    threads: options.Threads = None,
) -> None:
    """Turn photos, brackets or video into HDR files. Exposures come from --stops, an exposure file or EXIF."""
    from hdrbench.processes import limit_threads, retain_freed_memory

    limit_threads(threads)
    retain_freed_memory()

    from hdrbench.inference.file_inference import configure_alignment
    from hdrbench.inference.inference_jobs import parse_output_target, plan_inference_jobs
    from hdrbench.inference.loading import load_model
    from hdrbench.inference.model import get_minimum_frame_count
    from hdrbench.video.settings import DEFAULT_PEAK_NITS, EncoderSettings, is_video_source

    if any(map(is_video_source, inputs)):
        if len(inputs) > 1:
            raise InputError(f"a video must be the only input, got {len(inputs)} inputs")
        _reject_options(
            "video", stops=stops, preview=preview or None, response=None if response == "auto" else response
        )
        settings = EncoderSettings(
            codec or "hevc", transfer or "pq", DEFAULT_PEAK_NITS if peak is None else peak, crf, preset
        )
        _run_video_job(load_model(model, weights, device=device), inputs[0], out, settings, duration, f".{file_format}")
        return

    _reject_options("photos", codec=codec, transfer=transfer, peak=peak, crf=crf, preset=preset, duration=duration)
    frame_stops = options.parse_stops(stops)
    target = parse_output_target(out, f".{file_format}", with_preview=preview)
    loaded_model = configure_alignment(load_model(model, weights, device=device), align)
    needs_bracket = get_minimum_frame_count(loaded_model.frames) > 1
    jobs = plan_inference_jobs(
        list(map(Path, inputs)), target, needs_bracket=needs_bracket, has_stops=stops is not None
    )
    raise typer.Exit(_run_image_jobs(loaded_model, jobs, frame_stops, response))


def _reject_options(input_kind: str, **values: object) -> None:
    """Raise InputError for the first of the options `values` that was given."""
    for name, value in values.items():
        if value is not None:
            raise InputError(f"--{name} does not apply to {input_kind}")


def _print_model_failure(model: Model, input_name: object, error: Exception) -> None:
    print_message(f"error: {model.name} failed on {input_name}: {str(error) or 'out of memory'}")


def _run_image_jobs(
    model: Model, jobs: Sequence[InferenceJob], stops: Sequence[float] | None, response: ResponseOption
) -> int:
    """Run every job, also after one has failed, and return the exit status."""
    from hdrbench.inference.file_inference import run_inference

    exit_status = 0
    for job in track_progress(jobs, model.name, len(jobs)) if len(jobs) > 1 else jobs:
        try:
            run_inference(model, job, stops, response)
        except InputError as error:
            print_message(f"error: {error}")
            exit_status = 2
        except (RuntimeError, MemoryError) as error:
            _print_model_failure(model, job.frame_paths[0], error)
            exit_status = max(exit_status, 1)
        else:
            print(escape_unprintable(str(job.output_path)))
    return exit_status


def _run_video_job(
    model: Model, source: str, output: str, settings: EncoderSettings, max_seconds: float | None, frame_suffix: str
) -> None:
    from hdrbench.video.conversion import convert_video
    from hdrbench.video.settings import format_source_name

    try:
        convert_video(model, source, output, settings, max_seconds=max_seconds, frame_suffix=frame_suffix)
    except (RuntimeError, MemoryError) as error:
        _print_model_failure(model, format_source_name(source), error)
        raise typer.Exit(1) from None
    print(escape_unprintable(output))

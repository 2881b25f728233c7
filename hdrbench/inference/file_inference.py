"""Running a model on the files of one scene, and writing its outputs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from hdrbench.console import print_message
from hdrbench.data.calibration.record import ResponseOption
from hdrbench.data.scene import get_reference_index
from hdrbench.data.scene_reader import read_calibrated_bracket
from hdrbench.errors import InputError
from hdrbench.images import write_image
from hdrbench.images.colour import render_preview
from hdrbench.images.display import DISPLAY_SUFFIXES, write_display_image
from hdrbench.inference.inference_jobs import InferenceJob
from hdrbench.inference.model import Model

type AlignOption = Literal["auto", "none"]


def configure_alignment(model: Model, align: AlignOption) -> Model:
    """Return `model` with optical flow in front of it if `align` is "auto" and the model does not align by itself."""
    return replace(model, align="flow") if align == "auto" and not model.aligns_frames else model


def run_inference(
    model: Model, job: InferenceJob, stops: Sequence[float] | None = None, response: ResponseOption = "auto"
) -> None:
    """Read and calibrate the frames of `job`, reconstruct them with `model`, and write the outputs.

    Args:
        model: The model.
        job: The scene's files and output paths.
        stops: The frames' exposures. By default, from exposure files or EXIF.
        response: The frames' response curve, or "auto" to estimate it.

    Raises:
        InputError: The frames or their exposures are invalid, or too few for the model.
    """
    scene, calibration = read_calibrated_bracket(job.output_path.stem, job.frame_paths, stops, response=response)
    if len(scene.frames) > 1:
        print_message(f"{job.output_path}: {calibration.describe()}")
    try:
        image = model.predict(scene.frames, scene.times)
    except InputError as error:
        raise InputError(f"{job.frame_paths[0]}: {error}") from None
    is_for_display = job.output_path.suffix.lower() in DISPLAY_SUFFIXES
    reference_frame = scene.frames[get_reference_index(len(scene.frames))].copy() if is_for_display else None
    del scene  # frees the frames before encoding
    if model.scale == "shortest" and calibration.reference_gain != 1:
        image = image * np.float32(calibration.reference_gain)

    if reference_frame is None:
        write_image(job.output_path, image, mark_generated=True)
    else:
        write_display_image(job.output_path, image, reference_frame)
    if job.preview_path:
        write_image(job.preview_path, render_preview(image), mark_generated=True)

"""Reading a photo or a bracket from its files, as it is or calibrated."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from hdrbench.data.calibration.calibrator import calibrate_frames
from hdrbench.data.calibration.record import Calibration, ResponseOption
from hdrbench.data.exposures.brightness import reconcile_exposures
from hdrbench.data.exposures.sources import find_exposures
from hdrbench.data.scene import MAX_FRAMES, Frames, Scene, get_reference_index, linearize_frame
from hdrbench.data.scene_files import list_files, select_frame_files, select_truth_file
from hdrbench.errors import InputError
from hdrbench.files import PathLike
from hdrbench.images import read_frame, read_hdr_image, read_header
from hdrbench.images.colour import compute_luminance
from hdrbench.images.header import ImageHeader
from hdrbench.images.types import MAX_PIXELS, Image

MAX_BRACKET_PIXELS = 3 * MAX_PIXELS

_CORRELATION_SIZE = (32, 32)
_TRUTH_SCALE_TOLERANCE = 0.25  # stops


def read_scene(folder: PathLike, stops: Sequence[float] | None = None, response: ResponseOption | None = None) -> Scene:
    """Read the bracket in a directory.

    Args:
        folder: A directory with the frames and, optionally, an exposure file and a truth.
        stops: The frames' exposures, in the order of their file names. By default, from an exposure file or EXIF.
        response: "auto" calibrates the frames and their times as `hdrbench infer` does. "gamma", "srgb" or "linear"
            declares the frames' response. By default, they are used as their files declare them.

    Returns:
        The frames (F, H, W, 3), sorted by exposure, their times (shortest = 1), and the truth or None.

    Raises:
        InputError: A file is unreadable, sizes differ, a limit is exceeded, or the exposures are missing or wrong.

    Example:
        >>> import hdrbench, numpy
        >>> for name, code in [("dark", 0.25), ("light", 0.5)]:
        ...     hdrbench.write_image(f"bracket/{name}.png", numpy.full((4, 6, 3), code))
        >>> scene = hdrbench.read_scene("bracket", stops=[-1, 1])
        >>> scene.frames.shape, scene.times.tolist()
        ((2, 4, 6, 3), [1.0, 4.0])
    """
    directory = Path(folder)
    files = list_files(directory)
    if not (paths := select_frame_files(files)):
        raise InputError(f"{directory}: no frames (PNG, TIFF, JPEG, AVIF, HEIC or camera raw files)")
    name, truth_path = directory.resolve().name, select_truth_file(files)
    if response is None:
        return read_bracket(name, paths, stops, truth_path)
    return read_calibrated_bracket(name, paths, stops, truth_path, response)[0]


def read_bracket(
    name: str,
    paths: Sequence[Path],
    stops: Sequence[float] | None = None,
    truth_path: Path | None = None,
    *,
    convert_colour: bool = True,
) -> Scene:
    """Read frames with their declared exposures, without calibration.

    Args:
        name: The scene's name.
        paths: The frames, in any order and from any directories.
        stops: Their exposures, in the order of `paths`. By default, from exposure files or EXIF.
        truth_path: The scene's truth, if it has one.
        convert_colour: If False, the stored codes are kept, whatever colour encoding the files declare.

    Raises:
        InputError: As for `read_scene`. Limits are checked before any frame is decoded.
    """
    headers = _read_headers(paths)
    declared = find_exposures(paths, headers, stops)
    order = np.argsort(declared.stops, kind="stable")
    reference = int(order[get_reference_index(len(paths))])
    frames = _read_frames(paths, headers, reference, convert_colour=convert_colour)

    frame_stops = np.array(reconcile_exposures(declared, frames, paths))
    order = np.argsort(frame_stops, kind="stable")
    if (order != np.arange(len(order))).any():
        frames = frames[order]
    truth = None
    if truth_path:
        truth = read_hdr_image(truth_path)
        _check_same_size(truth, truth_path, frames[0], paths[reference])
    return Scene(name, frames, np.exp2(frame_stops[order] - frame_stops.min()), truth)


def read_calibrated_bracket(
    name: str,
    paths: Sequence[Path],
    stops: Sequence[float] | None = None,
    truth_path: Path | None = None,
    response: ResponseOption = "auto",
) -> tuple[Scene, Calibration]:
    """Read frames as `read_bracket` does, and convert them to gamma 2.2 with measured exposure times.

    A truth in the scale of the shortest frame's declared exposure is rescaled to its measured exposure. A `response`
    other than "auto" replaces both the estimate and what the files declare, and keeps the declared times.

    Returns:
        The scene, and a record of what was found.

    Raises:
        InputError: As for `read_scene`, or `response` is unknown.
    """
    scene = read_bracket(name, paths, stops, truth_path, convert_colour=response == "auto")
    is_decoded_linear = response == "auto" and all(read_header(path).transfer_function == "linear" for path in paths)
    times, calibration = calibrate_frames(scene.frames, scene.times, response, is_decoded_linear=is_decoded_linear)
    truth = scene.truth
    if truth is not None and calibration.reference_gain != 1 and _has_shortest_frame_scale(truth, scene):
        truth = truth / np.float32(calibration.reference_gain)
    return replace(scene, times=times, truth=truth), calibration


def format_size(image: Image) -> str:
    """Format the size of `image` (H, W, 3) as WxH."""
    return f"{image.shape[1]}x{image.shape[0]}"


def _read_headers(paths: Sequence[Path]) -> list[ImageHeader]:
    directory = paths[0].parent
    if len(paths) > MAX_FRAMES:
        raise InputError(f"{directory}: {len(paths)} frames are past the limit of {MAX_FRAMES} for a bracket")
    headers = [read_header(path) for path in paths]
    pixel_count = len(headers) * max(header.width * header.height for header in headers)
    if pixel_count > MAX_BRACKET_PIXELS:
        raise InputError(
            f"{directory}: {len(paths)} frames with {pixel_count / 1e6:.0f} megapixels in all are past the limit of "
            f"{MAX_BRACKET_PIXELS // 10**6} megapixels"
        )
    return headers


def _read_frames(
    paths: Sequence[Path], headers: Sequence[ImageHeader], reference: int, *, convert_colour: bool
) -> Frames:
    reference_frame = read_frame(paths[reference], convert_colour=convert_colour)
    frames = np.empty((len(paths), *reference_frame.shape), np.float32)
    frames[reference] = reference_frame
    reference_frame = frames[reference]  # frees the first copy
    for index, (path, header) in enumerate(zip(paths, headers, strict=True)):
        if index == reference:
            continue
        # A camera's orientation sensor can change its reading during a bracket, while the stored pixels still align.
        orientations = dict.fromkeys([headers[reference].orientation, header.orientation])
        candidates = [read_frame(path, orientation=value, convert_colour=convert_colour) for value in orientations]
        frame = _select_most_similar(candidates, reference_frame)
        _check_same_size(frame, path, reference_frame, paths[reference])
        frames[index] = frame
    return frames


def _select_most_similar(candidates: list[Image], reference_frame: Image) -> Image:
    """Return the candidate with the size of `reference_frame` that correlates best with it, or else the last."""
    same_size = [candidate for candidate in candidates if candidate.shape == reference_frame.shape]
    if len(same_size) < 2:
        return (same_size or candidates)[-1]

    def compute_pattern(frame: Image) -> Image:
        thumbnail = cv2.resize(compute_luminance(frame), _CORRELATION_SIZE, interpolation=cv2.INTER_AREA)
        return np.asarray(thumbnail - thumbnail.mean(), np.float32)

    reference_pattern = compute_pattern(reference_frame)
    return max(same_size, key=lambda candidate: float(np.vdot(compute_pattern(candidate), reference_pattern)))


def _check_same_size(image: Image, path: Path, reference_frame: Image, reference_path: Path) -> None:
    if image.shape != reference_frame.shape:
        raise InputError(f"{path} is {format_size(image)}, but {reference_path} is {format_size(reference_frame)}")


def _has_shortest_frame_scale(truth: Image, scene: Scene) -> bool:
    """Return whether `truth` matches the radiance of the reference frame under the times of `scene`."""
    reference = get_reference_index(len(scene.frames))
    codes, truth = scene.frames[reference, ::4, ::4], truth[::4, ::4]
    is_usable = (codes > 0.1) & (codes < 0.9) & (truth > 0)
    if not is_usable.any():
        return False
    ratios = truth[is_usable] / linearize_frame(codes[is_usable], scene.times[reference])
    return bool(abs(np.log2(np.median(ratios))) < _TRUTH_SCALE_TOLERANCE)

"""Planning `infer`: which of a user's files form a scene, and which paths its outputs may take."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hdrbench.data.exposures.lists import find_list_file
from hdrbench.data.exposures.sources import split_brackets
from hdrbench.data.scene_files import PREVIEW_SUFFIX, has_truth_name, list_files, select_frame_files
from hdrbench.errors import InputError
from hdrbench.files import walk_directories
from hdrbench.images import is_generated_file
from hdrbench.images.display import DISPLAY_SUFFIXES
from hdrbench.images.io import HDR_SUFFIXES

OUTPUT_SUFFIXES = HDR_SUFFIXES + DISPLAY_SUFFIXES


@dataclass(frozen=True)
class InferenceJob:
    """The frames of one scene, and the files to write for it."""

    frame_paths: list[Path]
    output_path: Path
    preview_path: Path | None


@dataclass(frozen=True)
class OutputTarget:
    """Where `infer` writes.

    Attributes:
        path: The one output file, or the directory for a file per scene.
        is_directory: Which of the two it is.
        suffix: The suffix of the files in a directory.
        with_preview: Whether each output gets a tone-mapped JPEG beside it.
    """

    path: Path
    is_directory: bool
    suffix: str
    with_preview: bool


@dataclass(frozen=True)
class _SceneFiles:
    """A scene's frames, and the absolute path, without a suffix, from whose last parts its output is named."""

    frame_paths: list[Path]
    name_path: Path


def parse_output_target(text: str, suffix: str = ".exr", *, with_preview: bool = False) -> OutputTarget:
    """Interpret `text`, the value of `-o`. It is a directory if it exists as one, ends in a slash or has no suffix.

    Raises:
        InputError: `text` names a file in a format that cannot hold the result, or a directory that is a file.
    """
    path = Path(text)
    is_directory = text.endswith(("/", "\\")) or path.is_dir() or not path.suffix
    if is_directory and path.exists() and not path.is_dir():
        raise InputError(f"{path} is a file; -o needs a directory, or a name that ends in {' '.join(OUTPUT_SUFFIXES)}")
    if not is_directory and path.suffix.lower() not in OUTPUT_SUFFIXES:
        raise InputError(
            f"{path}: the result is HDR and cannot be written as {path.suffix}. End the name in one of "
            f"{' '.join(OUTPUT_SUFFIXES)}, or in / for a directory; --preview adds an ordinary JPEG"
        )
    return OutputTarget(path, is_directory, suffix, with_preview)


def plan_inference_jobs(
    inputs: Sequence[Path], target: OutputTarget, *, needs_bracket: bool, has_stops: bool
) -> list[InferenceJob]:
    """Group `inputs` into scenes, and check every output path before anything is written.

    Args:
        inputs: Frames, or one directory.
        target: For one output file, the inputs are one scene. For a directory, each photo or bracket is one.
        needs_bracket: Whether the model takes more than one frame.
        has_stops: Whether the user gave exposures, so that the frames of each directory are one bracket.

    Raises:
        InputError: An input is missing, there are no frames, or an output would replace a file that it must not.
    """
    if missing := [path for path in inputs if not path.exists()]:
        raise InputError(f"{missing[0]}: no such file or directory")
    if len(inputs) > 1 and any(path.is_dir() for path in inputs):
        raise InputError("give frames or one directory, not several directories or both")

    if target.is_directory:
        scenes = _find_scenes(inputs, needs_bracket=needs_bracket, has_stops=has_stops)
        groups = [scene.frame_paths for scene in scenes]
        output_paths = [target.path / f"{name}{target.suffix}" for name in _choose_unique_names(scenes)]
    else:
        groups = [select_frame_files(list_files(inputs[0])) if inputs[0].is_dir() else list(inputs)]
        output_paths = [target.path]
    if not any(groups):
        raise InputError(f"{inputs[0]}: no frames (PNG, TIFF, JPEG, AVIF, HEIC or camera raw files) in it")

    jobs = [
        InferenceJob(frame_paths, path, path.with_suffix(PREVIEW_SUFFIX) if target.with_preview else None)
        for frame_paths, path in zip(groups, output_paths, strict=True)
    ]
    _check_output_paths(jobs, target)
    return jobs


def _find_scenes(inputs: Sequence[Path], *, needs_bracket: bool, has_stops: bool) -> list[_SceneFiles]:
    if inputs[0].is_dir():
        groups = [(select_frame_files(files), files) for _, files in walk_directories(inputs[0])]
    else:
        groups = [(list(inputs), [])]

    scenes = []
    for frame_paths, files in groups:
        if not frame_paths:
            continue
        is_bracket = len(frame_paths) > 1 and (has_stops or needs_bracket or _has_exposure_list(files))
        if not is_bracket:
            brackets = [[path] for path in frame_paths]
        else:
            brackets = [frame_paths] if has_stops else split_brackets(frame_paths)
        if is_bracket and len(brackets) == 1:
            scenes.append(_SceneFiles(frame_paths, frame_paths[0].resolve().parent))
        else:
            scenes += [_SceneFiles(paths, paths[0].absolute().with_suffix("")) for paths in brackets]
    return scenes


def _has_exposure_list(files: Sequence[Path]) -> bool:
    return any(find_list_file([path]) for path in files)


def _choose_unique_names(scenes: Sequence[_SceneFiles]) -> list[str]:
    """Name each scene by the fewest trailing parts of its path that tell all scenes apart, in any letter case."""
    part_lists = [scene.name_path.parts[1:] for scene in scenes]
    names: list[str] = []
    for depth in range(1, max(map(len, part_lists), default=0) + 1):
        names = ["_".join(parts[-depth:]) for parts in part_lists]
        if len(set(map(str.casefold, names))) == len(names):
            return names
    counts = Counter(map(str.casefold, names))
    for scene, name in zip(scenes, names, strict=False):
        if counts[name.casefold()] > 1:
            raise InputError(
                f"two inputs are called {scene.name_path.name}, so their results would overwrite each other"
            )
    return ["scene" for _ in scenes]  # only a bracket in the root directory has no name


def _check_output_paths(jobs: Sequence[InferenceJob], target: OutputTarget) -> None:
    """Allow only new files, earlier outputs, and the file that the user named unless it is an input or a truth."""
    input_ids = {_get_file_id(path) for job in jobs for path in job.frame_paths}
    for path in (path for job in jobs for path in (job.output_path, job.preview_path) if path and path.exists()):
        is_input = _get_file_id(path) in input_ids
        if not is_input and is_generated_file(path):
            continue
        if is_input or has_truth_name(path) or path.parent.name == "HDR_gt":
            raise InputError(f"{path} is an input or a truth, and would be overwritten; choose another -o")
        if path != target.path:
            raise InputError(
                f"{path} is not marked as an output of hdrbench, so it may be an input or a truth, and would be "
                "overwritten; choose another -o, or delete it"
            )


def _get_file_id(path: Path) -> tuple[int, int] | Path:
    """Identify a file through links and letter case. A broken link fails later, with its own scene."""
    if not path.exists():
        return path
    status = path.stat()
    return status.st_dev, status.st_ino

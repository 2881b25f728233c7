"""Matching LDR inputs with their HDR truths."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from hdrbench.catalog.dataset_card import FileLayout
from hdrbench.console import format_names, print_message
from hdrbench.data.preparation.source import FileTree, Source, search_layout
from hdrbench.errors import InputError
from hdrbench.files import normalize_name
from hdrbench.images import is_generated_file, is_hdr

_ROLE_SUFFIX = re.compile(r"[_-](ldr|hdr|gt|in|input)$", re.IGNORECASE)


def find_pairs(images: FileTree, layout: FileLayout) -> Iterator[Source]:
    """Yield the pairs among `images`. Raises InputError for an input or a truth without exactly one partner."""
    if generated := [path for path in images if is_generated_file(path)]:
        print_message(f"ignoring {format_names(generated)}: written by hdrbench, so neither an input nor a truth")
        ignored = set(generated)
        images = {path: display_path for path, display_path in images.items() if path not in ignored}
    return _find_pairs_by_pattern(images, layout) if layout.inputs else _find_pairs_by_stem(images)


def _find_pairs_by_pattern(images: FileTree, layout: FileLayout) -> Iterator[Source]:
    """Match files whose `scene` groups are equal. A `variant` group distinguishes the inputs of one truth."""

    def select_matches(pattern: str) -> dict[Path, re.Match[str]]:
        return {path: match for path, display in images.items() if (match := search_layout(pattern, display))}

    inputs, truths = select_matches(layout.inputs), select_matches(layout.truths)
    if any("scene" not in match.groupdict() for match in (*inputs.values(), *truths.values())):
        raise InputError("a card's layout.inputs and layout.truths each need a group (?P<scene>...)")
    if not inputs:
        return
    keys = {path: match["scene"] for path, match in (inputs | truths).items()}
    for frame, truth in _match_by_key(list(inputs), list(truths), keys):
        variant = inputs[frame].groupdict().get("variant")
        name = f"{keys[frame]}_{variant}" if variant else keys[frame]
        yield Source(name, images[frame], "pairs", (frame,), truth)


def _find_pairs_by_stem(images: FileTree) -> Iterator[Source]:
    """Match files by stem; else by directory, if each holds one pair; else by stem without `_ldr` or `_hdr`."""
    is_truth = {path: is_hdr(path) for path in images}
    frames = [path for path in images if not is_truth[path]]
    truths = [path for path in images if is_truth[path]]
    frame_directories = sorted(path.parent for path in frames)
    has_one_pair_per_directory = frame_directories == sorted({path.parent for path in truths})
    if {normalize_name(path.stem) for path in frames} & {normalize_name(path.stem) for path in truths}:
        keys = {path: path.stem for path in images}
    elif has_one_pair_per_directory and len(frames) == len(truths):
        keys = {path: path.parent.name for path in images}
    else:
        keys = {path: _ROLE_SUFFIX.sub("", path.stem) for path in images}
    for frame, truth in _match_by_key(frames, truths, keys):
        yield Source(keys[frame], images[frame], "pairs", (frame,), truth)


def _match_by_key(frames: Sequence[Path], truths: Sequence[Path], keys: Mapping[Path, str]) -> list[tuple[Path, Path]]:
    """Pair each frame with the truth of the same key that is nearest in the directory tree."""
    truths_under: dict[tuple[str, Path], list[Path]] = defaultdict(list)
    for truth in truths:
        for directory in truth.parents:
            truths_under[normalize_name(keys[truth]), directory].append(truth)
    pairs, unmatched_frames = [], []
    for frame in frames:
        candidates = (truths_under.get((normalize_name(keys[frame]), directory)) for directory in frame.parents)
        match next(filter(None, candidates), []):
            case []:
                unmatched_frames.append(frame)
            case [truth]:
                pairs.append((frame, truth))
            case several:
                raise InputError(f"{frame}: which of {format_names(several)} is its truth? Keep one")
    if unmatched_frames:
        raise InputError(
            f"no HDR truth of the same name for {format_names(unmatched_frames)}; add it, or pass --exclude"
        )
    if unmatched_truths := sorted(set(truths) - {truth for _, truth in pairs}):
        raise InputError(
            f"no LDR input of the same name for {format_names(unmatched_truths)}; add it, or pass --exclude"
        )
    return pairs

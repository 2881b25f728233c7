"""Finding the sources in a file tree, and giving each a unique name, a split and a family."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from hdrbench.catalog.dataset_card import DatasetCard, FileLayout
from hdrbench.console import replace_unprintable
from hdrbench.data.duplicates import get_family_name
from hdrbench.data.preparation.bracket_layouts import find_brackets
from hdrbench.data.preparation.clip_discovery import find_clips
from hdrbench.data.preparation.pair_matching import find_pairs
from hdrbench.data.preparation.source import FileTree, Source, search_layout
from hdrbench.errors import InputError
from hdrbench.files import normalize_name, read_text
from hdrbench.images import is_hdr
from hdrbench.images.io import has_image_suffix

_SPLIT_DIRECTORY = re.compile(r"(?:^|/)(train|test)(?:ing)?(?:[_ -]?set)?/", re.IGNORECASE)


def find_sources(card: DatasetCard, tree: FileTree, exclude: Sequence[str], origin: object) -> list[Source]:
    """Find the sources of `card` in `tree`, without the files that match a glob pattern in `exclude`.

    Raises:
        InputError: There is no source, which names `origin`; or files are unmatched, or names are ambiguous.
    """
    layout = card.layout
    tree = {
        path: display_path
        for path, display_path in tree.items()
        if not search_layout(layout.skip, display_path) and not _is_excluded(display_path, exclude)
    }
    images = {path: display_path for path, display_path in tree.items() if has_image_suffix(path)}
    if card.source == "radiance":
        description, found = "HDR images", _find_hdr_images(images, _read_file_list(tree, layout), layout)
    elif card.source == "brackets":
        description, found = "directories of frames", find_brackets(images, layout)
    elif card.source == "clips":
        description, found = "directories of frames with truths", find_clips(images)
    else:
        description, found = "LDR/HDR pairs", find_pairs(images, layout)
    sources = [
        replace(source, name=replace_unprintable(source.name), origin=replace_unprintable(source.origin))
        for source in found
    ]
    if not sources:
        raise InputError(f"{origin}: no {description} in the layout of {card.name}. {card.how}".rstrip())
    sources = _assign_splits(sources, layout)
    names = _make_unique_names(sources)
    return [
        replace(source, name=name, family=_get_family(source, card))
        for source, name in zip(sources, names, strict=True)
    ]


def _is_excluded(display_path: str, patterns: Sequence[str]) -> bool:
    if not patterns:
        return False
    path = PurePosixPath(display_path)
    candidates = path, path.with_suffix(""), *path.parents[:-1]
    return any(candidate.match(pattern) for candidate in candidates for pattern in patterns)


def _read_file_list(tree: FileTree, layout: FileLayout) -> set[str]:
    """Return the stems in the dataset's own list of images; empty if it has none."""
    paths = [path for path in tree if path.name.casefold() == layout.file_list.casefold()]
    entries = [entry.replace("\\", "/") for path in paths for entry in read_text(path).split()]
    return {normalize_name(PurePosixPath(entry).stem) for entry in entries}


def _find_hdr_images(images: FileTree, listed_stems: set[str], layout: FileLayout) -> Iterator[Source]:
    candidates = [path for path, display in images.items() if search_layout(layout.truths or ".", display)]
    listed = [path for path in candidates if normalize_name(path.stem) in listed_stems]
    for path in listed or candidates:  # a list that names none of the files is in an unknown format
        if is_hdr(path):
            yield Source(path.stem, images[path], "radiance", (), path)


def _assign_splits(sources: list[Source], layout: FileLayout) -> list[Source]:
    """Apply the card's official split or, without one, that of a tree with `train` and `test` directories."""
    if layout.train:
        splits = ["train" if search_layout(layout.train, f"{source.origin}/") else "test" for source in sources]
    else:
        matches = [_SPLIT_DIRECTORY.findall(f"{source.origin}/") for source in sources]
        splits = [names[-1].lower() if names else "" for names in matches]
        if set(splits) != {"train", "test"}:
            return sources
    return [replace(source, split=split) for source, split in zip(sources, splits, strict=True)]


def _make_unique_names(sources: Sequence[Source]) -> list[str]:
    """Prefix equal names with the directories or suffix that differ, and a training name that a test scene has."""
    namesakes: dict[tuple[str, str], list[int]] = defaultdict(list)
    for index, source in enumerate(sources):
        namesakes[source.split, normalize_name(source.name)].append(index)
    names = [source.name for source in sources]
    for indices in namesakes.values():
        if len(indices) == 1:
            continue
        origins = [PurePosixPath(sources[index].origin) for index in indices]
        components = [[*origin.parts[:-1], origin.suffix[1:]] for origin in origins]
        common = set.intersection(*map(set, components))
        for index, parts in zip(indices, components, strict=True):
            names[index] = "_".join([*(part for part in parts if part not in common), names[index]])
    test_names = {normalize_name(name) for name, source in zip(names, sources, strict=True) if source.split == "test"}
    for index, source in enumerate(sources):
        if source.split == "train" and normalize_name(names[index]) in test_names:
            names[index] = f"train_{names[index]}"
    require_unique_names(names, "sources")
    return names


def require_unique_names(names: Sequence[str], noun: str) -> None:
    """Raise InputError if two of `names` would be one file on a case-insensitive file system."""
    for name, count in Counter(map(normalize_name, names)).items():
        if count > 1:
            raise InputError(f"two {noun} would both be called {name!r}; rename one of their files")


def _get_family(source: Source, card: DatasetCard) -> str:
    match = search_layout(card.layout.family, source.name)
    scope = source.split if source.kind == "radiance" else PurePosixPath(source.origin).parent
    return f"{card.name}/{scope}/{match[0].casefold() if match else get_family_name(source.name)}"

"""`prepare` for models: downloading or copying weights into `HDRBENCH_HOME`."""

import shutil
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath

from hdrbench.catalog.archives import extract_archive
from hdrbench.catalog.cards import Download, Weights, WeightsCard, is_archive_name
from hdrbench.catalog.download import fetch_download
from hdrbench.catalog.model_card import ModelCard
from hdrbench.catalog.weights import get_installation_path, list_weights_files, require_weights, verify_weights
from hdrbench.console import format_names, print_message
from hdrbench.errors import InputError
from hdrbench.files import write_atomically
from hdrbench.paths import get_home_subdirectory


def install_weights(card: ModelCard | WeightsCard, sources: Sequence[Path], load: Callable[[Path], object]) -> Path:
    """Install the card's weights, unless they are installed and `sources` is empty.

    Args:
        card: The card that declares the weights.
        sources: Files, archives or directories to use in place of downloads.
        load: Loads weights from a path, and raises InputError if they do not fit the model.

    Returns:
        The installed file, or the directory of weights in several files.

    Raises:
        InputError: The weights cannot be obtained, do not load, or differ from their declared hashes.
    """
    weights = card.weights
    if weights is None:
        raise InputError(f"{card.name} has no weights to prepare")
    if weights.file and sources:
        raise InputError(f"{card.name} takes its weights from {weights.file}; other weights need a card of their own")
    if not sources:
        try:
            if installed_path := require_weights(card):
                return installed_path
        except InputError:
            if weights.file:
                raise
    if missing := [source for source in sources if not source.exists()]:
        raise InputError(f"{missing[0]}: no such file or directory")
    print_message(f"{card.name}: licence: {card.licence}")
    if not sources and (weights.needs_manual_download or not weights.list_downloads()):
        raise InputError(f"{card.name} has no download URL. {_format_manual_instructions(card, weights)}")
    destination = get_installation_path(card.name, weights)
    install = _install_directory if weights.has_several_files else _install_file
    install(card, weights, sources, load, destination)
    return destination


def _install_file(
    card: ModelCard | WeightsCard,
    weights: Weights,
    sources: Sequence[Path],
    load: Callable[[Path], object],
    destination: Path,
) -> None:
    if len(sources) > 1 or any(source.is_dir() for source in sources):
        raise InputError(f"{card.name} has one file of weights; pass it as --from FILE")
    source = sources[0] if sources else _download(card, weights, weights.list_downloads()[0], load)
    load(source)
    _verify_published(card, weights, source)
    with write_atomically(destination) as temporary_path:
        shutil.copyfile(source, temporary_path)


def _install_directory(
    card: ModelCard | WeightsCard,
    weights: Weights,
    sources: Sequence[Path],
    load: Callable[[Path], object],
    destination: Path,
) -> None:
    candidates = [file for source in sources for file in _list_contents(source)]
    downloaded_paths, selected = [], {}
    for download in weights.list_downloads():
        if is_archive_name(download.file_name):
            if not sources:
                downloaded_paths.append(_download(card, weights, download, extract_archive))
                candidates += _list_contents(downloaded_paths[-1])
        elif given := [file for file in candidates if file.name == download.file_name]:
            selected[download.file_name] = given[0]
        else:
            downloaded_paths.append(_download(card, weights, download, None))
            selected[download.file_name] = downloaded_paths[-1]
    selected |= _select_members(card, weights, candidates)

    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".installing-", dir=destination.parent) as temporary_directory:
        staging = Path(temporary_directory, card.name)
        for relative_path, file in selected.items():
            (staging / relative_path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, staging / relative_path)
        try:
            load(staging)
        except InputError:
            for path in downloaded_paths:
                path.unlink()
            raise
        _verify_published(card, weights, staging)
        if destination.exists():
            destination.replace(Path(temporary_directory, ".replaced"))
        staging.replace(destination)


def _list_contents(source: Path) -> list[Path]:
    return list_weights_files(extract_archive(source) if is_archive_name(source.name) and source.is_file() else source)


def _select_members(card: ModelCard | WeightsCard, weights: Weights, candidates: Sequence[Path]) -> dict[str, Path]:
    """Map the trailing path components that each pattern of `weights.members` matches to the file."""
    selected: dict[str, Path] = {}
    for pattern in weights.members:
        matches = [file for file in candidates if file.absolute().match(pattern)]
        if not matches:
            raise InputError(f"{card.name}: no file matches {pattern}. {_format_manual_instructions(card, weights)}")
        for file in matches:
            relative_path = "/".join(file.absolute().parts[-len(PurePosixPath(pattern).parts) :])
            if selected.setdefault(relative_path, file) != file:
                duplicates = format_names([selected[relative_path], file])
                raise InputError(f"{card.name}: {duplicates} both match {pattern}; pass only one of them with --from")
    return selected


def _download(
    card: ModelCard | WeightsCard, weights: Weights, download: Download, validate: Callable[[Path], object] | None
) -> Path:
    try:
        return fetch_download(download, get_home_subdirectory("downloads") / card.name, validate)
    except InputError as error:
        raise InputError(f"{error}. {_format_manual_instructions(card, weights)}") from None


def _verify_published(card: ModelCard | WeightsCard, weights: Weights, path: Path) -> None:
    try:
        verify_weights(weights, path)
    except InputError as error:
        raise InputError(
            f"{card.name}: {error}. To score other weights, write a card with "
            f'extends = "{card.name}" and their path as `file` under [weights]'
        ) from None


def _format_manual_instructions(card: ModelCard | WeightsCard, weights: Weights) -> str:
    how = weights.how or f"Get the file from {card.homepage}."
    return f"{how} Then run: hdrbench prepare {card.name} --from FILE"

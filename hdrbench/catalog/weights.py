"""Locating and verifying the weights of a card. Weights in several files are a directory."""

from pathlib import Path

from hdrbench.catalog.cards import Weights, WeightsCard
from hdrbench.catalog.model_card import ModelCard
from hdrbench.errors import InputError
from hdrbench.files import compute_digest, walk_directories
from hdrbench.paths import get_home_subdirectory


class MissingWeightsError(InputError):
    """A card's weights are not installed. The message gives the command that installs them."""


def get_installation_path(card_name: str, weights: Weights) -> Path:
    """Return where `prepare` stores weights: under their hash if the card declares it, else under its name."""
    hashes = [download.declared_hash for download in weights.list_downloads()]
    if hashes and all(hashes) and not weights.members:
        return _get_stored_path(compute_digest(hashes) if weights.has_several_files else hashes[0], weights)
    return _get_stored_path(card_name, weights)


def _get_stored_path(stem: str, weights: Weights) -> Path:
    if weights.has_several_files:
        return get_home_subdirectory("weights") / stem
    suffix = Path(weights.download.file_name).suffix if weights.download else ""
    return get_home_subdirectory("weights") / f"{stem}{suffix or '.pth'}"


def get_weights_path(card: ModelCard | WeightsCard) -> Path | None:
    """Return the path of the card's weights, whether or not they exist; None for a method without weights."""
    weights = card.weights
    if weights is None:
        return None
    if weights.file:
        return card.path.parent / Path(weights.file).expanduser()
    candidates = [get_installation_path(card.name, weights)]
    candidates += [_get_stored_path(name, weights) for name in (card.name, weights.inherited_from) if name]
    return next((path for path in candidates if path.exists()), candidates[0])


def has_weights(card: ModelCard | WeightsCard) -> bool:
    """Return whether the card's weights exist, or it needs none."""
    path = get_weights_path(card)
    return path is None or path.exists()


def format_weights_instructions(card: ModelCard | WeightsCard) -> str:
    """Return the command that installs the card's weights, or the path at which its own file is expected."""
    if card.weights is None or card.weights.file:
        return f"{get_weights_path(card)} is missing"
    is_automatic = card.weights.list_downloads() and not card.weights.needs_manual_download
    return f"hdrbench prepare {card.name}" + ("" if is_automatic else " --from FILE")


def require_weights(card: ModelCard | WeightsCard) -> Path | None:
    """Return the path of the card's weights after checking their declared hashes; None if it has no weights.

    Raises:
        MissingWeightsError: They are not installed.
        InputError: They differ from the published files.
    """
    path = get_weights_path(card)
    if card.weights is None or path is None:
        return None
    if not path.exists():
        raise MissingWeightsError(f"{card.name} has no weights installed: {format_weights_instructions(card)}")
    if not card.weights.file:
        try:
            verify_weights(card.weights, path)
        except InputError as error:
            raise InputError(f"{error}. Install the weights again: {format_weights_instructions(card)}") from None
    return path


def verify_weights(weights: Weights, path: Path) -> None:
    """Raise InputError unless the file or directory at `path` matches every hash that `weights` declares."""
    for download in weights.list_downloads():
        file_path = path / download.file_name if weights.has_several_files else path
        if download.declared_hash and file_path.is_file():
            try:
                download.verify_hashes(file_path)
            except InputError as error:
                raise InputError(f"{file_path.name} is not the published file: {error}") from None


def list_weights_files(path: Path) -> list[Path]:
    """Return the files of a weights directory in a fixed order, or the one file at `path`."""
    return [file for _, files in walk_directories(path) for file in files] if path.is_dir() else [path]

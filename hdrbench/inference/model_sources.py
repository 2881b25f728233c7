"""What enters a run: one class for each kind of model, with its cache key and the way to load it."""

import json
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from hdrbench.catalog.model_card import ModelCard
from hdrbench.catalog.registry import list_built_in_card_paths, load_cards
from hdrbench.errors import InputError
from hdrbench.files import PathLike, compute_digest
from hdrbench.inference import cache_keys
from hdrbench.inference.dependencies import find_module_location
from hdrbench.inference.loading import load_card, parse_model_id, pop_weights_option
from hdrbench.inference.model import Model
from hdrbench.inference.module_namespace import is_library_file
from hdrbench.inference.user_code import (
    EntryImportError,
    get_entry_file,
    has_built_in_code,
    list_code_directories,
)

# These keys describe a model, and cannot change a prediction. Every other key of a card is in the cache key.
DESCRIPTIVE_CARD_KEYS = {
    *("name", "display_name", "description", "licence", "citation", "homepage"),
    *("default", "only_when_named", "training", "weights"),
}


@dataclass(frozen=True, kw_only=True)
class ModelSource(ABC):
    """A row of a leaderboard, before anything is loaded.

    Attributes:
        name: The name of the row.
        card: The model's card. For an object or a directory it is generated.
        spec: The value of `--models` or `--predictions` that selects it; empty for a Python object.
        key: A digest of all that is known to decide its predictions before it runs.
        weights: The weights file or directory, if any.
        weights_digest: The hash of `weights` that `key` covers.
    """

    name: str
    card: ModelCard
    key: str
    spec: str = ""
    weights: Path | None = None
    weights_digest: str = ""

    @abstractmethod
    def load(self, device: str) -> Model:
        """Load the model onto `device`."""

    @property
    def process_group(self) -> str | None:
        """None if it runs no code of a user's. Otherwise only sources of one group may share a worker process."""
        return None

    @property
    def named_paths(self) -> list[str]:
        """The strings that the user's code is given and that may name files."""
        return []

    @property
    def installed_code_prefix(self) -> str | None:
        """The path prefix of the model's own code, if that is an installed package."""
        return None

    @property
    def reload_id(self) -> str:
        """An id that resolves a user's card again from any working directory; empty for other models."""
        return ""

    @property
    def is_learned(self) -> bool:
        """Whether the model may have been fitted to training data."""
        return True

    @property
    def note(self) -> str:
        """What a reader of a table must know about the model."""
        training_note = self.card.training.note if self.card.training else "training data not stated"
        return "; ".join(filter(None, [self.card.description, training_note if self.is_learned else ""]))


@dataclass(frozen=True, kw_only=True)
class CardSource(ModelSource):
    """A card whose code is hdrbench's own, with any weights. `options` override those of the card."""

    options: dict[str, Any]
    has_weights_option: bool
    """Whether `weights` came from the option of that name, and not from the card."""

    def load(self, device: str) -> Model:
        return load_card(self.card, self.options, self.weights, device)

    @property
    def card_id(self) -> str:
        """The card's path, or the name of an entry point."""
        return str(self.card.path) if self.card.path.name else self.card.name

    @property
    def reload_id(self) -> str:
        if self.card.path in list_built_in_card_paths() and not self.has_weights_option:
            return ""
        weights_option = {"weights": self.weights} if self.has_weights_option else {}
        return format_model_id(self.card_id, self.options | weights_option)

    @property
    def is_learned(self) -> bool:
        return self.weights is not None

    @property
    def note(self) -> str:
        tile = self.options.get("tile")
        tile_note = {None: "", "authors": "run in its authors' 256-pixel tiles"}.get(tile, f"tile = {tile}")
        return "; ".join(filter(None, [super().note, tile_note]))


@dataclass(frozen=True, kw_only=True)
class UserCardSource(CardSource):
    """A card or an entry point that names a user's code."""

    @property
    def process_group(self) -> str:
        # Checkpoints of one card share a process, since each load executes the code again. An installed package is
        # imported only once, and could keep the first checkpoint in a global.
        return self.key if self.installed_code_prefix else compute_digest(self.card.path, self.card.entry)

    @property
    def named_paths(self) -> list[str]:
        strings = cache_keys.describe_object(self.card.options | self.options).strings
        directories = [Path(), self.card.path.parent, *list_code_directories(self.card)]
        return [str(directory / text) for text in strings for directory in directories]

    @cached_property
    def installed_code_prefix(self) -> str | None:
        if get_entry_file(self.card):
            return None
        package_name = self.card.entry.partition(":")[0].partition(".")[0]
        location = find_module_location(package_name, [*map(str, list_code_directories(self.card)), *sys.path])
        return location.removesuffix("__init__.py") if location and is_library_file(location) else None

    @property
    def is_learned(self) -> bool:
        return True


@dataclass(frozen=True, kw_only=True)
class PredictionDirectorySource(ModelSource):
    """A directory with a prediction file for each scene. Each file is keyed by its own bytes."""

    directory: Path

    def load(self, device: str) -> Model:
        raise InputError(f"{self.name} is a directory of predictions, and has no model to load")


def format_model_id(name: str, options: Mapping[str, Any]) -> str:
    """Return `name:key=value:...`, from which `parse_model_id` reads the same options."""
    return name + "".join(f":{key}={_format_option_value(value)}" for key, value in options.items())


def _format_option_value(value: object) -> str:
    return json.dumps(value) if value is None or isinstance(value, bool) else str(value)


def resolve_model_id(model_id: str) -> CardSource:
    """Resolve a model's name or a card's path, with any `:option=value`, without loading the model.

    Raises:
        InputError: There is no such model, its card is invalid, or its weights are missing.
    """
    try:
        card, options = parse_model_id(model_id)
    except EntryImportError as error:  # it fails again on each scene, and the other models still run
        card, options = error.card, {}
    return create_card_source(card, options, model_id)


def create_card_source(card: ModelCard, given_options: Mapping[str, Any], spec: str) -> CardSource:
    """Return the source of `card` with `given_options`, which may include `weights`. `spec` is its id as typed."""
    namesake = load_cards(ModelCard).get(card.name)
    if namesake and namesake.path.name and namesake.path.resolve() != card.path.resolve():
        raise InputError(f"{card.path}: {card.name!r} is the name of another model; give this one its own")
    options = dict(sorted(given_options.items()))
    name = format_model_id(card.name, options)
    if has_weights_option := "weights" in options:  # other weights have other training data
        card = card.model_copy(update={"training": None})
    weights = pop_weights_option(card, options)
    options = card.run_options | options
    weights_digest = cache_keys.compute_weights_digest(weights)
    card_keys = card.model_dump(mode="json", exclude=DESCRIPTIVE_CARD_KEYS, exclude_defaults=True)
    settings = [card_keys, cache_keys.describe_object(sorted(options.items())).key, weights_digest]
    if is_built_in := has_built_in_code(card):
        key = compute_digest(cache_keys.compute_built_in_code_key(card.entry.partition(":")[0]), settings)
    else:
        # The user's code is observed as it runs. It may derive other paths from those of its card and its weights.
        key = compute_digest(cache_keys.compute_built_in_code_key(None), settings, card.path.resolve(), weights)
    source_type = CardSource if is_built_in else UserCardSource
    return source_type(
        name=name,
        card=card,
        key=key,
        spec=spec,
        weights=weights,
        weights_digest=weights_digest,
        options=options,
        has_weights_option=has_weights_option,
    )


def resolve_prediction_directory(name: str, directory: PathLike) -> PredictionDirectorySource:
    """Resolve `--predictions NAME=DIR`. Raises InputError if `name` is empty or `directory` does not exist."""
    path = Path(directory).expanduser()
    if not name:
        raise InputError("--predictions takes NAME=DIR")
    if not path.is_dir():
        raise InputError(f"{path}: no such directory of predictions")
    description = "scored from a directory of predictions"
    card = ModelCard(name="directory", entry="none:none", description=description, frames="any", scale="shortest")
    return PredictionDirectorySource(name=name, card=card, key="", spec=f"{name}={directory}", directory=path.resolve())

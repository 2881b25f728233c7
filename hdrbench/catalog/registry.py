"""Reading cards and finding them by name."""

import difflib
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from hdrbench.catalog.cards import Card, WeightsCard
from hdrbench.catalog.dataset_card import DatasetCard
from hdrbench.catalog.model_card import ModelCard
from hdrbench.catalog.protocol_card import ProtocolCard
from hdrbench.console import print_message
from hdrbench.errors import InputError
from hdrbench.files import read_text
from hdrbench.paths import get_home_subdirectory

_CARD_TYPES: dict[str, type[Card]] = {
    "dataset": DatasetCard,
    "model": ModelCard,
    "protocol": ProtocolCard,
    "weights": WeightsCard,
}
_NOUNS = {card_type: kind for kind, card_type in _CARD_TYPES.items()} | {Card: "dataset or model"}
_MAX_REPORTED_PROBLEMS = 4

_warn_once = cache(print_message)


def get_packaged_directory(name: str) -> Path:
    """Return `datasets`, `baselines` or `models`: inside an installed package, else at the root of the checkout."""
    package = Path(__file__).resolve().parents[1]
    root = package / "_cards" if (package / "_cards").is_dir() else package.parent
    return root / name


def build_lookup_error(noun: str, name: str, choices: Iterable[str]) -> InputError:
    """Return the error for an unknown `name`, which suggests the nearest of `choices` or lists them all."""
    known = {choice.casefold(): choice for choice in choices}
    if nearest := difflib.get_close_matches(name.casefold(), known, n=2, cutoff=0.5):
        hint = f"Did you mean {' or '.join(known[match] for match in nearest)}?"
    else:
        hint = f"Choose from: {', '.join(sorted(known.values()))}." if known else "There is none."
    return InputError(f"unknown {noun} {name!r}. {hint}")


def read_toml(path: Path) -> dict[str, Any]:
    """Parse a TOML file. Raises InputError if it is unreadable or invalid."""
    text = read_text(path)
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid TOML: {error}") from None


def validate_record[T: BaseModel](record_type: type[T], values: Mapping[str, Any], origin: object) -> T:
    """Build a record from `values`. Raises InputError that names `origin` and the invalid keys."""
    try:
        return record_type.model_validate(values)
    except ValidationError as error:
        problems = [_describe_problem(problem, record_type) for problem in error.errors()[:_MAX_REPORTED_PROBLEMS]]
        raise InputError(f"{origin}: {'; '.join(problems)}") from None


def _describe_problem(problem: ErrorDetails, record_type: type[BaseModel]) -> str:
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] != "extra_forbidden":
        return f"{key}: {problem['msg']}" if key else problem["msg"]
    nearest = difflib.get_close_matches(key, record_type.model_fields, n=1)
    return f"{key}: unknown key" + (f" (did you mean {nearest[0]}?)" if nearest else "")


def merge_tables(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return `base` updated with `overrides`, recursively where both have a table."""
    merged = dict(base)
    for key, value in overrides.items():
        both_are_tables = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = merge_tables(base[key], value) if both_are_tables else value
    return merged


def read_card(path: Path) -> Card:
    """Read one card, with the keys that it inherits through `extends`. Raises InputError if it is invalid."""
    values = read_toml(path)
    if "extends" in values:
        base = _find_base_card(path, str(values.pop("extends")), values.get("kind"))
        values = merge_tables(_select_inherited_values(base, has_own_weights="weights" in values), values)
    if str(values.get("kind")) not in _CARD_TYPES:
        raise InputError(f"{path}: `kind` must be one of {', '.join(_CARD_TYPES)}")
    return validate_record(_CARD_TYPES[values["kind"]], {"name": path.stem, **values, "path": path.absolute()}, path)


def _find_base_card(path: Path, name: str, kind: object) -> Card:
    built_in_paths = list_built_in_card_paths()
    candidates = [read_card(other) for other in built_in_paths if other.stem == name]
    if not candidates:
        raise InputError(f"{path}: {build_lookup_error('built-in card', name, (p.stem for p in built_in_paths))}")
    matching = [card for card in candidates if kind in (None, _NOUNS[type(card)])]
    if len(matching) != 1:
        kinds = " or ".join(_NOUNS[type(card)] for card in candidates)
        raise InputError(f"{path}: to extend {name}, `kind` must be {kinds}")
    return matching[0]


def _select_inherited_values(base: Card, *, has_own_weights: bool) -> dict[str, Any]:
    excluded = {"name", "default", "parameters", "display_name", "identity"}
    if has_own_weights:  # other weights have other training data
        excluded |= {"weights", "training"}
    values = base.model_dump(exclude_unset=True, exclude=excluded)
    if isinstance(base, ProtocolCard):  # its description would caption tables with settings that have changed
        values["description"] = f"{base.name} with other settings"
    if weights := values.get("weights"):
        weights.setdefault("inherited_from", base.name)
        if weights.get("file"):
            weights["file"] = str(base.path.parent / weights["file"])
    return values


@cache
def list_built_in_card_paths() -> list[Path]:
    directories = [get_packaged_directory(name) for name in ("datasets", "baselines", "models")]
    directories.append(Path(__file__).with_name("protocols"))
    return [path for directory in directories for path in sorted(directory.glob("*.toml"), key=lambda path: path.stem)]


def list_built_in_recipes() -> dict[str, Path]:
    return {path.stem: path for path in sorted((get_packaged_directory("models") / "recipes").glob("*.toml"))}


@cache
def _load_built_in_cards() -> list[Card]:
    return [read_card(path) for path in list_built_in_card_paths()]


def _load_user_cards() -> Iterator[Card]:
    for path in sorted(get_home_subdirectory("cards").glob("[!.]*.toml")):
        try:
            yield read_card(path)
        except InputError as error:
            _warn_once(f"skipped {error}")


def _load_entry_point_cards() -> Iterator[ModelCard]:
    from importlib.metadata import entry_points

    for entry_point in entry_points(group="hdrbench.models"):
        package = entry_point.dist.name if entry_point.dist else "a package"
        values = {"name": entry_point.name, "entry": entry_point.value, "description": f"plug-in from {package}"}
        try:
            yield validate_record(ModelCard, values, f"entry point {entry_point.name} of {package}")
        except InputError as error:
            _warn_once(f"skipped {error}")


def load_cards[T: Card](card_type: type[T]) -> dict[str, T]:
    """Return the built-in cards, those in `HDRBENCH_HOME/cards` and the plug-ins of one type, by name.

    An invalid card, or one whose name is taken, is skipped with a message.
    """
    all_cards = [*_load_built_in_cards(), *_load_user_cards()]
    if issubclass(ModelCard, card_type):
        all_cards += _load_entry_point_cards()
    cards: dict[str, T] = {}
    for card in all_cards:
        if not isinstance(card, card_type):
            continue
        if card.name not in cards:
            cards[card.name] = card
        elif card_type is not Card:  # a dataset and a protocol may share a name
            _warn_once(f"skipped {card.path if card.path.name else card.description}: {card.name!r} is taken")
    return cards


def find_card[T: Card](card_type: type[T], name: str) -> T:
    """Return the card with this name, or at this path. A model's name without a tag selects its default tag.

    Raises:
        InputError: There is no such card of `card_type`.
    """
    if name.lower().endswith(".toml"):
        card = read_card(Path(name).expanduser())
        if not isinstance(card, card_type):
            raise InputError(f"{name}: not a {_NOUNS[card_type]} card")
        return card
    cards = load_cards(card_type)
    for candidate in list(cards.values()):
        if isinstance(candidate, ModelCard) and candidate.default and "." in candidate.name:
            cards.setdefault(candidate.name.rpartition(".")[0], candidate)
    if name not in cards:
        raise build_lookup_error(_NOUNS[card_type], name, cards)
    return cards[name]

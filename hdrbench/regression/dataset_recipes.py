"""Recording how a dataset was prepared, so that `check` can prepare it again or say how it differs."""

import os
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from hdrbench.catalog.dataset_card import DatasetCard
from hdrbench.catalog.registry import load_cards
from hdrbench.data.dataset import PreparedDataset
from hdrbench.data.preparation.pipeline import prepare_dataset
from hdrbench.errors import InputError
from hdrbench.paths import get_dataset_directory, get_home_subdirectory, is_prepared_dataset
from hdrbench.regression.baseline import DatasetRecipe

# These keys of `Preparation` can be set in a card or in Python only.
_KEYS_WITHOUT_OPTION = {"vary", "camera", "conditions"}


def build_dataset_recipe(dataset: PreparedDataset) -> DatasetRecipe:
    card = dataset.metadata.card
    defaults = card.preparation.model_dump(mode="json")
    options = {key: value for key, value in dataset.metadata.recipe.items() if value != defaults.get(key)}
    paths = dict.fromkeys(Path(path) for paths in dataset.metadata.paths.values() for path in paths)
    downloads = get_home_subdirectory("downloads").resolve()
    is_card_source = bool(card.folder) or any(path.resolve().is_relative_to(downloads) for path in paths)
    sources = [] if is_card_source else [Path(os.path.relpath(path)).as_posix() for path in paths]
    return DatasetRecipe(card=card.name, sources=sources, options=options)


def prepare_if_missing(name: str, recipe: DatasetRecipe, jobs: int | None) -> None:
    """Prepare a dataset that `HDRBENCH_HOME` lacks from local files. Raises InputError if it needs others."""
    if is_prepared_dataset(get_dataset_directory(name)):
        return
    card, paths = load_cards(DatasetCard).get(recipe.card), [Path(source) for source in recipe.sources]
    if card is None or not (card.folder or paths) or not all(path.exists() for path in paths):
        raise InputError(f"{name} is not prepared, and its sources are not here; run: {format_command(name, recipe)}")
    prepare_dataset(card, paths, name, recipe.options, jobs)


def describe_difference(dataset: PreparedDataset, recipe: DatasetRecipe | None) -> str:
    """Explain how `dataset` differs from the recorded one, whose identity is not the same."""
    if recipe is None:
        return "the dataset has changed; prepare it as it was, or record the scores again with --update"
    current = build_dataset_recipe(dataset)
    differences = [f"its card is {current.card}, not {recipe.card}"] if current.card != recipe.card else []
    for key in sorted(current.options.keys() | recipe.options.keys()):
        actual, expected = (each.options.get(key, "the default") for each in (current, recipe))
        if actual != expected:
            differences.append(f"{key} is {actual}, not {expected}")
    cause = "; ".join(differences) or "its source files differ"
    return f"the dataset has changed: {cause}. It was prepared with: {format_command(dataset.name, recipe)}"


def format_command(name: str, recipe: DatasetRecipe) -> str:
    """Return the `prepare` command line of a recipe, or the Python call if no command line can express it."""
    if _KEYS_WITHOUT_OPTION & recipe.options.keys():
        return f"hdrbench.prepare({recipe.card!r}, {recipe.sources}, {name!r}, **{recipe.options})"
    arguments = ["hdrbench", "prepare", recipe.card]
    arguments += [argument for source in recipe.sources for argument in ("--from", source)]
    arguments += ["--as", name] if name != recipe.card else []
    return shlex.join([*arguments, *_format_options(recipe.options)])


def _format_options(options: Mapping[str, Any]) -> Iterator[str]:
    for key, value in options.items():
        option = "--" + key.replace("_", "-")
        if key == "exclude":
            yield from (argument for pattern in value for argument in (option, pattern))
        elif value is not None:
            yield from (option, ",".join(map(str, value)) if isinstance(value, list) else str(value))

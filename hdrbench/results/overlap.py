"""Finding the test scenes that a model was trained on. Scenes are matched by content, whatever their set is called."""

from collections.abc import Collection, Iterator
from contextlib import suppress

from hdrbench.catalog.dataset_card import DatasetCard
from hdrbench.catalog.model_card import TrainingData
from hdrbench.catalog.registry import list_built_in_card_paths, load_cards
from hdrbench.data import duplicates
from hdrbench.data.dataset import PreparedDataset, read_metadata
from hdrbench.errors import InputError
from hdrbench.paths import list_prepared_datasets
from hdrbench.results import shared_locations


def find_training_overlap(training: TrainingData | None, dataset: PreparedDataset) -> list[str] | None:
    """Return the test scenes of `dataset` that are in a model's training data.

    Args:
        training: The `[training]` table of the model's card.
        dataset: The dataset to be scored.

    Returns:
        The scene names, including every scene in the group of one that was trained on. None means that no overlap
        was found, but that the card does not rule it out.
    """
    if training is None:
        return None
    trained_sources = _match_listed_scenes(training, dataset)
    is_conclusive = bool(training.scenes or training.sets or training.whole_sets)
    for names, uses_all_splits in ((training.sets, False), (training.whole_sets, True)):
        for name in names:
            sources = _match_dataset(name, dataset, uses_all_splits=uses_all_splits)
            trained_sources |= sources or set()
            is_conclusive &= sources is not None
    test_rows = dataset.select_split("test")
    groups = {row.group for row in test_rows if row.source in trained_sources}
    scenes = [row.scene for row in test_rows if row.group in groups]
    return scenes if scenes or is_conclusive else None


def _list_sources(dataset: PreparedDataset, split: str | None = None) -> set[str]:
    return {row.source for row in dataset.rows if split in (None, row.split)}


def _get_signatures(dataset: PreparedDataset, split: str | None) -> set[str]:
    return {dataset.metadata.sources[source].signature for source in _list_sources(dataset, split)}


def _match_signatures(dataset: PreparedDataset, signatures: Collection[str]) -> set[str]:
    """Return the test sources of `dataset` that show the scene of one of `signatures`."""
    sources = list(_list_sources(dataset, "test"))
    test_signatures = [dataset.metadata.sources[source].signature for source in sources]
    trained_signatures = [*signatures, *shared_locations.find_signatures_by_content(signatures)]
    return {sources[index] for index, _ in duplicates.find_matches(test_signatures, trained_signatures)}


def _match_listed_scenes(training: TrainingData, dataset: PreparedDataset) -> set[str]:
    names = {duplicates.get_family_name(name) for name, signature in training.scenes.items() if not signature}
    sources = dataset.metadata.sources
    by_name = {key for key, source in sources.items() if duplicates.get_family_name(source.name) in names}
    return by_name | _match_signatures(dataset, list(filter(None, training.scenes.values())))


def _match_dataset(name: str, dataset: PreparedDataset, *, uses_all_splits: bool) -> set[str] | None:
    """Return the sources of `dataset` that are in the training set `name`; None if that cannot be decided."""
    if uses_all_splits and name in (dataset.name, dataset.metadata.card.name):
        return _list_sources(dataset)
    split = None if uses_all_splits else "train"
    for reference in _open_references(name):
        if signatures := _get_signatures(reference, split):
            # The reference's own test scenes are held out by its definition, even if they resemble a training scene.
            held_out = set() if uses_all_splits else _get_signatures(reference, "test") - signatures
            matches = _match_signatures(dataset, signatures)
            return {source for source in matches if dataset.metadata.sources[source].signature not in held_out}
    return _match_by_cards(name, dataset, uses_all_splits=uses_all_splits)


def _open_references(name: str) -> Iterator[PreparedDataset]:
    """Yield the prepared dataset `name`, then those that were made from the card `name` with its own split."""
    with suppress(InputError):
        yield PreparedDataset.open(name)
    card = load_cards(DatasetCard).get(name)
    for other_name in list_prepared_datasets() if card else ():
        with suppress(InputError):
            metadata = read_metadata(other_name)
            if (
                card
                and metadata.card.name == name
                and _has_default_split(other := PreparedDataset.open(other_name), card)
            ):
                yield other


def _has_default_split(dataset: PreparedDataset, card: DatasetCard) -> bool:
    actual, default = dataset.metadata.preparation, card.preparation
    return (actual.test_share, actual.seed, actual.exclude) == (default.test_share, default.seed, default.exclude)


def _match_by_cards(name: str, dataset: PreparedDataset, *, uses_all_splits: bool) -> set[str] | None:
    """Decide from the dataset cards, for a training set whose scenes are not on this machine."""
    cards = load_cards(DatasetCard)
    training_card, own_card = cards.get(name), cards.get(dataset.metadata.card.name)
    if training_card is None or own_card is None:
        return set() if own_card and _is_published(own_card) and name != dataset.name else None
    if _have_same_sources(training_card, own_card):
        return _list_sources(dataset) if uses_all_splits else _rebuild_training_split(dataset, training_card)
    if name in own_card.parts:
        part_sources = {source for source in _list_sources(dataset) if source.partition("/")[0] == name}
        return part_sources if uses_all_splits or _has_random_split(training_card) else set()
    if own_card.name in training_card.parts:
        # Without the other parts, the combined set's random split cannot be rebuilt, and most sources are in it.
        return _list_sources(dataset) if uses_all_splits or not own_card.layout.train else set()
    if sources := _match_signatures(dataset, shared_locations.find_signatures_by_file_name(training_card.files)):
        return sources
    # Two published sets share no other scenes, whereas a user's files could hold anything.
    return set() if _is_published(own_card) else None


def _is_published(card: DatasetCard) -> bool:
    return card.path in list_built_in_card_paths() and not card.name.endswith("-folder")


def _have_same_sources(first: DatasetCard, second: DatasetCard) -> bool:
    origins = [(card.folder, card.downloads, card.files) for card in (first, second)]
    return first.name == second.name or (any(origins[0]) and origins[0] == origins[1])


def _has_random_split(card: DatasetCard) -> bool:
    return card.preparation.test_share not in (None, 1)


def _rebuild_training_split(dataset: PreparedDataset, card: DatasetCard) -> set[str]:
    """Return the sources of `dataset` that `prepare` puts in the training split under the defaults of `card`."""
    if not _has_random_split(card):
        return set()
    group_by_source = {row.source: row.group for row in dataset.rows}
    test_groups = duplicates.select_holdout_groups(
        list(group_by_source.values()), card.preparation.test_share or 0, card.preparation.seed
    )
    return {source for source, group in group_by_source.items() if group not in test_groups}

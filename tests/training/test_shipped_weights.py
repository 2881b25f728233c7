"""The cards of the shipped weights declare their training data."""

import pytest

import hdrbench
from hdrbench.catalog.dataset_card import DatasetCard
from hdrbench.catalog.model_card import ModelCard
from hdrbench.catalog.registry import find_card, list_built_in_card_paths
from hdrbench.data.dataset import PreparedDataset
from hdrbench.results.overlap import find_training_overlap
from hdrbench.training.recipe import read_recipe

SHIPPED_NAMES = [path.stem for path in list_built_in_card_paths() if path.stem.endswith(".cc0")]
SAME_ROOM_AS_SAMPLE = ("studio_small_03", "studio_small_05")


def test_the_training_panoramas_exclude_the_room_of_the_sample():
    files = find_card(DatasetCard, "polyhaven-train").files
    assert len(set(files)) == 397
    assert not any(name.startswith(SAME_ROOM_AS_SAMPLE) for name in files)


def test_shipped_weights_overlap_the_sample_only_if_they_saw_its_room():
    sample = PreparedDataset.open(hdrbench.prepare("sample-brackets", crop=16, crops=1).name)
    for name in SHIPPED_NAMES:
        training = find_card(ModelCard, name).training
        saw_room = any(scene.startswith(SAME_ROOM_AS_SAMPLE) for scene in training.scenes)
        assert find_training_overlap(training, sample) == (["studio_00"] if saw_room else []), name


@pytest.mark.parametrize("name", SHIPPED_NAMES)
def test_the_recipe_in_a_card_is_the_built_in_one(name):
    recorded = find_card(ModelCard, name).training.recipe
    built_in = read_recipe(recorded["name"].replace(".", "-")).model_dump(mode="json", exclude_defaults=True)
    assert recorded | {"budget": None} == built_in | {"budget": None}

"""A model is never ranked on a scene that it was trained on, whatever the scene's dataset is called."""

import shutil
from pathlib import Path

import pytest
from evaluation_helpers import evaluate_rows, in_process_workers, write_files  # noqa: F401
from helpers import write_model_card

import hdrbench
from hdrbench.catalog.model_card import TrainingData
from hdrbench.data.dataset import PreparedDataset
from hdrbench.results.overlap import find_training_overlap
from hdrbench.results.stored_leaderboards import load_stored_leaderboards

DATASET_CARD = """
kind = "dataset"
source = "radiance"
folder = "../../sources"
preparation = { crop = 16, crops = 1, tone_mappers = ["camera"], test_share = 0.4 }
"""


def prepare(name, *arguments, **options):
    return PreparedDataset.open(hdrbench.prepare(name, *arguments, **options).name)


def list_scenes(dataset, split):
    return [row.scene for row in dataset.select_split(split)]


@pytest.fixture
def original(sources):
    """The dataset X, with three training and two test scenes."""
    write_files({"home/cards/X.toml": DATASET_CARD})
    return prepare("X")


@pytest.mark.parametrize("keeps_original", [True, False])
@pytest.mark.parametrize("options", [{"test_share": 1}, {"seed": 1}, {}])
def test_the_same_card_with_another_split(original, options, keeps_original):
    other = prepare("X", as_name="Y", **options)
    if not keeps_original:
        shutil.rmtree(original.directory)
    expected = [scene for scene in list_scenes(other, "test") if scene in list_scenes(original, "train")]
    assert bool(expected) == bool(options)
    assert find_training_overlap(TrainingData(note="", sets=["X"]), other) == expected


def test_a_datasets_own_test_split_is_held_out(original):
    assert find_training_overlap(TrainingData(note="", sets=["X"]), original) == []
    assert find_training_overlap(TrainingData(note="", whole_sets=["X"]), original) == list_scenes(original, "test")


def test_a_dataset_that_is_prepared_again_as_all_test_scenes(original):
    replaced = prepare("X", test_share=1)
    assert find_training_overlap(TrainingData(note="", sets=["X"]), replaced) == list_scenes(original, "train")


def test_the_same_files_under_other_names(original, singles):
    dataset, training = PreparedDataset.open("singles"), TrainingData(note="", sets=["X"])
    assert find_training_overlap(training, dataset) == list_scenes(original, "train")
    shutil.rmtree(original.directory)
    assert find_training_overlap(training, dataset) is None


def test_a_listed_scene_counts_even_in_the_sets_own_test_split(original):
    row = original.select_split("test")[0]
    training = TrainingData(note="", sets=["X"], scenes={"any": original.metadata.sources[row.source].signature})
    assert find_training_overlap(training, original) == [row.scene]


def test_another_card_with_the_same_sources(original):
    write_files({"home/cards/Z.toml": DATASET_CARD})
    assert find_training_overlap(TrainingData(note="", whole_sets=["Z"]), original) == list_scenes(original, "test")


@pytest.mark.usefixtures("in_process_workers")
def test_training_scenes_are_never_ranked(singles):
    signature = PreparedDataset.open("singles").metadata.sources["sources/place3.exr"].signature
    body = "return frames[0] ** 2"
    cards = [
        write_model_card("by-content", body, f'[training]\nnote = "x"\nscenes.renamed = "{signature}"'),
        write_model_card("by-name", body, '[training]\nnote = "x"\nscenes."Place1 (2)" = ""'),
        write_model_card("clean", body, '[training]\nnote = "x"\nscenes.elsewhere = ""'),
        write_model_card("silent", body),
    ]
    actual = {name: (row.overlap, row.rank is not None) for name, row in evaluate_rows(*cards).items()}
    leaked, clean = ("yes", False), ("none", True)
    assert actual == {
        "by-content": leaked,
        "by-name": leaked,
        "clean": clean,
        "input": clean,
        "silent": ("unknown", True),
    }
    with Path("silent.toml").open("a") as card:
        card.write('training = { note = "x", whole_sets = ["singles"] }')
    reported = next(row for row in load_stored_leaderboards()[0].rows if row.name == "silent")
    assert (reported.overlap, reported.rank) == ("yes", None)


@pytest.mark.parametrize(
    ("name", "expected"), [("polyhaven", ["studio_00"]), ("polyhaven-single", ["studio_00"]), ("polyhaven-train", [])]
)
def test_an_unprepared_dataset_with_other_panoramas_of_a_samples_room(name, expected):
    sample = prepare("sample-brackets", crop=16, crops=1)
    assert find_training_overlap(TrainingData(note="", sets=[name]), sample) == expected


def test_a_prepared_dataset_with_other_panoramas_of_a_samples_room(shared):
    sample = prepare("sample-brackets", crop=16, crops=1)
    prepare("radiance-folder", shared / "data/polyhaven/same-location", as_name="room", crop=16, crops=1, test_share=0)
    assert find_training_overlap(TrainingData(note="", sets=["room"]), sample) == ["studio_00"]

import gc
import tempfile

import numpy as np
import pytest
import torch
from helpers import read_csv
from torch.utils.data import DataLoader

import hdrbench
from hdrbench.api.datasets import load_dataset
from hdrbench.data.dataset import ManifestRow
from hdrbench.training import examples


@pytest.fixture
def directory(sources):
    """The dataset `data`: two brackets each of four training sources and one test source."""
    return hdrbench.prepare("radiance-folder", sources, "data", crop=32, crops=2, pipeline="brackets", test_share=0.2)


def read_epochs(loader, count):
    return [torch.cat([batch["frames"] for batch in loader]) for _ in range(count)]


@pytest.mark.parametrize("split", ["train", "test"])
def test_complete_scenes_equal_the_files_of_their_split(directory, split):
    items = list(load_dataset("data", split))
    manifest = read_csv(directory / "manifest.csv")
    assert [item["scene"] for item in items] == [row["scene"] for row in manifest if row["split"] == split]
    scene_directory = directory / split / items[0]["scene"]
    for tensor, name in ((items[0]["frames"][2], "frame_03.png"), (items[0]["truth"], "HDRImg.exr")):
        np.testing.assert_array_equal(tensor.permute(1, 2, 0), hdrbench.read_image(scene_directory / name))
    np.testing.assert_allclose(items[0]["times"], 2 ** np.loadtxt(scene_directory / "exposure.txt"), rtol=1e-6)


def test_a_patch_is_one_window_of_the_frames_and_the_truth(directory):
    scene, patches = load_dataset("data")[3], load_dataset("data", patch_size=8, augment=False)
    for patch in (patches[3], patches[3]):  # decoded, then cached
        windows = scene["truth"].unfold(1, 8, 1).unfold(2, 8, 1)
        ((top, left),) = (windows == patch["truth"][:, None, None]).all(dim=(0, 3, 4)).nonzero()
        torch.testing.assert_close(patch["frames"], scene["frames"][..., top : top + 8, left : left + 8])
        torch.testing.assert_close(patch["times"], scene["times"])


def test_only_training_patches_are_augmented_by_default(directory):
    for split, orientation_count in (("train", 8), ("test", 1)):
        dataset = load_dataset("data", split, patch_size=32)
        assert len({dataset[0]["truth"].numpy().tobytes() for _ in range(60)}) == orientation_count


@pytest.mark.filterwarnings("ignore:.*use of fork", "ignore:This DataLoader will create")
@pytest.mark.parametrize("persistent_workers", [False, True])
def test_epochs_differ_and_do_not_depend_on_workers(directory, persistent_workers):
    expected = read_epochs(DataLoader(load_dataset("data", patch_size=8), 2), 2)
    assert not torch.equal(*expected)
    options = {"num_workers": 2, "persistent_workers": persistent_workers, "multiprocessing_context": "fork"}
    actual = read_epochs(DataLoader(load_dataset("data", patch_size=8), 2, **options), 2)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)

    resumed = load_dataset("data", patch_size=8)
    resumed.set_epoch(1)
    assert torch.equal(read_epochs(DataLoader(resumed, 2), 1)[0], expected[1])
    assert not torch.equal(read_epochs(DataLoader(load_dataset("data", patch_size=8, seed=1), 2), 1)[0], expected[0])


def test_scenes_are_decoded_once_up_to_the_cache_limit_and_the_cache_is_deleted(directory, tmp_path, monkeypatch):
    (temporary_directory := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary_directory))
    monkeypatch.setattr(examples, "MAX_CACHE_BYTES", 5 * 32 * 32 * 30)
    decoded_rows, load_scene = [], ManifestRow.load_scene
    monkeypatch.setattr(ManifestRow, "load_scene", lambda row, path: decoded_rows.append(row) or load_scene(row, path))
    read_epochs(DataLoader(load_dataset("data", patch_size=8)), 2)
    assert len(decoded_rows) == 8 + 3
    gc.collect()
    assert not any(temporary_directory.iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"split": "validation"}, "split must be"),
        ({"patch_size": 0}, "patch_size must be"),
        ({"patch_size": 33}, "has only 32x32 pixels"),
        ({"seed": -1}, "seed must be"),
        ({"augment": True}, "augment needs patch_size"),
    ],
)
def test_invalid_arguments_are_named(directory, arguments, message):
    with pytest.raises(hdrbench.InputError, match=message):
        load_dataset("data", **arguments)


def test_an_empty_split_is_an_error(singles):
    with pytest.raises(hdrbench.InputError, match="'train' of singles has no scene"):
        load_dataset("singles")

import os
import shutil
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import ROOT, make_radiance, read_csv, read_tree_bytes, write_bracket, write_pair
from hypothesis import given
from hypothesis import strategies as st
from scipy.cluster.hierarchy import DisjointSet

import hdrbench
from hdrbench import read_image, read_scene, write_image
from hdrbench.catalog.dataset_card import DatasetCard
from hdrbench.catalog.registry import find_card
from hdrbench.data import duplicates
from hdrbench.data.dataset import PreparedDataset
from hdrbench.data.simulation.tone_mapping import apply_tone_mapper


def test_same_seed_same_bytes_with_any_jobs(cli, sources, home):
    for name, options in {"one": "--jobs 1", "two": "--jobs 2", "other": "--seed 1"}.items():
        mappers = "--tone-mappers reinhard,drago,mantiuk,camera"
        cli(f"prepare radiance-folder --from sources --as {name} --crop 32 --crops 2 {options} {mappers}")
    assert read_tree_bytes(home / "one") == read_tree_bytes(home / "two") != read_tree_bytes(home / "other")
    rows = read_csv(home / "one/manifest.csv")
    assert Counter(row["split"] for row in rows) == {"train": 32, "test": 8}
    assert len({(row["source"], row["split"]) for row in rows}) == 5


def test_a_crop_is_never_enlarged_or_altered(sources):
    hdrbench.prepare("radiance-folder", sources, "big", crops=1, tone_mappers=["drago"])
    prepared = PreparedDataset.open("big")
    scene = prepared.rows[0].load_scene(prepared.directory)
    assert scene.frames.shape == (1, 48, 48, 3)
    assert any((make_radiance(0)[:, left : left + 48] == scene.truth).all() for left in range(17))


@given(st.sampled_from(["reinhard", "drago", "mantiuk"]), st.integers(1, 12), st.integers(1, 12), st.floats(0, 1))
def test_tone_mappers_take_any_image(name, height, width, black):
    image = make_radiance(0, height, width) * (np.random.default_rng(0).random((height, width, 1)) >= black)
    mapped = apply_tone_mapper(image, name)
    assert 0 <= mapped.min() <= mapped.max() <= 1
    assert mapped.any() or not image.any()


@pytest.mark.parametrize("pipeline", ["single", "brackets"])
def test_one_pixel_crops(sources, pipeline):
    directory = hdrbench.prepare("radiance-folder", sources, "dots", crop=1, crops=1, pipeline=pipeline)
    assert {(row["height"], row["width"]) for row in read_csv(directory / "manifest.csv")} == {("1", "1")}


def test_a_brackets_truth_is_aligned_with_its_middle_frame(brackets):
    scene = read_scene(brackets / "test/place0_00")
    errors = [
        np.abs(np.minimum(scene.truth * t, 1) - frame**2.2).mean() / t
        for frame, t in zip(scene.frames, scene.times, strict=True)
    ]
    assert 4 <= scene.times[1] <= 8
    assert errors[1] < 0.003
    assert errors[1] < errors[0] / 2


def test_tinted_objects_bring_colour_into_a_grey_scene():
    write_image("grey/place.exr", make_radiance(0)[..., [0, 0, 0]])
    for tinted in (0, 1):
        options = {"pipeline": "brackets", "crops": 1, "test_share": 1, "camera": {"tinted": tinted}}
        directory = hdrbench.prepare("radiance-folder", "grey", f"set{tinted}", **options)
        truth = read_scene(directory / "test/place_00").truth
        assert (truth.max(2) > 1.5 * truth.min(2)).any() == bool(tinted)
        assert ('"tinted":' in (directory / "set.json").read_text()) == bool(tinted)


def test_nan_never_reaches_a_dataset(cli, sources, home):
    image = make_radiance(9)
    image[0, :3, 1] = np.nan, np.inf, -np.inf
    write_image(sources / "rings.exr", image)
    line = "prepare radiance-folder --from sources --as mine --crops 1"
    assert "rings.exr: NaN or infinity in 3 pixels" in cli(line, status=2).err
    assert not (home / "mine").exists()
    cli(f"{line} --exclude rings")


def test_duplicates_stay_in_one_split(sources):
    write_image(sources / "place0 (1).exr", make_radiance(7))
    write_image(sources / "place1_p.exr", make_radiance(8))
    write_image(sources / "elsewhere/copy.hdr", cv2.resize(make_radiance(2), (100, 90)) * 40)
    for seed in range(4):
        directory = hdrbench.prepare(
            "radiance-folder", sources, "mine", crops=1, tone_mappers=["camera"], seed=seed, test_share=0.5
        )
        groups = {
            Path(row["source"]).stem: (row["split"], row["group"]) for row in read_csv(directory / "manifest.csv")
        }
        assert (groups["place0 (1)"], groups["place1_p"], groups["copy"]) == (
            groups["place0"],
            groups["place1"],
            groups["place2"],
        )
        assert len(set(groups.values())) == 5


def test_real_scenes_match_only_their_duplicates(shared):
    paths = [*sorted((shared / "data/radiance").glob("*/*")), *sorted((ROOT / "datasets/sample").glob("*.exr"))]
    signatures = [duplicates.compute_signature(read_image(path)) for path in paths]
    found = {(paths[a].stem, paths[b].stem) for a, b in duplicates.find_matches(signatures, signatures) if a < b}
    assert found == {("moonless_golf_1k", "night"), ("spruit_sunrise_1k", "sunrise"), ("venice_sunset_1k", "sunset")}


@given(
    st.lists(st.integers(0, 30), min_size=2).filter(lambda g: len(set(g)) > 1), st.floats(0.05, 0.95), st.integers(0, 9)
)
def test_a_split_takes_complete_groups_near_its_fraction(groups, fraction, seed):
    selected = duplicates.select_holdout_groups(groups, fraction, seed)
    assert set() < selected < set(groups)
    assert abs(sum(group in selected for group in groups) - fraction * len(groups)) <= max(Counter(groups).values())


@pytest.mark.parametrize(
    ("frame", "truth"),
    [
        ("LDR_in/{}.jpg", "HDR_gt/{}.hdr"),
        ("{}.PNG", "{}.exr"),
        ("{}/input.png", "{}/gt.hdr"),
        ("{}_ldr.tif", "x/{}_hdr.pfm"),
    ],
)
def test_pair_layouts(frame, truth):
    for seed, name in enumerate(["hall", "=yard"]):
        write_pair("mine/" + frame.format(name), "mine/" + truth.format(name), seed)
    hdrbench.prepare("pairs-folder", "mine", "pairs")
    prepared = PreparedDataset.open("pairs")
    assert [(row.scene, row.split) for row in prepared.rows] == [("=yard", "test"), ("hall", "test")]
    scene = prepared.rows[1].load_scene(prepared.directory)
    assert (scene.frames[0] == read_image("mine/" + frame.format("hall"))).all()
    assert (scene.truth == read_image("mine/" + truth.format("hall"))).all()


def test_unmatched_and_unequal_pairs(cli):
    write_pair("mine/a.png", "mine/a.exr")
    write_image("mine/b.png", make_radiance(1))
    line = "prepare pairs-folder --from mine --as pairs"
    assert "b.png" in cli(line, status=2).err
    write_image("mine/b.exr", make_radiance(1, 20, 30))
    assert "b.exr is 30x20" in cli(line, status=2).err


def test_brackets_keep_their_depth_and_declared_split(tmp_path):
    for seed, name in enumerate(["train/a", "train/b", "test/a"]):
        write_bracket(tmp_path / "mine" / name, seed, stops=(-1.7, 0, 3))
    directory = hdrbench.prepare("brackets-folder", "mine", "kept", response="gamma")
    rows = read_csv(directory / "manifest.csv")
    assert [(row["scene"], row["split"]) for row in rows] == [("a", "test"), ("train_a", "train"), ("b", "train")]
    actual, expected = read_scene(directory / "test/a"), read_scene("mine/test/a")
    assert (actual.frames == expected.frames).all()
    assert actual.times == pytest.approx(expected.times)


def test_a_users_files_are_never_replaced(cli, sources, singles, home):
    before = read_tree_bytes(shutil.copytree(sources, home / "photos"))
    assert "not a prepared dataset" in cli("prepare radiance-folder --from sources --as photos", status=2).err
    assert "holds the sources" in cli("prepare pairs-folder --as singles --from", singles / "test", status=2).err
    (singles / "notes.txt").write_text("mine")
    assert "notes.txt" in cli("prepare radiance-folder --from sources --as singles", status=2).err
    assert read_tree_bytes(home / "photos") == read_tree_bytes(sources) == before


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("kalantary", "Did you mean kalantari"),
        ("radiance-folder", "--from DIR --as NAME"),
        ("radiance-folder --from nowhere --as x", "nowhere: no such"),
        ("radiance-folder --from sources --as ../x", "cannot name a dataset"),
        ("radiance-folder --from sources --as results", "cannot name a dataset"),
        ("radiance-folder --from sources --as x --tone-mappers aces", "reinhard"),
        ("radiance-folder --from sources --as x --test-share 20", "test_share"),
        ("brackets-folder --from sources --as x", "no directories of frames"),
        ("si-hdr", "input.zip"),
        ("fhdr", "--from FILE"),
    ],
)
def test_bad_requests(cli, sources, line, cause):
    assert cause in cli(f"prepare {line}", status=2).err


def test_real_directories_reach_a_leaderboard(cli, shared):
    cli(
        "prepare radiance-folder --as other --crop 64 --crops 1 --tone-mappers camera --from",
        shared / "data/radiance/other",
    )
    cli("prepare pairs-folder --as real --from", shared / "data/pairs/HDR-Real")
    cli("run --models meo")
    assert {(row["dataset"], row["scored"]) for row in read_csv("reports/leaderboard.csv")} == {
        ("other", "10"),
        ("real", "5"),
    }


@pytest.mark.parametrize("name", ["test/outputs/place0.exr", "test/LDR_in/notes.txt", ".git/HEAD"])
@pytest.mark.parametrize("corrupt_file", ["test/LDR_in/place0_camera_00.png", "manifest.csv"])
def test_rebuilding_never_deletes_a_file_of_the_user(cli, singles, name, corrupt_file):
    (singles / name).parent.mkdir(exist_ok=True)
    (singles / name).write_text("mine")
    (singles / corrupt_file).write_text("corrupt")
    before = read_tree_bytes(singles)
    assert "would be lost" in cli("run --models input --jobs 1", status=2).err
    assert "would be lost" in cli("prepare radiance-folder --from sources --as singles --crops 1", status=2).err
    assert read_tree_bytes(singles) == before


def test_a_linked_dataset_is_replaced_on_its_own_disk_with_a_message(cli, singles, tmp_path):
    singles.rename(tmp_path / "other-disk")
    singles.symlink_to(tmp_path / "other-disk")
    assert "replaced the dataset" in cli("prepare radiance-folder --from sources --as singles --crops 1").err
    assert singles.is_symlink()
    assert len(read_csv("other-disk/manifest.csv")) == 15


@pytest.mark.parametrize(
    "stem", ["a\r", "\x1b[2Jx", os.fsdecode(b"caf\xe9"), "a\nb"], ids=["cr", "escape", "latin1", "lf"]
)
def test_unprintable_names_give_a_valid_dataset(cli, stem):
    write_pair(f"in{stem}/{stem}.png", f"in{stem}/{stem}.exr")
    result = cli("prepare pairs-folder --as odd --from", f"in{stem}")
    (row,) = PreparedDataset.open("odd").rows
    assert row.scene.isprintable()
    assert "\x1b" not in result.out + result.err


def test_stems_are_matched_in_either_unicode_form():
    write_pair("mine/cafe\u0301.png", "mine/caf\u00e9.exr")
    assert len(read_csv(hdrbench.prepare("pairs-folder", "mine", "accents") / "manifest.csv")) == 1


def test_an_output_of_infer_is_never_the_truth_of_a_pair(cli):
    write_image("mine/a.png", make_radiance(0))
    cli("infer meo mine -o mine")
    assert "written by hdrbench" in cli("prepare pairs-folder --from mine --as pairs", status=2).err


def test_a_truth_in_bgr_order_gets_a_warning(cli, shared):
    truth = read_image(shared / "data/radiance/other/memorial_o876.hdr")
    write_image("mine/a.png", np.clip(truth, 0, 1) ** (1 / 2.2))
    for channels, expects_warning in (([0, 1, 2], False), ([2, 1, 0], True)):
        write_image("mine/a.exr", truth[..., channels])
        assert ("BGR" in cli("prepare pairs-folder --from mine --as pairs").err) == expects_warning


def test_like_replaces_every_setting_of_the_card(sources):
    hdrbench.prepare("polyhaven-brackets", sources, like="sample-brackets", crop=16)
    expected = find_card(DatasetCard, "sample-brackets").preparation.model_copy(update={"crop": 16})
    assert PreparedDataset.open("polyhaven-brackets").metadata.preparation == expected


@pytest.mark.parametrize(
    ("name", "scenes_per_source"),
    [
        ("open-single", {"camera": 2, "clean": 1, "noisy": 1, "tone-mapped": 3}),
        ("open-brackets", {"clean": 2, "noisy": 2, "small-motion": 2, "large-motion": 2}),
    ],
)
def test_the_open_datasets_label_their_conditions_and_note_other_sources(sources, name, scenes_per_source):
    hdrbench.prepare(name, sources)
    metadata = PreparedDataset.open(name).metadata
    assert {label: len(scenes) / 5 for label, scenes in metadata.conditions.items()} == scenes_per_source
    assert "differs from the frozen" in metadata.notes[-1]


def test_the_open_brackets_are_frozen(shared):
    hdrbench.prepare("open-brackets", shared / "data/polyhaven/test", jobs=1)
    metadata = PreparedDataset.open("open-brackets").metadata
    assert (metadata.identity, metadata.notes) == (find_card(DatasetCard, "open-brackets").identity, [])


@pytest.mark.parametrize("seed", range(3))
def test_groups_are_the_connected_components_of_all_matches(seed, monkeypatch):
    monkeypatch.setattr(duplicates, "_BLOCK_ROWS", 4)
    rng = np.random.default_rng(seed)
    scene_seeds = np.repeat(rng.integers(6, size=12), rng.integers(1, 11, size=12))
    images = [make_radiance(scene) * make_radiance(100 + index) ** 0.3 for index, scene in enumerate(scene_seeds)]
    signatures = [duplicates.compute_signature(image) for image in images]
    expected = DisjointSet(range(len(images)))
    for first, second in duplicates.find_matches(signatures, signatures):
        expected.merge(first, second)
    groups = duplicates.group_sources([str(index) for index in range(len(images))], signatures)
    assert groups == [min(expected.subset(index)) for index in range(len(images))]
    assert 1 < len(set(groups)) < 12

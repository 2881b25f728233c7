"""Matching prediction files to truths, and the warnings for wrongly saved ones, in `score` and `run`."""

import json
import unicodedata
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from helpers import expose_frame, make_radiance, read_leaderboard

import hdrbench
from hdrbench import read_image, write_image
from hdrbench.evaluation.prediction_files import remove_common_suffix
from hdrbench.images import read_frame
from hdrbench.images.diagnostics import (
    PredictionDefect,
    describe_size_mismatch,
    diagnose_prediction,
    format_defect_warnings,
    is_channel_order_swapped,
)

SCORE = "score predictions truths --metrics psnr_mu --jobs 1 --json"
MISTAKES = {
    "bgr": (lambda image: image[..., ::-1], PredictionDefect.SWAPPED_CHANNELS),
    "top-down": (lambda image: image[::-1], PredictionDefect.FLIPPED_ROWS),
    "gamma": (lambda image: image ** (1 / 2.2), PredictionDefect.NOT_LINEAR),
    "mu-law": (lambda image: np.log1p(5000 * image) / np.log(5001), PredictionDefect.NOT_LINEAR),
}


def add_noise(image):
    return image * np.random.default_rng(0).lognormal(0, 0.02, image.shape).astype(np.float32)


def save_prediction(name, image):
    (path := Path("predictions", name)).parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".mat":
        scipy.io.savemat(path, {"hdr": image})
    else:
        (np.save if path.suffix == ".npy" else write_image)(path, image)


@pytest.fixture
def truths():
    images = {name: make_radiance(seed) for seed, name in enumerate(["Café", "b"])}
    for name, image in images.items():
        write_image(f"truths/{name}.exr", image)
    return images


@pytest.mark.parametrize("pattern", ["{}.exr", "{}_pred.exr", "{}.png.exr", "{}/out.pfm", "{}.npy", "{}-v2.mat"])
def test_names_and_formats_of_predictions(cli, truths, pattern):
    for name, image in truths.items():
        save_prediction(pattern.format(unicodedata.normalize("NFD", name)), add_noise(image))
    write_image("predictions/b.preview.jpg", truths["b"])
    result = cli(SCORE)
    scenes = {unicodedata.normalize("NFC", name): row for name, row in json.loads(result.out)["scenes"].items()}
    assert scenes == {
        name: hdrbench.score(add_noise(image), image, metrics=["psnr_mu"]) for name, image in truths.items()
    }
    assert "warning" not in result.err


def test_a_suffix_is_removed_from_truths_only_if_it_means_truth(cli):
    save_prediction("a_left.exr", make_radiance(0))
    write_image("truths/a_right.exr", make_radiance(0))
    assert "a_right.exr" in cli(SCORE, status=2).err
    Path("truths/a_right.exr").rename("truths/a_gt.exr")
    assert list(json.loads(cli(SCORE).out)["scenes"]) == ["a"]


@pytest.mark.parametrize(
    ("names", "expected_names", "result"),
    [
        (["10_out", "20_out"], ["10", "20"], ["10", "20"]),
        (["10", "20"], ["1", "2"], ["10", "20"]),
        (["a_pred", "b_out"], ["a", "b"], ["a_pred", "b_out"]),
        (["a_00", "b_00"], ["a_00", "b_00", "a", "b"], ["a_00", "b_00"]),
        (["001out"], ["001"], ["001"]),
        ([], ["a"], []),
    ],
)
def test_remove_common_suffix(names, expected_names, result):
    assert list(remove_common_suffix({name: Path(name) for name in names}, expected_names)) == result


@pytest.mark.parametrize("mistake", MISTAKES)
def test_score_warns_and_keeps_the_score(cli, truths, mistake):
    distort, defect = MISTAKES[mistake]
    for name, image in truths.items():
        save_prediction(f"{name}.exr", distort(add_noise(image)))
    result = cli(SCORE)
    (warning,) = [line for line in result.err.splitlines() if line.startswith("warning")]
    assert defect in warning
    expected = hdrbench.score(distort(add_noise(truths["b"])), truths["b"], metrics=["psnr_mu"])
    assert json.loads(result.out)["scenes"]["b"] == expected


def test_run_matches_and_warns_like_score(cli, singles):
    for path in singles.glob("test/HDR_gt/*.exr"):
        save_prediction(f"{path.stem}_pred.npy", add_noise(read_image(path))[..., ::-1])
    result = cli("run --predictions mine=predictions --jobs 1")
    assert PredictionDefect.SWAPPED_CHANNELS in result.err
    assert float(read_leaderboard()["mine"]["psnr_mu"]) > 10


def test_one_scene_of_many_gets_no_warning():
    assert not format_defect_warnings("mine", {"a": [PredictionDefect.NOT_LINEAR], "b": [], "c": []})


@pytest.mark.parametrize("value", [0, 1, -1])
def test_flat_images_show_no_defect(value):
    flat = np.full_like(make_radiance(0), value)
    assert diagnose_prediction(flat, make_radiance(0)) == diagnose_prediction(make_radiance(0), flat) == []


def test_a_truth_that_is_swapped_against_its_frame():
    truth = make_radiance(0)
    assert is_channel_order_swapped(truth[..., ::-1], expose_frame(truth, 4))
    assert not is_channel_order_swapped(truth * np.float32([0.5, 1, 2]), expose_frame(truth, 4))


def test_weak_predictions_of_real_scenes_show_no_defect(shared):
    models = [hdrbench.load_model(name) for name in ("input", "meo")]
    frame_paths = sorted(shared.glob("data/pairs/HDR-Real/LDR_in/*"))
    assert len(frame_paths) == 5
    for path in frame_paths:
        (truth_path,) = path.parents[1].glob(f"HDR_gt/{path.stem}.*")
        frame, truth = read_frame(path)[::2, ::2], read_image(truth_path)[::2, ::2]
        assert [diagnose_prediction(model.predict(frame), truth) for model in models] == [[], []]
        assert [is_channel_order_swapped(image, frame) for image in (truth, truth[..., ::-1])] == [False, True]


@pytest.mark.parametrize(
    ("shape", "remedy"), [((48, 64), "Pad the input"), ((56, 72), "Crop the output"), ((70, 50), "exchanged")]
)
def test_a_size_mismatch_suggests_its_cause(shape, remedy):
    assert remedy in describe_size_mismatch(shape, (50, 70))


def test_maps_replace_only_maps(cli):
    save_prediction("a.exr", add_noise(make_radiance(0)))
    write_image("truths/a.exr", make_radiance(0))
    cli(f"{SCORE} --map maps")
    cli(f"{SCORE} --map maps")
    Path("maps/a.visibility.png").write_text("mine")
    assert "was not written by hdrbench" in cli(f"{SCORE} --map maps", status=2).err
    assert Path("maps/a.visibility.png").read_text() == "mine"


def test_a_pair_that_exceeds_the_memory_is_refused_from_its_header(cli, monkeypatch):
    monkeypatch.setattr("hdrbench.scoring.memory.estimate_scoring_memory", lambda *_: 2**50)
    Path("a.pfm").write_bytes(b"PF\n10000 10000\n-1.0\n")
    assert "a.pfm: scoring 10000x10000 pixels needs" in cli("score a.pfm a.pfm", status=2).err

"""Datasets of clips, from `prepare` to the leaderboard and the gate."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from evaluation_helpers import QUICK_PROTOCOL, count_calls, evaluate_rows, in_process_workers, write_files  # noqa: F401
from helpers import expose_frame, make_radiance, read_leaderboard, read_tree_bytes

import hdrbench
from hdrbench import InputError, read_image, write_image
from hdrbench.data.dataset import PreparedDataset
from hdrbench.data.simulation.clips import ClipImage, compress_clip
from hdrbench.evaluation import executors
from hdrbench.evaluation.worker_process import WorkerProcess
from hdrbench.results.stored_leaderboards import load_stored_leaderboards
from hdrbench.scoring import clip_cvvdp

pytestmark = pytest.mark.usefixtures("in_process_workers")

# With `start_clip`, its gain alternates between two values that are `stops` apart.
WOBBLING_MODEL = """
class Net:
    def __init__(self, stops): self.stops, self.index = stops, 0
    def predict(self, frames):
        with open("calls", "a") as log:
            log.write(".")
        self.index += 1
        return frames[0] ** 2.2 * 2 ** (self.stops * (self.index % 2))
class StatefulNet(Net):
    def start_clip(self): assert self.index == 0
"""


@pytest.fixture(autouse=True)
def _skip_cvvdp(monkeypatch):
    monkeypatch.setattr(clip_cvvdp, "is_cvvdp_installed", lambda: False)


def write_clips(frame_pattern="in/{clip}/LDR_in/{index}.png", truth_pattern="in/{clip}/HDR_gt/{index}.exr"):
    """Two panning clips of four images, numbered 8 to 11, whose frames hold their truths exactly."""
    for seed, clip in enumerate(("first", "second")):
        for index in range(8, 12):
            truth = make_radiance(seed)[:32, index : index + 40] ** 0.5
            write_image(frame_pattern.format(clip=clip, index=index), expose_frame(truth), bits=16)
            write_image(truth_pattern.format(clip=clip, index=index), truth)


@pytest.fixture
def clips():
    write_clips()
    return hdrbench.prepare("clips-folder", "in", "clips")


def write_wobbling_card(name, class_name, stops):
    card = f'kind = "model"\nentry = "net.py:{class_name}"\noptions.stops = {stops}'
    write_files({"net.py": WOBBLING_MODEL, f"{name}.toml": card, "quick.toml": QUICK_PROTOCOL})
    return f"{name}.toml"


def get_flicker(row):
    return [result.values["flicker"] for result in row.results.values()]


@pytest.mark.parametrize(
    "patterns",
    [
        ("in/ldr/{clip}/{index}.png", "in/hdr/{clip}/{index}.exr"),
        ("in/{clip}/ldr_{index}.tif", "in/{clip}/gt_{index:04}.pfm"),
    ],
)
def test_a_users_layouts(patterns):
    write_clips(*patterns)
    directory = hdrbench.prepare("clips-folder", "in", "clips", frame_rate=25)
    rows = PreparedDataset.open("clips").rows
    assert [(row.scene, row.clip_length, row.frame_rate) for row in rows] == [("first", 4, 25), ("second", 4, 25)]
    for index, (frame, truth) in enumerate(zip(*rows[1].list_clip_paths(directory), strict=True), 8):
        assert (read_image(frame) == read_image(patterns[0].format(clip="second", index=index))).all()
        assert (read_image(truth) == read_image(patterns[1].format(clip="second", index=index))).all()


@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (lambda: Path("in/first/HDR_gt/9.exr").unlink(), "has 4 frames, but .* has 3 truths"),
        (lambda: Path("in/first/HDR_gt/8.exr").rename("in/first/HDR_gt/12.exr"), "number differs"),
        (lambda: shutil.rmtree("in/first/HDR_gt"), "HDR truths"),
        (lambda: shutil.rmtree("in/first/LDR_in"), "no directory of LDR frames for in/first/HDR_gt"),
        (lambda: write_image("in/first/LDR_in/8.png", np.zeros((8, 8, 3))), r"8\.png and .* differ in size"),
    ],
)
def test_an_invalid_clip_is_named(corrupt, cause):
    write_clips()
    corrupt()
    with pytest.raises(InputError, match=cause):
        hdrbench.prepare("clips-folder", "in", "clips")


def test_simulated_clips_are_seeded_and_follow_their_conditions(sources):
    camera = {"shift": 0, "motion": 0, "curves": 0, "noise": [1e-5, 1e-5]}
    conditions = [{"labels": ["locked"]}, {"labels": ["auto"], "camera": {"metering": 1}}]
    options = {
        "pipeline": "video",
        "crop": 33,
        "crops": 1,
        "clip_length": 6,
        "camera": camera,
        "conditions": conditions,
    }
    first, second = (hdrbench.prepare("radiance-folder", sources / "place0.exr", name, **options) for name in "ab")
    assert read_tree_bytes(first) == read_tree_bytes(second)
    exposure_ranges = []
    for row in PreparedDataset.open("a").rows:
        frames, truths = (np.stack([read_image(path) for path in paths]) for paths in row.list_clip_paths(first))
        assert frames.shape == (6, 33, 33, 3)
        assert (truths == truths[0]).all()
        exposure_ranges.append(np.ptp(np.log2(np.median(frames**2.2 / truths, axis=(1, 2, 3)))))
    # Auto-exposure removes a fifth of its error of one stop in each of five steps.
    assert exposure_ranges == pytest.approx([0, 1 - 0.8**5], abs=0.1)


def test_compression_is_lossy_and_keeps_each_frame_with_its_truth():
    images = [ClipImage(expose_frame(make_radiance(seed, 32, 32), 4), np.full(1, seed)) for seed in range(60)]
    for original, decoded in zip(images, compress_clip(images, 32, 30, crf=23), strict=True):
        assert decoded.truth == original.truth
        assert 1 / 255 < np.abs(decoded.frame - original.frame).mean() < 0.06


def test_only_a_model_with_start_clip_keeps_state(clips, monkeypatch):
    monkeypatch.setattr(executors, "WorkerProcess", WorkerProcess)
    cards = write_wobbling_card("stateless", "Net", 0.2), write_wobbling_card("stateful", "StatefulNet", 0.2)
    rows = evaluate_rows(*cards, "merge")
    assert get_flicker(rows["stateless"]) == pytest.approx([0, 0], abs=1e-3)
    assert get_flicker(rows["stateful"]) == pytest.approx([0.2, 0.2], rel=0.01)
    # A gain for each image would hide the wobble.
    assert rows["stateful"].means["psnr_mu"] < 45 < 80 < rows["stateless"].means["psnr_mu"]
    assert "merge" not in rows
    evaluate_rows(*cards)
    assert count_calls() == 16


def test_the_reports_and_the_gate_have_flicker(cli, clips):
    card = write_wobbling_card("net", "StatefulNet", 0.1)
    cli(f"run --models {card} --protocol quick.toml")
    assert float(read_leaderboard()["net"]["flicker"]) == pytest.approx(0.1, rel=0.01)
    cli(f"check --update --baseline b.json --models {card} --protocol quick.toml")
    write_wobbling_card("net", "StatefulNet", 0.11)
    assert "| flicker" in cli("check --baseline b.json --tolerance psnr_mu=9 --scene-tolerance psnr_mu=9", status=1).out


def test_a_directory_of_predictions_for_each_clip(clips):
    for name in ("first", "second"):
        shutil.copytree(f"in/{name}/HDR_gt", f"outputs/{name}")
    assert get_flicker(evaluate_rows(predictions={"mine": "outputs"})["mine"]) == [0, 0]
    write_image("outputs/first/8.exr", read_image("outputs/first/8.exr") * 2**0.3)
    assert "changed since" in load_stored_leaderboards()[0].rows[-1].status
    assert get_flicker(evaluate_rows(predictions={"mine": "outputs"})["mine"]) == pytest.approx([0.1, 0], rel=0.01)
    Path("outputs/second/11.exr").unlink()
    assert (
        "has 3 HDR files, but the clip has 4"
        in evaluate_rows(predictions={"mine": "outputs"})["mine"].failures["second"]
    )


def test_a_corrupt_clip_is_rebuilt(clips):
    expected = read_tree_bytes(clips)
    shutil.copy(clips / "test/first/HDR_gt/000001.exr", clips / "test/first/HDR_gt/000000.exr")
    assert evaluate_rows("input")["input"].rank == 1
    assert read_tree_bytes(clips) == expected

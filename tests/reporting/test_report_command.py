"""`hdrbench report`: its options, the comparison figure and the viewer's images."""

import base64
import re
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import make_radiance, read_leaderboard, read_tree_bytes, write_pair

import hdrbench
from hdrbench.images.colour import render_preview
from hdrbench.reporting import comparison_figure, viewer_images
from hdrbench.reporting.crop_selection import select_box

OUT = Path("reports")


@pytest.fixture
def scored_set():
    """Six scenes of 64x48, with the predictions `good` and `poor`, and `input`."""
    for seed in range(6):
        write_pair(f"pairs/s{seed}.png", f"pairs/s{seed}.exr", seed)
        for name, power in (("good", 0.98), ("poor", 0.7)):
            hdrbench.write_image(f"{name}/s{seed}.exr", make_radiance(seed) ** power)
    hdrbench.prepare("pairs-folder", "pairs", "six")
    Path("quick.toml").write_text('extends = "standard"\nmetrics = ["psnr_mu"]\nborder = 2\n')
    hdrbench.run(predictions={"good": "good", "poor": "poor"}, protocol="quick.toml", jobs=1)


def test_options_reach_the_reports(scored_set, cli, monkeypatch):
    drawn = []
    monkeypatch.setattr(comparison_figure, "_draw_figure", lambda *arguments: drawn.append(arguments) or b"")
    cli(
        "report --compare-with poor --columns psnr_mu --name good=Ours --label tab:x --no-intervals "
        "--figure-scene s4@10,6,20 --figure-scene s1 --figure-models good,input"
    )
    assert {model: row["psnr_mu_p"] != "" for model, row in read_leaderboard().items()} == {
        "good": True,
        "poor": False,
        "input": True,
    }
    assert re.search(
        r"\\label\{tab:x\}.*\nOurs & \\textbf\{[0-9.]+\} \\\\", (OUT / "leaderboard.tex").read_text(), re.S
    )
    ((rows, titles, _),) = drawn
    assert ([row.scene for row in rows], titles) == (["s4", "s1"], ["Ours", "input", "Truth"])
    truth = hdrbench.read_image("pairs/s4.exr")[6:26, 10:30]
    assert np.corrcoef(rows[0].crops[-1].ravel(), render_preview(truth).ravel())[0, 1] > 0.99


def test_bad_options_change_nothing(scored_set, cli):
    before = read_tree_bytes(OUT)
    for option, message in {
        "--compare-with goood": "good",
        "--columns psnr": "psnr_mu",
        "--name good": "ID=NAME",
        "--name other=X": "other",
        "--label a}b": "--label",
        "--scene s9": "s9",
        "--figure-models best": "best",
        "--figure-scene s0@1,2": "LEFT,TOP,SIZE",
        "--figure-scene s0@50,2,20": "x = 2 to 62",
    }.items():
        assert message in cli(f"report {option}", status=2).err
    assert read_tree_bytes(OUT) == before


def test_an_unchanged_report_is_not_drawn_again(scored_set, cli, monkeypatch):
    before = read_tree_bytes(OUT)
    assert hdrbench.read_image(OUT / "crops-six.png").std() > 0.1
    monkeypatch.delattr(comparison_figure, "_draw_figure")
    monkeypatch.delattr(viewer_images, "encode_image_script")
    cli("report")
    assert read_tree_bytes(OUT) == before


def test_a_large_set_has_images_of_notable_and_requested_scenes(scored_set, cli, monkeypatch):
    def list_scenes_with_images():
        return set(re.findall(r'"(s\d)":\{"width"', (OUT / "index.html").read_text()))

    all_scenes = list_scenes_with_images()
    assert len(all_scenes) == 6
    monkeypatch.setattr(viewer_images, "MAX_COMPLETE_SCENE_COUNT", 5)
    cli("report --models good")
    notable_scenes = list_scenes_with_images()
    added_scene = min(all_scenes - notable_scenes)
    cli("report --models good --scene", added_scene)
    assert list_scenes_with_images() == notable_scenes | {added_scene}
    assert len(list(OUT.glob("viewer/*.js"))) == 3 * (len(notable_scenes) + 1)


def test_the_box_is_on_a_visible_artefact_and_not_on_noise_or_blank_sky():
    rng = np.random.default_rng(0)
    truth = np.ones((256, 384, 3), np.float32)
    truth[:, :128] = 0.02
    truth[:, 128:256] = np.kron(rng.uniform(0.05, 0.5, (32, 16, 1)), np.ones((8, 8, 3)))
    predictions = [truth.copy(), truth.copy()]
    predictions[0][:, :128] *= rng.uniform(0, 2, (256, 128, 3))
    predictions[0][:, 256:] *= 4
    predictions[1][160:224, 160:224] = cv2.blur(truth, (15, 15))[160:224, 160:224]
    box, _ = select_box(predictions, truth)
    assert (box.left, box.top, box.side) == pytest.approx((160, 160, 64), abs=16)


def test_image_scripts_keep_eight_bits_over_the_whole_range():
    image = np.geomspace(1e-6, 1e6, 40, dtype=np.float32).reshape(5, 8, 1).repeat(3, axis=2)
    data = viewer_images.encode_image_script("key", image).split('"')[-2]
    planes = np.frombuffer(zlib.decompress(base64.b64decode(data)), np.uint8).reshape(5, 5, 8)
    assert planes[0] * 2.0 ** (planes[3] - 136.0) == pytest.approx(image[..., 0], rel=2**-8)

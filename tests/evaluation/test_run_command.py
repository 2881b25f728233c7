"""`run` and `report`: selecting models, reusing results, and the files that they leave."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from evaluation_helpers import (
    QUICK_PROTOCOL,
    compute_expected_psnr,
    evaluate_psnr,
    evaluate_rows,
    in_process_workers,  # noqa: F401
    write_files,
)
from helpers import make_radiance, read_csv, read_leaderboard, write_model_card

import hdrbench
from hdrbench import InputError, write_image
from hdrbench.catalog.model_card import ModelCard
from hdrbench.catalog.registry import load_cards
from hdrbench.evaluation.runner import EvaluationConfig, evaluate
from hdrbench.inference.model_selection import expand_model_id
from hdrbench.results.store import ResultStore
from hdrbench.results.stored_leaderboards import load_stored_leaderboards
from hdrbench.testing import check_model

pytestmark = pytest.mark.usefixtures("in_process_workers")

WEIGHTED_MODEL = """
import numpy as np
class Net:
    def __init__(self, weights, floor=0):
        self.power = np.load(weights) + (1 if floor is None else floor)
    def predict(self, frames):
        return frames[0] ** self.power
"""


@pytest.fixture
def weighted_card():
    write_files({"net.py": WEIGHTED_MODEL, "net.toml": 'kind = "model"\nentry = "net.py:Net"\nweights.file = "w.npy"'})
    np.save("w.npy", 2.0)
    return "net.toml"


def test_reports_and_a_second_run(cli, singles, brackets, home):
    Path("quick.toml").write_text('extends = "standard"\nmetrics = ["psnr_mu", "ms_ssim_mu"]')
    command = "run --models rtmo,merge --protocol quick.toml"
    first_output = cli(command).out
    rows, scenes = read_csv("reports/leaderboard.csv"), read_csv("reports/scenes.csv")
    assert {(row["dataset"], row["model"]) for row in rows} == {
        *(("brackets", name) for name in ("input", "rtmo", "merge")),
        *(("singles", name) for name in ("input", "rtmo")),
    }
    for row in rows:
        values = [float(s["psnr_mu"]) for s in scenes if (s["dataset"], s["model"]) == (row["dataset"], row["model"])]
        assert (len(values), float(row["psnr_mu"])) == (5, pytest.approx(np.mean(values)))
        assert row["ms_ssim_mu"] == ""  # 40x40 is too small for it
    timestamps = {path: path.stat().st_mtime_ns for path in (home / "results/rows").rglob("*.json")}
    assert cli(command).out == cli("report --out again").out == first_output
    assert all(path.stat().st_mtime_ns == timestamp for path, timestamp in timestamps.items())


def test_results_hold_frame_counts_and_diagnostics(brackets):
    rows = evaluate_rows("rtmo", "merge")
    for name, frame_count in (("rtmo", 1), ("merge", 3)):
        assert {result.frame_count for result in rows[name].results.values()} == {frame_count}
        assert all("psnr_mu_corrected" in result.diagnostics for result in rows[name].results.values())
    assert (rows["merge"].entry.model.scale, rows["merge"].entry.dataset.is_simulated) == ("shortest", True)


def test_a_loaded_model_keeps_its_options(singles, weighted_card):
    assert evaluate_psnr(hdrbench.load_model(weighted_card, floor=None)) == compute_expected_psnr(singles, 3)
    assert [row.status for row in load_stored_leaderboards()[0].rows] == ["", ""]


def test_report_takes_the_ids_that_run_takes(singles, weighted_card):
    write_files({"home/cards/mine.v1.toml": 'extends = "rtmo"\nkind = "model"\ndefault = true'})
    evaluate_rows("mine.v1", weighted_card, "meo")
    (board,) = load_stored_leaderboards(["mine", "./net.toml"])
    assert {row.name for row in board.rows} == {"input", "mine.v1", "net"}
    with pytest.raises(InputError, match="unknown scored model 'merge'"):
        load_stored_leaderboards(["merge"])


@pytest.mark.parametrize("weights", ["runs", "runs/epoch*.npy", "**/epoch*.npy"])
def test_each_checkpoint_becomes_a_row(singles, weighted_card, weights):
    write_files({"runs/log.txt": ""})
    powers = {"epoch2": 1.0, "epoch10": 3.0}
    for name, power in powers.items():
        np.save(f"runs/{name}.npy", power)
    model_id = f"{weighted_card}:weights={weights}"
    assert expand_model_id(model_id) == [f"net.toml:weights=runs/{name}.npy" for name in powers]
    rows = evaluate_rows(model_id)
    for name, power in powers.items():
        assert rows[f"net:weights=runs/{name}.npy"].means["psnr_mu"] == compute_expected_psnr(singles, power)
    np.save("runs/epoch2.npy", 2.0)
    changed_names = [row.name for row in load_stored_leaderboards()[0].rows if row.status]
    assert changed_names == ["net:weights=runs/epoch2.npy"]


def test_all_and_groups(capsys):
    write_files({"home/cards/restricted.toml": 'extends = "rtmo"\nkind = "model"\nonly_when_named = true'})
    assert "restricted" in load_cards(ModelCard)
    all_ids = expand_model_id("all")
    assert ("meo" in all_ids, "restricted" in all_ids, "fhdr.official" in all_ids) == (True, False, False)
    capsys.readouterr()
    assert expand_model_id("hdrformer-table") == ["meo", "rtmo", "hdrcnn.cc0", "hdrformer.cc0"]
    assert "hdrbench prepare fhdr.official" in capsys.readouterr().err


class Squaring(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution = torch.nn.Conv2d(3, 3, 1, bias=False)
        torch.nn.init.dirac_(self.convolution.weight)
        self.dropout, self.power = torch.nn.Dropout(), torch.nn.Parameter(torch.tensor(2.0))

    def forward(self, frame):
        return self.dropout(self.convolution(frame)) ** self.power


def test_a_plain_module_is_scored_in_evaluation_mode_and_left_unchanged(singles):
    module = Squaring()
    row = evaluate_rows(module)["Squaring"]
    assert row.means["psnr_mu"] == compute_expected_psnr(singles, 2)
    assert {(result.macs_per_pixel, result.parameters) for result in row.results.values()} == {(9, 10)}
    assert module.training


def test_a_loaded_model_is_scored_with_its_fine_tuned_weights(singles):
    torch.save(Squaring().state_dict(), "w.pth")
    write_files({"net.toml": f'kind = "model"\nentry = "{__file__}:Squaring"\nweights.file = "w.pth"'})
    model = hdrbench.load_model("net.toml")
    assert evaluate_rows(model)["net"].means["psnr_mu"] == compute_expected_psnr(singles, 2)
    model.module.train().power.data.fill_(3)
    assert evaluate_rows(model)["net (modified)"].means["psnr_mu"] == compute_expected_psnr(singles, 3)


def test_a_directory_of_predictions(cli, singles):
    Path("mine").mkdir()
    assert str(singles / "test/LDR_in") in cli("run --predictions mine=mine", status=2).err
    for truth in sorted((singles / "test/HDR_gt").iterdir()):
        write_image(f"mine/{truth.stem}.pfm", hdrbench.read_image(truth) ** 0.95)
    first = evaluate_rows(predictions={"mine": "mine"})["mine"]
    assert (first.rank, first.overlap) == (1, "unknown")
    write_image("mine/place0_camera_00.pfm", make_radiance(9, 40, 40))
    assert "changed since" in load_stored_leaderboards()[0].rows[-1].status
    assert evaluate_psnr("input", predictions={"mine": "mine"}) < first.means["psnr_mu"] - 1
    Path("mine/place1_camera_00.pfm").unlink()
    write_image("mine/place2_camera_00.pfm", np.full((40, 40, 3), np.nan))
    write_image("mine/place3_camera_00.pfm", make_radiance(9, 32, 40))
    errors = cli("run --predictions mine=mine --protocol quick.toml", status=1).err
    assert all(part in errors for part in ("place1_camera_00", "NaN", "40x32, but the truth is 40x40"))
    assert [read_leaderboard()["mine"][key] for key in ("scored", "rank", "psnr_mu")] == ["2", "", ""]


def test_a_named_dataset_without_predictions_is_reported(singles, brackets, capsys):
    Path("quick.toml").write_text(QUICK_PROTOCOL)
    predictions = {"net": singles / "test/HDR_gt"}
    config = EvaluationConfig(predictions=predictions, datasets=["singles", "brackets"], protocol="quick.toml")
    assert evaluate(config).missing_predictions == [("net", "brackets")]
    assert "net has no prediction file for any scene of brackets" in capsys.readouterr().err


def test_one_broken_plug_in_does_not_stop_the_others(singles, monkeypatch, tmp_path):
    write_files(
        {
            "site/plug-1.dist-info/METADATA": "Name: plug\nVersion: 1\n",
            "site/plug-1.dist-info/entry_points.txt": "[hdrbench.models]\ngood = plug:Net\nbroken = nowhere:Net\n",
            "site/plug.py": "class Net:\n  def predict(self, frames, times): return frames[0] ** 2",
        }
    )
    monkeypatch.syspath_prepend(tmp_path / "site")
    rows = evaluate_rows("good", "broken")
    del sys.modules["plug"]
    assert rows["good"].means["psnr_mu"] == compute_expected_psnr(singles, 2)
    assert ["cannot import nowhere:Net" in reason for reason in rows["broken"].failures.values()] == [True] * 5
    write_files({"site/plug.py": "class Net:\n  def predict(self, frames, times): return frames[0] ** 1.0"})
    assert evaluate_psnr("good") == compute_expected_psnr(singles, 1)
    del sys.modules["plug"]


def test_cached_predictions_stay_under_their_limit_and_foreign_files_stay(sources, home, monkeypatch):
    monkeypatch.setenv("HDRBENCH_KEEP_GB", "0.0005")
    foreign_paths = [home / "results/predictions" / name for name in ("epoch10/val.npz", f"00/{'f' * 32}.npz")]
    write_files(dict.fromkeys(foreign_paths, "x" * 10**6))
    hdrbench.prepare("radiance-folder", sources, "many", crop=40, crops=8, tone_mappers=["camera"], test_share=1)
    row = evaluate_rows("rtmo")["rtmo"]
    sizes = [path.stat().st_size for path in home.glob("results/predictions/*/*") if path not in foreign_paths]
    assert 0 < sum(sizes) <= 500_000 < 80 * sizes[0]
    assert all(path.exists() for path in foreign_paths)
    worst_scene = min(row.results, key=lambda scene: row.results[scene].values["psnr_mu"])
    assert ResultStore(home / "results").read_prediction(row.entry.predictions[worst_scene])


def test_a_limit_of_zero_scans_the_cache_once(singles, home, monkeypatch):
    monkeypatch.setenv("HDRBENCH_KEEP_GB", "0")
    limits = []
    monkeypatch.setattr(ResultStore, "evict_predictions", lambda self, limit, keys: limits.append(limit) or 0)
    assert evaluate_psnr(write_model_card("net", "return frames[0] ** 2")) == compute_expected_psnr(singles, 2)
    assert (limits, (home / "results/predictions").exists()) == ([0], False)


def test_a_read_only_home_serves_its_scores(singles, monkeypatch):
    """File modes do not bind the superuser, so the failure is injected."""

    def refuse_write(path, content):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS), str(path))

    card = write_model_card("net", "return frames[0] ** 2")
    expected = evaluate_psnr(card)
    monkeypatch.setattr("hdrbench.results.store.write_file", refuse_write)
    assert evaluate_psnr(card) == expected
    with pytest.raises(OSError, match="Read-only"):
        evaluate_psnr("rtmo")


def test_check_model_finds_faults():
    check_model(write_model_card("fine", "return frames[0] ** 2"))
    for body, fault in {
        "return frames[0, :32, :32]": "shape",
        "return frames[0] / frames.max().item() if frames.any() else frames[0] * np.nan": "black frames",
        "return np.random.rand(*frames[0].shape)": "two different results",
    }.items():
        with pytest.raises(AssertionError, match=fault):
            check_model(write_model_card("faulty", body))


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("run --models rtm0", "Did you mean rtmo"),
        ("run --datasets single", "Did you mean singles"),
        ("run --datasets kalantari", "hdrbench prepare kalantari"),
        ("run --models ahdrnet.official", "hdrbench prepare ahdrnet.official"),
        ("run --models typo.toml", "frams: unknown key (did you mean frames?)"),
        ("run --models hdrcnn.cc0:weights=none/*.pth", "none/*.pth: no file matches"),
        ("run --models hdrcnn.cc0:weights=sources", "sources has no file that ends in"),
        ("run --models input --timeout 0", "timeout must be > 0 seconds, got 0"),
        ("run --predictions mine", "NAME=DIR"),
        ("run --predictions input=.", "both called 'input'"),
        ("report", "no results"),
    ],
)
def test_bad_input(cli, singles, command, cause):
    write_model_card("typo", "pass", "frams = 3")
    assert cause in cli(command, status=2).err


def test_an_unknown_option_is_bad_input(singles):
    assert evaluate(EvaluationConfig(models=["meo:verison=1"], protocol="hdrformer")).status == 2


def test_an_object_without_the_interface():
    with pytest.raises(InputError, match="`name` and a `predict`"):
        hdrbench.run([object()])


def test_list_imports_nothing_heavy(singles):
    command = [sys.executable, "-X", "importtime", "-m", "hdrbench", "list"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert not {"torch", "numpy", "pandas", "cv2"} & set(process.stderr.split())
    assert all(word in process.stdout for word in ("singles", "prepared", "hdt-hdr.cc0", "no weights", "standard"))

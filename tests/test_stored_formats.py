"""Everything that a released version stored opens with the current code and gives the same scores."""

import shutil
from pathlib import Path

import pytest
from helpers import ROOT, read_csv, read_tree_bytes

from hdrbench.data.dataset import PreparedDataset

FORMAT_1 = ROOT / "tests/fixtures/format_1"
MODEL_OPTIONS = "--models meo,merge,tiny,gamma.toml --predictions outputs=outputs --datasets singles,brackets --jobs 1"
METRIC_TOLERANCES = {"psnr_mu": 1e-3, "ssim_mu": 1e-4, "pu21_psnr": 1e-3, "hdr_vdp2": 0.01}


@pytest.fixture(autouse=True)
def format_1_files(tmp_path):
    shutil.copytree(FORMAT_1, tmp_path, dirs_exist_ok=True)


def assert_scores_equal_stored_scores(path):
    def index_rows(rows):
        return {(row["dataset"], row["model"], row["scene"]): row for row in rows}

    actual, expected = index_rows(read_csv(path)), index_rows(read_csv(FORMAT_1 / "scenes.csv"))
    assert actual.keys() == expected.keys()
    for key, row in expected.items():
        for metric, tolerance in METRIC_TOLERANCES.items():
            assert float(actual[key][metric]) == pytest.approx(float(row[metric]), abs=tolerance), (key, metric)


@pytest.mark.parametrize(("name", "frame_shape"), [("singles", (1, 32, 32, 3)), ("brackets", (3, 24, 24, 3))])
def test_prepared_datasets_open(name, frame_shape):
    dataset = PreparedDataset.open(name)
    dataset.verify_files(dataset.rows)
    assert [row.load_scene(dataset.directory).frames.shape for row in dataset.rows] == [frame_shape] * 4


def test_stored_results_give_the_same_report(cli):
    cli("report")
    assert_scores_equal_stored_scores("reports/scenes.csv")


@pytest.mark.parametrize("keeps_results", [True, False])
def test_a_run_gives_the_same_scores_and_leaves_the_datasets_unchanged(cli, home, keeps_results):
    if not keeps_results:
        shutil.rmtree(home / "results")
    cli(f"run {MODEL_OPTIONS}")
    assert_scores_equal_stored_scores("reports/scenes.csv")
    assert read_tree_bytes(home / "singles", skip=()) == read_tree_bytes(FORMAT_1 / "home/singles", skip=())


def test_the_baseline_passes_on_datasets_prepared_again_and_still_detects_a_loss(cli, home):
    common = "prepare radiance-folder --from sources --crops 1 --test-share 0.5"
    cli(f"{common} --as singles --crop 32 --tone-mappers camera")
    cli(f"{common} --as brackets --crop 24 --pipeline brackets")
    assert "Gate passed" in cli("check --baseline baseline.json --jobs 1").out
    Path("gamma.py").write_text(Path("gamma.py").read_text().replace("2.4", "0.5"))
    assert "worse than the baseline" in cli("check --baseline baseline.json --models gamma.toml --jobs 1", status=1).out


def test_an_interrupted_training_resumes_to_the_uninterrupted_result(cli, home):
    assert "from step 3" in cli("train interrupted.toml").err
    actual, expected = read_csv(home / "training/interrupted/curves.csv"), read_csv("uninterrupted_curves.csv")
    for column in ("step", "loss", "psnr_mu"):
        expected_values = [float(row[column]) for row in expected]
        assert [float(row[column]) for row in actual] == pytest.approx(expected_values, rel=1e-3)

"""`run.json`, and reproducing it in an empty home."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest
import typer
from evaluation_helpers import QUICK_PROTOCOL, in_process_workers, write_files  # noqa: F401
from helpers import make_radiance

import hdrbench
from hdrbench import InputError
from hdrbench.cli.reproduce import reproduce
from hdrbench.data.dataset import read_metadata
from hdrbench.evaluation.run_record import write_run_record
from hdrbench.evaluation.runner import EvaluationConfig, evaluate

pytestmark = pytest.mark.usefixtures("in_process_workers")

RECORD = Path("reports/run.json")
USER_MODEL = """
open("imported", "w").close()
class Net:
    def __init__(self, weights): self.power = float(weights.read_text())
    def predict(self, frames): return frames[0] ** self.power
"""


@pytest.fixture
def record_run(singles, home):
    """Returns a function that records a run of its arguments, and then empties the home."""

    def record(*models, **options):
        card = 'kind = "model"\nentry = "net.py:Net"\nweights.file = "w"'
        write_files({"quick.toml": QUICK_PROTOCOL, "net.py": USER_MODEL, "net.toml": card, "w": "2"})
        config = EvaluationConfig(models=models, protocol="quick.toml", **options)
        write_run_record(evaluate(config), config, ["hdrbench", "run"], RECORD.parent)
        fingerprint = read_metadata("singles").fingerprint
        shutil.rmtree(home)
        for name in ("quick.toml", "imported"):
            Path(name).unlink(missing_ok=True)
        return fingerprint

    return record


@pytest.fixture
def call_reproduce(capsys):
    def call(expected_status, path=RECORD, **options):
        with pytest.raises(typer.Exit) as exit_info:
            reproduce(path, **options)
        output = capsys.readouterr().out
        assert exit_info.value.exit_code == expected_status, output
        return output

    return call


def test_a_moved_project_is_reproduced_from_another_directory(record_run, call_reproduce, tmp_path):
    fingerprint = record_run("meo:denoise=true")
    record = json.loads(RECORD.read_text())
    assert str(tmp_path) not in RECORD.read_text()
    assert (record["datasets"][0]["fingerprint"], record["models"][1]["options"]) == (fingerprint, {"denoise": True})
    Path("moved").mkdir()
    for name in ("reports", "sources"):
        shutil.move(name, "moved")
    assert "Reproduced: every score of 2 rows" in call_reproduce(0, "moved" / RECORD)


def test_a_score_that_differs_is_named(record_run, call_reproduce):
    record_run("rtmo")
    record = json.loads(RECORD.read_text())
    next(row for row in record["rows"] if row["model"] == "rtmo")["means"]["psnr_mu"] += 0.1
    RECORD.write_text(json.dumps(record))
    output = call_reproduce(1)
    assert ("1 problem" in output, "rtmo on singles under quick: psnr_mu is" in output) == (True, True)


def test_a_users_code_runs_only_when_allowed(record_run, call_reproduce):
    record_run("net.toml")
    assert json.loads(RECORD.read_text())["models"][1]["weights_sha256"] == hashlib.sha256(b"2").hexdigest()
    assert "--allow-code" in call_reproduce(1)
    assert not Path("imported").exists()
    call_reproduce(0, allow_code=True)
    Path("w").write_text("1")
    assert "the weights of net differ" in call_reproduce(1, allow_code=True)


def test_missing_or_different_sources(record_run, call_reproduce, home):
    record_run("rtmo")
    Path("elsewhere").mkdir()
    shutil.move("sources", "elsewhere")
    assert "--from singles=PATH" in call_reproduce(1)
    call_reproduce(0, sources=["singles=elsewhere/sources"])
    shutil.rmtree(home)
    hdrbench.write_image("elsewhere/sources/place0.exr", make_radiance(9))
    assert "its source files differ" in call_reproduce(1, sources=["singles=elsewhere/sources"])


def test_another_dataset_of_that_name_is_left_unchanged(record_run, call_reproduce):
    record_run("rtmo")
    hdrbench.prepare("radiance-folder", "sources", "singles", crop=16, crops=1)
    fingerprint = read_metadata("singles").fingerprint
    assert "its preparation settings differ" in call_reproduce(1)
    assert read_metadata("singles").fingerprint == fingerprint


def test_infinite_scores_of_prediction_files(record_run, call_reproduce, singles):
    shutil.copytree(singles / "test/HDR_gt", "outputs")
    record_run(predictions={"exact": "outputs"})
    assert "1e999" in RECORD.read_text()
    call_reproduce(0)
    shutil.rmtree("outputs")
    assert "model exact was not run" in call_reproduce(1)


@pytest.mark.parametrize("text", ["", "[" * 10**5, "[]", '{"generator": "hdrbench", "format": 1}'], ids=len)
def test_an_invalid_record(text):
    Path("bad.json").write_text(text)
    with pytest.raises(InputError, match=r"bad\.json"):
        reproduce(Path("bad.json"))


def test_a_foreign_run_json_stops_the_run_before_any_work(cli, singles, home):
    write_files({RECORD: '{"mine": 1}'})
    assert "run.json" in cli("run --models input", status=2).err
    assert (RECORD.read_text(), (home / "results").exists()) == ('{"mine": 1}', False)

"""After each fault, no finished work is lost, and the next run gives the scores of an undisturbed run."""

import json
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path
from statistics import fmean

import pytest
from evaluation_helpers import (
    QUICK_PROTOCOL,
    compute_expected_psnr,
    count_calls,
    evaluate_psnr,
    evaluate_rows,
    in_process_workers,  # noqa: F401
    write_files,
)
from helpers import COMMAND, read_leaderboard, start_command, wait_until, write_model_card

import hdrbench
from hdrbench.evaluation import executors
from hdrbench.evaluation.worker_process import InProcessWorker

RUN = "run --models slow.toml --protocol quick.toml --jobs 1"
SLOW_MODEL = """
import os, time, utils
class Net:
    def predict(self, frames):
        with open("calls", "a") as log:
            log.write(".")
        while os.path.exists("hold") and os.path.getsize("calls") > 2:
            time.sleep(0.02)
        return frames[0] ** utils.POWER
"""


@pytest.fixture
def expected_psnr(singles):
    """The score of `slow.toml`, which waits in its third scene while a file called `hold` exists."""
    card = 'kind = "model"\nentry = "slow.py:Net"'
    write_files({"slow.py": SLOW_MODEL, "utils.py": "POWER = 2", "slow.toml": card, "quick.toml": QUICK_PROTOCOL})
    return compute_expected_psnr(singles, 2)


def write_faulty_card(dataset_directory, actions):
    """Write a model that evaluates one of `actions` in each of the first scenes, while the file `on` exists."""
    paths = sorted(dataset_directory.glob("test/LDR_in/*.png"))
    sums = [hdrbench.read_image(path)[None].sum() for path in paths]
    branches = [
        f"{action} if frames.sum() == np.float32({total}) else" for action, total in zip(actions, sums, strict=False)
    ]
    Path("on").touch()
    return write_model_card("net", f"return frames[0] if not os.path.exists('on') else {' '.join(branches)} frames[0]")


def assert_only_these_scenes_failed(rows, reasons):
    failures = rows["net"].failures
    assert list(failures) == [f"place{index}_camera_00" for index in range(len(reasons))]
    assert [reason in failure for reason, failure in zip(reasons, failures.values(), strict=True)] == [True] * len(
        reasons
    )
    assert (rows["net"].rank, rows["net"].means, rows["input"].rank) == (None, {}, 1)


@pytest.mark.usefixtures("in_process_workers")
@pytest.mark.parametrize(
    "faults",
    [
        {"1 / 0": "ZeroDivisionError", "exit(3)": "SystemExit", "np.ones(10**15)": "tile=256"},
        {"frames[0] * np.nan": "NaN", "frames[0, 1:]": "shape", "open('/dev/full', 'wb', 0).write(b'x')": "OSError"},
    ],
)
def test_an_error_fails_only_its_scene_and_is_tried_again(singles, faults):
    card = write_faulty_card(singles, faults)
    assert_only_these_scenes_failed(evaluate_rows(card), list(faults.values()))
    Path("on").unlink()
    assert evaluate_psnr(card) == compute_expected_psnr(singles, 1)


def test_a_crash_and_a_timeout_fail_only_their_scenes(singles):
    card = write_faulty_card(singles, ["os.kill(os.getpid(), 9)", "time.sleep(600)"])
    assert_only_these_scenes_failed(evaluate_rows(card, timeout=5), ["process died", "--timeout"])


@pytest.mark.usefixtures("in_process_workers")
def test_any_error_of_a_metric_fails_its_scene(singles, monkeypatch):
    monkeypatch.setattr("hdrbench.scoring.scorer.Scorer.score", lambda *_: {}["key"])
    assert set(evaluate_rows("input")["input"].failures.values()) == {"KeyError: 'key'"}


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_run_resumes(expected_psnr, home, monkeypatch, signal_number):
    Path("hold").touch()
    with start_command(RUN) as process:
        wait_until(lambda: count_calls() == 3, process)
        process.send_signal(signal_number)
        assert "Traceback" not in process.communicate(timeout=60)[1]  # it returns only when the workers have exited
    Path("hold").unlink()
    monkeypatch.setattr(executors, "WorkerProcess", InProcessWorker)
    assert (evaluate_psnr("slow.toml"), count_calls()) == (expected_psnr, 6)
    assert not list((home / "results").rglob(".*"))


def test_a_full_disk(expected_psnr, home, monkeypatch):
    """A limit on the file size makes writes fail halfway, as a full disk does."""
    process = subprocess.run(
        [*COMMAND, *RUN.split()],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000)),
        capture_output=True,
        text=True,
    )
    assert (process.returncode, "work is kept" in process.stderr) == (1, True)
    assert "Traceback" not in process.stderr, process.stderr
    assert not list(home.rglob("*.part.*"))
    monkeypatch.setattr(executors, "WorkerProcess", InProcessWorker)
    assert evaluate_psnr("slow.toml") == expected_psnr


@pytest.mark.usefixtures("in_process_workers")
def test_a_corrupt_store(expected_psnr, home):
    evaluate_psnr("slow.toml")
    paths = [path for name in ("rows", "predictions", "entries", "shown") for path in home.glob(f"results/{name}/*/*")]
    for index, path in enumerate(sorted(paths)):
        content = path.read_bytes()
        offset = content.find(b".", len(content) // 3) + 1
        flipped = content[:offset] + bytes([content[offset] ^ 1]) + content[offset + 1 :]
        path.write_bytes([content[: len(content) // 2], flipped, b""][index % 3])
    assert evaluate_psnr("slow.toml") == expected_psnr


def test_two_runs_at_once(expected_psnr):
    commands = {name: RUN.replace("run", f"check --update --baseline {name}") for name in ("first.json", "second.json")}
    for name, process in {name: start_command(command) for name, command in commands.items()}.items():
        assert (process.communicate()[1].count("error"), process.returncode) == (0, 0)
        (row,) = (row for row in json.loads(Path(name).read_text())["rows"] if row["model"] == "slow")
        assert fmean(values[0] for values in row["scenes"].values()) == expected_psnr


def start_dask(arguments):
    """Start a Dask process on loopback, in another directory than the run's."""
    options = (
        f"--host 127.0.0.1 --no-dashboard --dashboard-address 127.0.0.1:0 --scheduler-file {Path.cwd()}/cluster.json"
    )
    command = [sys.executable, "-m", "dask", *arguments.split(), *options.split()]
    return subprocess.Popen(command, stderr=subprocess.DEVNULL, start_new_session=True, cwd="sources")


def test_on_a_dask_cluster(expected_psnr, singles):
    """Two models have a `utils.py`, and one worker is killed in the middle of a scene."""
    pytest.importorskip("distributed", reason="needs the cluster extra")
    other_model = "import utils\nclass Net:\n  def predict(self, frames): return frames[0] ** utils.POWER"
    other_card = 'kind = "model"\nentry = "net.py:Net"'
    write_files(
        {"other/net.py": other_model, "other/utils.py": "POWER = 1", "other/other.toml": other_card, "hold": ""}
    )
    processes = [start_dask("scheduler --port 0"), start_dask("worker --nthreads 1 --no-nanny")]
    try:
        wait_until(lambda: Path("cluster.json").exists() and Path("cluster.json").read_text().endswith("}"))
        address = json.loads(Path("cluster.json").read_text())["address"]
        with start_command(f"{RUN} --models other/other.toml --scheduler {address}") as run:
            wait_until(lambda: count_calls() == 3, run)
            processes.append(start_dask("worker --nthreads 1"))
            os.killpg(processes[1].pid, signal.SIGKILL)
            Path("hold").unlink()
            errors = run.communicate(timeout=120)[1]
        assert run.returncode == 0, errors
    finally:
        for process in processes:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
    scores = {name: float(row["psnr_mu"]) for name, row in read_leaderboard().items()}
    assert (scores["slow"], scores["other"]) == (expected_psnr, compute_expected_psnr(singles, 1))

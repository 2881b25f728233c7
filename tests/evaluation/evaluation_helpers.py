"""Runs and oracles for the tests of `hdrbench.run`."""

import sys
from pathlib import Path

import numpy as np
import pytest

import hdrbench
from hdrbench.evaluation import executors
from hdrbench.evaluation.runner import EvaluationConfig, evaluate
from hdrbench.evaluation.worker_process import InProcessWorker
from hdrbench.inference.dependency_observer import DependencyObserver

QUICK_PROTOCOL = 'extends = "standard"\nmetrics = ["psnr_mu"]\n'


@pytest.fixture
def in_process_workers(monkeypatch):
    """Runs workers in this process, which saves a second for each in tests that do not concern processes."""
    monkeypatch.setattr(executors, "WorkerProcess", InProcessWorker)
    # As dependencies, the thousands of modules that the test process has imported would take most of each run.
    imported_names, initialize = set(sys.modules), DependencyObserver.__init__

    def initialize_without_imported_modules(observer, *arguments):
        initialize(observer, *arguments)
        observer._known_modules |= imported_names

    monkeypatch.setattr(DependencyObserver, "__init__", initialize_without_imported_modules)


def write_files(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content)


def evaluate_rows(*models, **options):
    """Score PSNR-mu alone, and return the leaderboard rows of the first dataset by name."""
    Path("quick.toml").write_text(QUICK_PROTOCOL)
    config = EvaluationConfig(**{"models": models, "protocol": "quick.toml", "jobs": 1} | options)
    return {row.name: row for row in evaluate(config).boards[0].rows}


def evaluate_psnr(model, **options):
    """Return the mean PSNR-mu of one model."""
    (row,) = (row for name, row in evaluate_rows(model, **options).items() if name != "input")
    assert not row.failures
    return row.means["psnr_mu"]


def compute_expected_psnr(dataset_directory, power):
    """Return the mean PSNR-mu of `frame ** power` from the dataset's files, without the runner or the store."""
    Path("quick.toml").write_text(QUICK_PROTOCOL)
    values = []
    for path in sorted(dataset_directory.glob("test/LDR_in/*.png")):
        truth = hdrbench.read_image(dataset_directory / "test/HDR_gt" / f"{path.stem}.exr")
        values.append(hdrbench.score(hdrbench.read_image(path) ** np.float32(power), truth, "quick.toml")["psnr_mu"])
    return pytest.approx(np.mean(values), abs=1e-3)


def count_calls():
    """Return the length of the file `calls`, to which test models append a character for each prediction."""
    return len(Path("calls").read_text()) if Path("calls").exists() else 0

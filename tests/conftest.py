import os
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("OMP_NUM_THREADS", "1")  # the tests themselves run in parallel

from helpers import make_radiance

import hdrbench
from hdrbench.cli import main

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """The directory of reference values and real images beside the checkout."""
    if not SHARED.is_dir():
        pytest.skip("needs the reference data in ../shared")
    return SHARED


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Each test has its own home and working directory."""
    monkeypatch.setenv("HDRBENCH_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "home"


@dataclass
class CommandResult:
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capfd, monkeypatch):
    """Runs a command line in this process, and asserts its exit status."""

    def run_command(line, *arguments, status=0):
        capfd.readouterr()
        monkeypatch.setattr(sys, "argv", ["hdrbench", *line.split(), *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        result = CommandResult(exit_info.value.code or 0, *capfd.readouterr())
        assert result.status == status, result.err + result.out
        assert "Traceback" not in result.err
        return result

    return run_command


@pytest.fixture
def sources(tmp_path):
    """Five different HDR images."""
    for index in range(5):
        hdrbench.write_image(tmp_path / "sources" / f"place{index}.exr", make_radiance(index))
    return tmp_path / "sources"


@pytest.fixture
def singles(sources):
    """The dataset `singles`: five test scenes of 40x40."""
    return hdrbench.prepare(
        "radiance-folder", sources, "singles", crop=40, crops=1, tone_mappers=["camera"], test_share=1
    )


@pytest.fixture
def brackets(sources):
    """The dataset `brackets`: five test scenes of 40x40."""
    return hdrbench.prepare("radiance-folder", sources, "brackets", crop=40, crops=1, pipeline="brackets", test_share=1)

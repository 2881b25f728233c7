"""An installed hdrbench does the main job outside the checkout, with the cards and weights packed into it."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from helpers import ROOT, read_leaderboard


def run_command(*command):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    process = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_main_job(tmp_path, origin):
    shutil.copytree(ROOT, source := tmp_path / "source", ignore=shutil.ignore_patterns(".*", "__pycache__", "reports"))
    if origin == "wheel":
        run_command(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", "dist", source)
        (requirement,) = Path("dist").glob("*.whl")
    else:
        for line in ("init", "add .", "-c user.name=test -c user.email=test@example.invalid commit -m all"):
            run_command("git", "-C", source, *line.split())
        requirement = f"git+{source.as_uri()}"
    # The new environment borrows this one's libraries, but not its editable hdrbench.
    venv.create("fresh", symlinks=True)
    (site,) = Path("fresh").glob("lib/python*/site-packages")
    (site / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    pip = "fresh/bin/python -m pip install --no-index --no-deps --no-build-isolation --ignore-installed"
    run_command(*pip.split(), requirement)
    shutil.rmtree(source)
    assert str(tmp_path) in run_command("fresh/bin/python", "-c", "import hdrbench; print(hdrbench.__file__)")

    run_command("fresh/bin/hdrbench", "prepare", "sample-brackets", "--crop", "32", "--crops", "1")
    run_command("fresh/bin/hdrbench", "run", "--models", "all", "--datasets", "sample-brackets", "--jobs", "1")
    rows = read_leaderboard()
    ranked = {name for name, row in rows.items() if row["rank"]}
    networks = "lite-single", "lite-bracket", "hdrcnn", "hdrformer", "ahdrnet", "hdt-hdr"
    assert ranked >= {"rtmo", "meo", "deghost", *(f"{name}.cc0" for name in networks)}
    assert "<title>hdrbench report</title>" in Path("reports/index.html").read_text()

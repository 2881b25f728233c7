"""The docs' examples run as written, and their links resolve."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, read_leaderboard
from markdown_it import MarkdownIt

import hdrbench
from hdrbench.evaluation import executors
from hdrbench.evaluation.worker_process import InProcessWorker


def list_code_blocks(page):
    return [token for token in MarkdownIt().parse((ROOT / page).read_text()) if token.type == "fence"]


@pytest.fixture(autouse=True)
def _skip_worker_start_up(monkeypatch):
    monkeypatch.setattr(executors, "WorkerProcess", InProcessWorker)


def test_every_kind_of_model_leads_to_a_table_and_a_gate(cli, tmp_path, monkeypatch):
    """`hdrbench` commands run in this process, and all others in a shell."""
    hdrbench.prepare("sample-single", crop=24, tone_mappers=["reinhard"], exclude=["su*", "[fin]*"])
    (site := tmp_path / "site").mkdir()
    monkeypatch.syspath_prepend(site)
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PIP_TARGET": str(site),
        "PIP_NO_INDEX": "1",
        "PIP_NO_BUILD_ISOLATION": "false",  # pip reads this as: do not isolate
    }
    for block in list_code_blocks("docs/your-model.md"):
        for line in block.content.splitlines() if block.info == "sh" else ():
            if line.startswith("hdrbench "):
                cli("", *shlex.split(line)[1:])
            else:
                process = subprocess.run(["sh", "-c", line], env=environment, capture_output=True, text=True)
                assert process.returncode == 0, line + process.stdout + process.stderr
        if block.info in ("python", "toml"):
            (path := Path(block.content.split()[1])).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(block.content)
    rows = read_leaderboard("paper")
    assert rows["file-net"]["psnr_mu"] == rows["object-net"]["psnr_mu"] == rows["plug-net"]["psnr_mu"] != ""
    assert rows["card-net:weights=runs/epoch2.npy"]["psnr_mu"] == rows["card-net"]["psnr_mu"] != ""
    assert all(
        f"{kind}-net" in Path("paper/leaderboard.tex").read_text() for kind in ("file", "object", "card", "plug")
    )
    np.save("power.npy", 1.0)
    assert "worse than the baseline" in cli("check --baseline scores.json", status=1).out
    sys.modules.pop("plug", None)


def test_the_protocol_card(cli, singles):
    card = next(block.content for block in list_code_blocks("docs/protocols.md") if block.info == "toml")
    Path("cropped.toml").write_text(card)
    assert "protocol cropped" in cli("run --models input --protocol cropped.toml").out


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_links(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]

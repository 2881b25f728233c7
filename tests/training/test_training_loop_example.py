"""The example of docs/training-loop.md runs as written."""

import runpy
import shlex
import sys
from pathlib import Path

import pytest
from helpers import ROOT, read_leaderboard
from markdown_it import MarkdownIt


def test_the_example_leads_to_a_leaderboard_that_repeats_its_validation_score(cli, tmp_path, monkeypatch):
    tokens = MarkdownIt().parse((ROOT / "docs/training-loop.md").read_text())
    *file_blocks, shell_block, _ = (token.content for token in tokens if token.type == "fence")
    statements = [
        line for block in (*file_blocks, shell_block) for line in block.splitlines() if line and line[0] != "#"
    ]
    assert len(statements) < 40
    for block in file_blocks:
        Path(block.split()[1]).write_text(block)

    monkeypatch.syspath_prepend(tmp_path)
    train_command, run_command = map(shlex.split, shell_block.splitlines())
    variables = runpy.run_path(train_command[1])
    del sys.modules["net"]
    cli("", *run_command[1:], "--jobs", 1)

    row = read_leaderboard()["net"]
    assert row["status"] == "complete"
    assert float(row["psnr_mu"]) == pytest.approx(variables["validation"].compute()["psnr_mu"], abs=1e-3)

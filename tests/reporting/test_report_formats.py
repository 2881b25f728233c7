"""Names stay text in Markdown, CSV and LaTeX, and the LaTeX goes into a paper unedited."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
from helpers import ROOT, read_csv
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from pylatexenc.latexencode import get_builtin_uni2latex_dict
from synthetic_boards import HOSTILE_NAME, make_board, make_random_board

from hdrbench.files import format_csv, parse_csv
from hdrbench.reporting import markdown
from hdrbench.reporting.latex_text import escape_latex
from hdrbench.reporting.options import ReportOptions
from hdrbench.reporting.writer import write_reports

OUT = Path("reports")
needs_latex = pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs pdflatex and pdftotext"
)


def compile_latex(body, page_width="60cm"):
    """Return the text of the PDF, and the log."""
    preamble = rf"\documentclass{{article}}\usepackage[paperwidth={page_width},margin=1cm]{{geometry}}"
    Path("paper.tex").write_text(rf"{preamble}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}")
    done = subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], stdin=subprocess.DEVNULL, capture_output=True)
    log = done.stdout.decode(errors="replace")
    assert done.returncode == 0, log
    return subprocess.check_output(["pdftotext", "paper.pdf", "-"], text=True), log


@given(st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1))
def test_markdown_text_stays_text(text):
    table = markdown.format_markdown_table([["head"], [markdown.escape_markdown(text + HOSTILE_NAME)]], [0])
    cell = [token for token in MarkdownIt().enable("table").parse(table) if token.type == "inline"][1]
    assert [(child.type, child.content) for child in cell.children] == [("text", text + HOSTILE_NAME)]


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r")))
def test_csv_text_round_trips(text):
    assert parse_csv(format_csv(["a", "b"], [{"a": text, "b": -1.5}])) == [{"a": text, "b": "-1.5"}]


def test_csv_files_have_no_formulas():
    write_reports([make_board({HOSTILE_NAME: {"psnr_mu": [1]}}, dataset={"conditions": {"=1+1": ["s0"]}})], OUT)
    cells = {cell for path in OUT.glob("*.csv") for row in read_csv(path) for cell in row.values()}
    assert {f"'{HOSTILE_NAME}", "'=1+1"} <= cells
    assert not [cell for cell in cells if cell.startswith(("=", "@", "+"))]


def test_released_csv_columns_keep_their_positions():
    write_reports([make_board({"a": {"psnr_mu": [1]}})], OUT)
    for name in ("leaderboard.csv", "scenes.csv"):
        released_header = (ROOT / "tests/fixtures/reports-0.1" / name).read_text().splitlines()[0]
        assert (OUT / name).read_text().startswith(released_header + ",")


@given(st.text(st.characters(exclude_categories=())))
def test_escaped_latex_is_printable_ascii(text):
    assert re.fullmatch(r"[ -~]*", escape_latex(text))


@needs_latex
def test_every_character_compiles():
    code_points = sorted({*range(0x530), *get_builtin_uni2latex_dict(), 0x4E2D, 0xDCE9, 0x1F600})
    lines = (
        escape_latex("".join(map(chr, code_points[start : start + 20]))) for start in range(0, len(code_points), 20)
    )
    text, _ = compile_latex("\n\n".join(lines))
    assert "[U+4E2D]" in text


@needs_latex
def test_latex_keeps_names_as_text():
    scores = {HOSTILE_NAME: {"psnr_mu": [12.34] * 4}, "μ-Net (\u03b1≤1)\x1b\0": {"psnr_mu": [float("inf")] * 4}}
    write_reports([make_board(scores, dataset={"name": "é_set%", "conditions": {"$#": ["s0"]}})], OUT)
    text, _ = compile_latex(r"\input{reports/leaderboard}")
    assert all(part in text for part in ("input{x} & 100% #", "12.34", "∞"))
    assert re.search(r"[µμ]-Net \(\u03b1 ?≤ ?1\)", text)


@needs_latex
def test_latex_options_make_a_table_for_a_paper():
    options = ReportOptions(
        columns=["ssim_mu", "frames"],
        display_names={"model-0": "Ours"},
        label="tab:main",
        caption="Main results.",
        show_intervals=False,
    )
    write_reports([board := make_random_board(4, 8)], OUT, options)
    source = (OUT / "leaderboard.tex").read_text()
    mean = next(row.means["ssim_mu"] for row in board.rows if row.name == "model-0")
    assert re.search(rf"^Ours & (\$\\approx\$\\,)?{mean:.4f} & 1 \\\\$", source, re.MULTILINE)
    assert r"\caption{Main results.}\label{tab:main}" in source
    assert len(set(re.findall(r"\\label\{(.*?)\}", source))) == 3
    text, log = compile_latex(r"\input{reports/leaderboard}", page_width="11cm")
    assert "PSNR" not in text
    assert "Overfull" not in log


def test_published_scores_are_those_of_the_papers(shared):
    papers = "".join(path.read_text() for path in (shared / "papers").iterdir())
    rows = read_csv(ROOT / "baselines/published.csv")
    assert len(rows) == 2 * 8 + 10
    for row in rows:
        scores = list(row.values())[list(row).index("source") + 1 :]
        assert "\t".join(filter(None, scores)) in papers.replace("\t-", ""), row

"""hdrbench replaces or deletes only the files in `--out` that it wrote."""

import shutil
from pathlib import Path

import pytest
from helpers import ROOT, read_tree_bytes
from synthetic_boards import make_random_board

from hdrbench.errors import InputError
from hdrbench.reporting.writer import write_reports
from hdrbench.results.output_directory import MANIFEST_NAME, REPORT_FILE_NAMES, OutputDirectory

OUT = Path("reports")


def list_names(directory):
    return [path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file()]


@pytest.mark.parametrize("name", [*REPORT_FILE_NAMES, "viewer", "crops-singles.png"])
def test_run_refuses_a_foreign_file_before_scoring(name, singles, home, cli):
    OUT.mkdir()
    (OUT / name).write_text("mine\n")
    assert f"{OUT / name}: not written by hdrbench" in cli("run --models input --jobs 1", status=2).err
    assert read_tree_bytes(OUT) == {Path(name): b"mine\n"}
    assert not list(home.glob("results/rows/*"))


def test_foreign_files_in_the_viewer_directory_are_kept():
    paths = [OUT / "viewer" / f"{'0' * 32}{suffix}" for suffix in (".png", ".js")] + [OUT / "crops-mine.png"]
    (OUT / "viewer").mkdir(parents=True)
    for path in paths:
        path.write_text("mine")
    write_reports([make_random_board(2, 4)], OUT)
    assert [path.read_text() for path in paths] == ["mine"] * 3


def test_a_report_that_the_user_replaced_is_refused():
    write_reports([make_random_board(2, 4)], OUT)
    (OUT / "index.html").write_text("mine")
    before = read_tree_bytes(OUT)
    with pytest.raises(InputError, match=r"index\.html"):
        write_reports([make_random_board(3, 4)], OUT)
    assert read_tree_bytes(OUT) == before


def test_an_edited_report_is_kept(capsys):
    write_reports([make_random_board(2, 4)], OUT)
    edited_text = (OUT / "leaderboard.tex").read_text() + "% my edit\n"
    (OUT / "leaderboard.tex").write_text(edited_text)
    write_reports([make_random_board(3, 4)], OUT)
    (backup,) = (OUT / "edited").iterdir()
    assert backup.read_text() == edited_text
    assert str(backup) in capsys.readouterr().err


def test_reports_are_recognised_without_the_manifest():
    write_reports([make_random_board(2, 4)], OUT)
    (OUT / MANIFEST_NAME).unlink()
    write_reports([make_random_board(3, 4)], OUT)
    assert sorted(list_names(OUT)) == sorted([*REPORT_FILE_NAMES, MANIFEST_NAME])
    assert "model-2" in (OUT / "conditions.csv").read_text()


def test_a_directory_written_by_version_0_1_is_accepted():
    shutil.copytree(ROOT / "tests/fixtures/reports-0.1", OUT)
    names = [name for name in list_names(OUT) if not Path(name).full_match("viewer/*.png")]
    assert {"images/moving/input/one.exr", "crops-pairs.png", "index.html"} <= set(names)
    OutputDirectory(OUT).check_writable(names)
    write_reports([make_random_board(2, 4)], OUT)
    assert not list(OUT.glob("viewer/*.js"))
    OutputDirectory(OUT).check_writable(names)  # the images stay hdrbench's once there is a manifest


def test_the_committed_reports_are_accepted():
    OUT.mkdir()
    for name in ("leaderboard.md", "leaderboard.tex", "leaderboard.csv", "scenes.csv"):
        shutil.copy(ROOT / "reports" / name, OUT)
    write_reports([make_random_board(2, 4)], OUT)
    assert "model-1" in (OUT / "leaderboard.md").read_text()
    assert not (OUT / "edited").exists()


def test_only_reserved_images_may_be_replaced():
    OutputDirectory(OUT).reserve(["images/ours.exr"])
    (OUT / "images").mkdir()
    for name in ("ours", "foreign"):
        (OUT / f"images/{name}.exr").write_text(name)
    with pytest.raises(InputError, match=r"^reports.images.foreign\.exr: not written"):
        OutputDirectory(OUT).reserve(["images/ours.exr", "images/foreign.exr"])

"""`prepare` resumes after it is stopped, and a corrupt dataset is rebuilt."""

import resource
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from helpers import COMMAND, read_tree_bytes, start_command, wait_until

from hdrbench import InputError
from hdrbench.data.preparation.pipeline import open_verified_dataset

PREPARE = "prepare radiance-folder --from sources --crop 40 --crops 40 --as"


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_preparation_resumes(cli, sources, home, signal_number):
    with start_command(f"{PREPARE} stopped --jobs 2") as process:
        wait_until(lambda: list(home.glob(".stopped.partial/*/rendered.json")), process)
        process.send_signal(signal_number)
        assert "Traceback" not in process.communicate(timeout=60)[1]
    assert "stopped" not in cli("list").out.replace(str(home), "")
    finished_path = next(next(home.glob(".stopped.partial/*/rendered.json")).parent.rglob("place*.exr"))
    timestamp = finished_path.stat().st_mtime_ns
    cli(f"{PREPARE} stopped --jobs 1")
    cli(f"{PREPARE} undisturbed --jobs 1")
    assert read_tree_bytes(home / "stopped") == read_tree_bytes(home / "undisturbed")
    assert next((home / "stopped").rglob(finished_path.name)).stat().st_mtime_ns == timestamp


def test_a_full_disk_during_preparation(cli, sources, home):
    """A limit on the file size makes writes fail halfway, as a full disk does."""
    command = f"{PREPARE} set --crops 1 --jobs 1"
    process = subprocess.run(
        [*COMMAND, *command.split()],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000)),
        capture_output=True,
        text=True,
    )
    assert (process.returncode, "free some space" in process.stderr, "Traceback" in process.stderr) == (1, True, False)
    assert not list(home.rglob("*.part.*"))
    cli(command)


@pytest.mark.parametrize(
    "name", ["test/HDR_gt/place1_camera_00.exr", "test/LDR_in/place1_camera_00.png", "manifest.csv"]
)
def test_a_corrupt_dataset_is_rebuilt(singles, sources, capsys, name):
    expected = read_tree_bytes(singles)
    for corrupt in (lambda path: path.write_bytes(path.read_bytes()[:-70]), Path.unlink):
        corrupt(singles / name)
        open_verified_dataset("singles", "test")
        assert name in capsys.readouterr().err
        assert read_tree_bytes(singles) == expected
    (singles / name).unlink()
    shutil.rmtree(sources)
    with pytest.raises(InputError, match="Prepare it again"):
        open_verified_dataset("singles", "test")


def test_corrupt_metadata_is_rebuilt(singles):
    expected = read_tree_bytes(singles, skip=())
    (singles / "set.json").write_text("{")
    open_verified_dataset("singles", "test")
    assert read_tree_bytes(singles, skip=()) == expected

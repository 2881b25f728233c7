"""Worker processes: isolation, thread limits, resident models, batches and decoding ahead."""

import json
import os
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
from evaluation_helpers import compute_expected_psnr, evaluate_rows, in_process_workers, write_files  # noqa: F401
from hypothesis import given
from hypothesis import strategies as st
from joblib.externals.loky import process_executor

from hdrbench.data.dataset import ManifestRow, PreparedDataset
from hdrbench.evaluation import batches, executors, prediction, scene_loading
from hdrbench.evaluation.jobs import Job, SceneContext
from hdrbench.inference.model_sources import CardSource
from hdrbench.inference.tiling import MEMORY_BUDGET_BYTES
from hdrbench.processes import get_thread_limit, wait_for_process_exit

# It changes what no module namespace can undo, and records the thread settings of its process.
INVASIVE_MODEL = """
import atexit, json, os, numpy, utils
atexit.register(print, "exit handler", utils.POWER)
vars(numpy).setdefault("stored_power", utils.POWER)
with open(utils.__file__ + ".json", "w") as file:
    json.dump([os.environ[name] for name in ("OMP_NUM_THREADS", "OMP_WAIT_POLICY")], file)
os.chdir(os.path.dirname(__file__))
numpy.log1p = numpy.log10 = None
class Net:
    def predict(self, frames):
        return frames[0] ** numpy.stored_power
"""


def test_models_change_neither_each_other_nor_the_metrics(singles, monkeypatch, capfd):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    for power in (1, 2):
        card = 'kind = "model"\nentry = "net.py:Net"'
        files = {"net.py": INVASIVE_MODEL, "utils.py": f"POWER = {power}", f"v{power}.toml": card}
        write_files({f"v{power}/{name}": content for name, content in files.items()})
    rows = evaluate_rows("v*/*.toml")
    assert [rows[name].means["psnr_mu"] for name in ("v1", "v2")] == [compute_expected_psnr(singles, p) for p in (1, 2)]
    assert json.loads(Path("v1/utils.py.json").read_text()) == ["1", "PASSIVE"]
    assert "exit handler 2" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("variables", "threads", "expected"),
    [
        ({}, None, 8),
        ({"OMP_NUM_THREADS": "1"}, None, 1),
        ({"OMP_NUM_THREADS": "4,2"}, None, 4),
        ({"OMP_NUM_THREADS": "64", "MKL_NUM_THREADS": "3"}, None, 3),
        ({"OMP_NUM_THREADS": "many", "MKL_NUM_THREADS": "0"}, None, 8),
        ({"OMP_NUM_THREADS": "1"}, 6, 6),
    ],
)
def test_the_thread_limit(monkeypatch, variables, threads, expected):
    monkeypatch.setattr("joblib.cpu_count", lambda: 8)
    for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS"):
        monkeypatch.setenv(name, variables.get(name, ""))
    assert get_thread_limit(threads) == expected


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs affinity masks")
def test_the_affinity_mask_limits_threads(monkeypatch):
    for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    mask = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(mask)])
    try:
        assert get_thread_limit() == 1
    finally:
        os.sched_setaffinity(0, mask)


def test_waiting_for_a_process_ends_when_it_does():
    with subprocess.Popen([sys.executable, "-S", "-c", "input()"], stdin=subprocess.PIPE) as process:
        waiter = threading.Thread(target=wait_for_process_exit, args=(process.pid,), daemon=True)
        waiter.start()
        waiter.join(0.1)
        assert waiter.is_alive()
        process.kill()  # and nobody has reaped it yet
        waiter.join(60)
        assert not waiter.is_alive()


def test_loky_still_has_the_memory_limit_that_workers_raise():
    assert "_MAX_MEMORY_LEAK_SIZE" in process_executor._process_worker.__code__.co_names


@pytest.mark.usefixtures("in_process_workers")
@pytest.mark.parametrize(("max_parameters", "expected_load_count"), [(10, 3), (1, 3 + 4 * 2)])
def test_a_worker_keeps_models_up_to_its_limit(singles, monkeypatch, max_parameters, expected_load_count):
    """With room for one model beside the one in use, each further scene loads two of the three again."""
    loaded_names, load = [], CardSource.load

    def load_with_one_parameter(source, device):
        loaded_names.append(source.name)
        model = load(source, device)
        return type(model)(model.name, model.method, model.frames, model.scale, parameters=1)

    monkeypatch.setattr(CardSource, "load", load_with_one_parameter)
    monkeypatch.setattr("hdrbench.inference.model.Model.count_macs_per_pixel", lambda model: None)
    monkeypatch.setattr(prediction, "MAX_RESIDENT_PARAMETERS", max_parameters)
    assert all(row.rank for row in evaluate_rows("meo", "rtmo").values())
    assert len(loaded_names) == expected_load_count


@given(st.lists(st.sampled_from([32, 1000, 6000]), min_size=1, max_size=200), st.integers(1, 4))
def test_batches_hold_every_job_once_within_their_memory_limit(sides, runner_count):
    sources = {"built-in": SimpleNamespace(process_group=None), "user": SimpleNamespace(process_group="group")}
    rows = [ManifestRow(str(index), "", "test", "", side, side, "0", "", "", "") for index, side in enumerate(sides)]
    jobs = [
        Job(scene=SceneContext(Path(), row), model_name=name, prediction_key="") for row in rows for name in sources
    ]
    result = batches.split_into_batches(jobs, sources, runner_count)
    assert [job for batch in result for job in batch] == jobs
    for batch in result:
        scenes = {job.scene for job in batch}
        assert len(batch) == 2 * len(scenes)
        assert len(scenes) == 1 or sum(12 * scene.pixel_count for scene in scenes) <= 256e6


@pytest.mark.parametrize(
    ("side", "is_learned", "gigabytes", "expected"),
    [(256, True, 16, 8), (1400, True, 16, 4), (1400, False, 16, 8), (1400, True, 1, 1)],
)
def test_default_workers_fit_in_memory(monkeypatch, side, is_learned, gigabytes, expected):
    monkeypatch.setattr(executors, "get_available_memory", lambda: gigabytes * 10**9)
    row = ManifestRow("scene", "", "test", "", side, side, "0", "", "", "")
    jobs = [Job(scene=SceneContext(Path(), row), model_name="net", prediction_key="")]
    assert executors.choose_worker_count(jobs, {"net": SimpleNamespace(is_learned=is_learned)}, 8) == expected


def test_the_memory_estimate_follows_the_tiling_budget():
    assert executors._MAX_NETWORK_BYTES == MEMORY_BUDGET_BYTES


def test_the_next_scene_is_decoded_while_the_current_one_is_in_use(singles, monkeypatch):
    first, second, *_ = (SceneContext(singles, row) for row in PreparedDataset.open("singles").rows)
    read_scene, decoded_scenes, is_decoding_ahead = scene_loading.read_verified_scene, [], threading.Event()

    def record_read(scene):
        decoded_scenes.append(scene)
        if threading.current_thread() is not threading.main_thread():
            is_decoding_ahead.set()
        return read_scene(scene)

    monkeypatch.setattr(scene_loading, "read_verified_scene", record_read)
    loader = scene_loading.SceneLoader()
    assert loader.load(first, second) is loader.load(first, second)
    assert is_decoding_ahead.wait(60)
    assert (loader.load(second).frames == second.row.load_scene(singles).frames).all()
    assert decoded_scenes == [first, second]

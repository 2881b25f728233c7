"""A stored score is served only while everything that the model really used is unchanged."""

import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from evaluation_helpers import (
    compute_expected_psnr,
    count_calls,
    evaluate_psnr,
    evaluate_rows,
    in_process_workers,  # noqa: F401
    write_files,
)
from helpers import make_radiance

import hdrbench
from hdrbench.evaluation import executors
from hdrbench.evaluation.worker_process import WorkerProcess
from hdrbench.inference import cache_keys
from hdrbench.results.stored_leaderboards import load_stored_leaderboards

pytestmark = pytest.mark.usefixtures("in_process_workers")

MODEL_TEMPLATE = """
import glob, importlib, importlib.util, json, os, runpy, sys
from pathlib import Path
import cv2
HERE = Path(__file__).parent
{header}
class Net:
    def __init__(self, **options):
        vars(self).update(options)
    def predict(self, frames, times):
        with open("calls", "a") as log:
            log.write(".")
        return frames[0] ** float({power})
"""
LOAD_BY_PATH = """
spec = importlib.util.spec_from_file_location("x", HERE / "arch.py")
spec.loader.exec_module(arch := importlib.util.module_from_spec(spec))
"""
# The statements before the class, the expression for the exponent, the file that holds it, and lines of the card.
DEPENDENCY_CASES = {
    "the entry file": ("POWER = {}", "POWER", None, ""),
    "a changed sys.path": ("sys.path.insert(0, str(HERE / 'src')); import arch", "arch.POWER", "m/src/arch.py", ""),
    "importlib in predict": ("", "importlib.import_module('arch').POWER", "m/arch.py", ""),
    "a relative import": ("from pkg.a import POWER", "POWER", "m/pkg/b.py", ""),
    "spec_from_file_location": (LOAD_BY_PATH, "arch.POWER", "m/arch.py", ""),
    "runpy": ("", "runpy.run_path(str(HERE / 'arch.py'))['POWER']", "m/arch.py", ""),
    "an option with any suffix": ("", "open(self.path).read()", "m/best.pth.tar", 'options.path = "m/best.pth.tar"'),
    "a path relative to the card": ("", "(HERE / self.path).read_text()", "m/best.pth", 'options.path = "best.pth"'),
    "a name in the code": ("", "json.load(open('cfg.json'))", "cfg.json", ""),
    "a file read once": ("import functools; read = functools.cache(Path.read_text)", "read(HERE / 'c')", "m/c", ""),
    "weights": ("", "self.weights.read_text()", "m/w.txt", 'weights.file = "w.txt"'),
    "compiled code": ("", "cv2.imread(f'{HERE}/lut_{1 + 1}.pgm')[0, 0, 0]", "m/lut_2.pgm", ""),
}


def write_model(header="", power="2", card_lines=""):
    source = MODEL_TEMPLATE.format(header=header, power=power)
    write_files({"m/net.py": source, "m/m.toml": f'kind = "model"\nentry = "net.py:Net"\n{card_lines}'})
    return "m/m.toml"


def get_reported_status(name="m"):
    return next(row.status for row in load_stored_leaderboards()[0].rows if row.name == name)


@pytest.mark.parametrize("case", DEPENDENCY_CASES)
def test_an_edit_is_scored_and_an_unchanged_model_is_reused(singles, case):
    header, expression, file_name, card_lines = DEPENDENCY_CASES[case]
    write_files({"m/pkg/__init__.py": "", "m/pkg/a.py": "from .b import POWER"})

    def set_power(power):
        if file_name:
            template = {".py": "POWER = {}", ".pgm": "P2 1 1 255 {} "}.get(Path(file_name).suffix, "{}")
            write_files({file_name: template.format(power)})
        return write_model(header.replace("{}", str(power)), expression, card_lines)

    assert evaluate_psnr(set_power(2)) == compute_expected_psnr(singles, 2)
    assert not get_reported_status()
    card = set_power(1)
    assert "changed since" in get_reported_status()
    assert evaluate_psnr(card) == compute_expected_psnr(singles, 1)
    assert evaluate_psnr(card) == compute_expected_psnr(singles, 1)
    assert count_calls() == 10


@pytest.mark.parametrize(
    ("header", "expression", "new_file"),
    [
        ("", "open('o.txt').read() if os.path.exists('o.txt') else 2", "o.txt"),
        ("", "open(max(glob.glob('runs/*'))).read()", "runs/b"),
        ("try:\n    import fast\nexcept ImportError:\n    fast = None", "1 if fast else 2", "m/fast.py"),
    ],
)
def test_a_file_that_appears_later(singles, header, expression, new_file):
    write_files({"runs/a": "2"})
    card = write_model(header, expression)
    assert evaluate_psnr(card) == compute_expected_psnr(singles, 2)
    write_files({new_file: "1"})
    assert evaluate_psnr(card) == compute_expected_psnr(singles, 1)


def test_an_environment_variable(singles, monkeypatch):
    card = write_model(power="os.environ.get('NET_POWER', 2)")
    assert evaluate_psnr(card) == compute_expected_psnr(singles, 2)
    monkeypatch.setenv("NET_POWER", "1")
    assert evaluate_psnr(card) == compute_expected_psnr(singles, 1)


def test_a_relative_path_from_another_working_directory(singles, monkeypatch):
    write_files({"cfg": "2", "other/cfg": "1"})
    card = Path(write_model(power="open('cfg').read()")).absolute()
    assert evaluate_psnr(card) == compute_expected_psnr(singles, 2)
    monkeypatch.chdir("other")
    assert evaluate_psnr(card) == compute_expected_psnr(singles, 1)


def test_a_module_from_another_search_path(singles, monkeypatch, tmp_path):
    write_files({"first/arch.py": "POWER = 2", "second/arch.py": "POWER = 1"})
    card = write_model("import arch", "arch.POWER")
    for directory, power in (("first", 2), ("second", 1)):
        monkeypatch.syspath_prepend(tmp_path / directory)
        assert evaluate_psnr(card) == compute_expected_psnr(singles, power)


def test_a_model_that_starts_a_process_is_never_reused(singles, capsys):
    card = write_model("import subprocess", "subprocess.check_output('cat c?g', shell=True)")
    for power in (2, 1):
        write_files({"cfg": str(power)})
        assert evaluate_psnr(card) == compute_expected_psnr(singles, power)
    assert "m starts another process, so its scores are not reused" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("expression", "expected_call_count"),
    [
        ("Path('t').write_bytes(frames.tobytes()) and Path('t').read_bytes() and 2", 5),
        ("cv2.imwrite('t.png', (frames[0] * 255).astype('u1')) and Path('t.png').read_bytes() and 2", 10),
    ],
)
def test_a_models_own_temporary_file_fails_nothing(singles, expression, expected_call_count):
    card = write_model(power=expression)
    assert evaluate_psnr(card) == evaluate_psnr(card) == compute_expected_psnr(singles, 2)
    assert (count_calls(), get_reported_status()) == (expected_call_count, "")


def test_no_cache_replaces_what_was_stored(singles, cli):
    """A deliberately unobservable input: an attribute of a library."""
    card = write_model(power="json.test_power")
    try:
        sys.modules["json"].test_power = 2
        evaluate_psnr(card)
        sys.modules["json"].test_power = 1
        cli(f"run --models {card} --protocol quick.toml --no-cache")
        assert (evaluate_psnr(card), count_calls()) == (compute_expected_psnr(singles, 1), 10)
    finally:
        del sys.modules["json"].test_power


def run_after_planning(monkeypatch, action):
    """Call `action` once, when the next run has computed its keys and is about to read the files."""
    run_in_workers, actions = executors.run_in_workers, [action]

    def run_action_first(*arguments):
        while actions:
            actions.pop()()
        return run_in_workers(*arguments)

    monkeypatch.setattr(executors, "run_in_workers", run_action_first)


def test_prediction_files_that_change_during_a_run(singles, monkeypatch):
    def write_predictions(power):
        for path in singles.glob("test/LDR_in/*.png"):
            hdrbench.write_image(f"outputs/{path.stem}.exr", hdrbench.read_image(path) ** power)

    write_predictions(2)
    run_after_planning(monkeypatch, lambda: write_predictions(1))
    failures = evaluate_rows(predictions={"net": "outputs"})["net"].failures
    assert [("changed since the run started" in reason) for reason in failures.values()] == [True] * 5
    write_predictions(2)
    assert evaluate_rows(predictions={"net": "outputs"})["net"].means["psnr_mu"] == compute_expected_psnr(singles, 2)


def test_a_dataset_that_is_prepared_again_during_a_run(sources, monkeypatch):
    def prepare(seed):
        options = {"crop": 24, "crops": 1, "tone_mappers": ["camera"], "test_share": 1}
        return hdrbench.prepare("radiance-folder", sources, "set", seed=seed, **options)

    prepare(0)
    run_after_planning(monkeypatch, lambda: prepare(1))
    assert len(evaluate_rows(write_model())["m"].failures) == 5
    directory = prepare(0)
    assert evaluate_psnr("m/m.toml") == compute_expected_psnr(directory, 2)


@pytest.mark.parametrize("case", ["weights", "a name in the code"])
def test_a_models_file_that_changes_during_a_run(singles, brackets, monkeypatch, case):
    """The scores of `brackets` are stored first, so that the interrupted run continues their revision."""
    header, expression, file_name, card_lines = DEPENDENCY_CASES[case]
    card = write_model(header, expression, card_lines)
    write_files({file_name: "2"})
    evaluate_psnr(card, datasets=["brackets"])
    monkeypatch.setattr("hdrbench.inference.dependency_observer._CLOCK_RESOLUTION_NS", 0)
    run_after_planning(monkeypatch, lambda: write_files({file_name: "1"}))
    failures = evaluate_rows(card, datasets=["singles"])["m"].failures
    assert [Path(file_name).name in reason for reason in failures.values()] == [True] * 5
    write_files({file_name: "2"})
    assert evaluate_psnr(card, datasets=["singles"]) == compute_expected_psnr(singles, 2)


def test_a_corrupt_list_of_dependencies_is_not_trusted(singles, home):
    card = write_model(power="open('cfg').read()")
    write_files({"cfg": "2"})
    evaluate_psnr(card)
    for path in home.glob("results/dependencies/*/*/*.json"):
        path.write_text(path.read_text().replace('"cfg"', '"xyz"'))
    write_files({"cfg": "1"})
    assert evaluate_psnr(card) == compute_expected_psnr(singles, 1)


class Gamma:
    name = "gamma"

    def __init__(self, power, config=None):
        self.power, self.config = torch.nn.Parameter(torch.tensor(power)), config

    def predict(self, frames, times):
        with Path("calls").open("a") as log:
            log.write(".")
        return frames[0] ** (float(Path(self.config).read_text()) if self.config else self.power.item())


def test_an_object_is_reused_until_its_state_changes(singles):
    assert evaluate_psnr(Gamma(2.0)) == evaluate_psnr(Gamma(2.0)) == compute_expected_psnr(singles, 2)
    assert evaluate_psnr(Gamma(2.0), protocol="hdrformer") != compute_expected_psnr(singles, 2)
    assert count_calls() == 5  # another protocol needs no inference
    assert evaluate_psnr(Gamma(3.0)) == compute_expected_psnr(singles, 3)


def test_an_object_that_reads_a_configuration_file(singles):
    for power in (2, 1):
        write_files({"cfg.json": str(power)})
        assert evaluate_psnr(Gamma(0.0, "cfg.json")) == compute_expected_psnr(singles, power)


def test_an_object_runs_with_its_modules_as_they_are_in_memory(singles, monkeypatch, tmp_path):
    monkeypatch.setattr(executors, "WorkerProcess", WorkerProcess)
    net = "import settings\nclass Net:\n  name = 'n'\n  def predict(self, frames): return frames[0] ** settings.POWER"
    write_files({"settings.py": "POWER = 2", "user_net.py": net})
    monkeypatch.syspath_prepend(tmp_path)
    try:
        import user_net

        for user_net.settings.POWER in (3, 1):
            assert evaluate_psnr(user_net.Net()) == compute_expected_psnr(singles, user_net.settings.POWER)
    finally:
        del sys.modules["user_net"], sys.modules["settings"]


def test_an_object_that_cannot_be_pickled_is_never_reused(singles):
    model = Gamma(2.0)
    model.lock = threading.Lock()
    assert evaluate_psnr(model) == evaluate_psnr(model) == compute_expected_psnr(singles, 2)
    assert count_calls() == 10


def test_state_kept_between_calls_changes_no_score(singles):
    class Drifting:
        name, power = "drifting", 1.0

        def predict(self, frames):
            self.power += 1
            frames **= self.power
            return frames[0]

    assert evaluate_psnr(Drifting()) == compute_expected_psnr(singles, 2)


def test_the_key_of_a_built_in_model_covers_the_code_that_it_runs(singles, monkeypatch):
    hashed_paths, executed_paths = set(), set()
    model = hdrbench.load_model("meo")
    monkeypatch.setattr(cache_keys, "read_file_state", lambda path: hashed_paths.add(str(path)) or "")
    cache_keys.compute_built_in_code_key(model.method.__module__)
    sys.setprofile(lambda frame, *_: executed_paths.add(frame.f_code.co_filename))
    try:
        model.predict(hdrbench.read_image(next(singles.glob("test/LDR_in/*.png"))))
    finally:
        sys.setprofile(None)
    own_paths = {path for path in executed_paths if path.startswith(str(Path(hdrbench.__file__).parent))}
    assert len(own_paths) > 4
    assert own_paths - hashed_paths <= {hdrbench.__file__}


def test_an_objects_key_is_the_same_in_another_process():
    script = (
        "import sys; from hdrbench.inference.cache_keys import describe_object\n"
        "GAIN = float(sys.argv[1])\n"
        "def apply_gain(x): return x * GAIN\n"
        "class Net:\n"
        "    tags = {'a', 'b', 'c'}\n"
        "    def predict(self, frames): return apply_gain(frames)\n"
        "print(describe_object(Net()).key)"
    )
    keys = [subprocess.check_output([sys.executable, "-c", script, gain]) for gain in ("1", "1", "2")]
    assert keys[0] == keys[1] != keys[2]


def test_large_options_that_differ_in_the_middle(singles):
    card, table = write_model(power="self.table[5000]"), make_radiance(0, 100, 100).ravel()
    for table[5000] in np.float32([2, 1]):
        model = hdrbench.load_model(card, table=table.copy())
        assert evaluate_psnr(model) == compute_expected_psnr(singles, table[5000])

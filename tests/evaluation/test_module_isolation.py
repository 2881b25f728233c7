"""A user's model sees only its own modules, whatever the process imported before."""

import importlib
import sys
from pathlib import Path

import numpy as np
import pytest

import hdrbench
from hdrbench.catalog.registry import read_card
from hdrbench.inference.user_code import import_entry, measure_inference_time

FRAME = np.full((2, 2, 3), 0.5, np.float32)
# The statements before the class, the expression that gives the exponent, and the file that defines POWER.
IMPORT_STYLES = {
    "top-level import": ("import utils", "utils.POWER", "utils.py"),
    "import in predict": ("", "__import__('utils').POWER", "utils.py"),
    "importlib": ("import importlib", "importlib.import_module('utils').POWER", "utils.py"),
    "namespace package": ("from utils import curve", "curve.POWER", "utils/curve.py"),
    "changed sys.path": (
        "import sys, os; sys.path.append(os.path.dirname(__file__) + '/src')",
        "__import__('utils').POWER",
        "src/utils.py",
    ),
    "name of a library": ("import joblib", "joblib.POWER", "joblib.py"),
}


def write_project(name, power, style="top-level import", entry="net.py:Net"):
    header, expression, helper_name = IMPORT_STYLES[style]
    helper_path = Path(name, helper_name)
    helper_path.parent.mkdir(parents=True, exist_ok=True)
    helper_path.write_text(f"POWER = {power}")
    source = f"{header}\nclass Net:\n  def predict(self, frames):\n    return frames[0] ** {expression}\n"
    Path(name, "net.py").write_text(source)
    Path(name, f"{name}.toml").write_text(f'kind = "model"\nentry = "{entry}"')
    return f"{name}/{name}.toml"


def predict_pixel(model):
    return model.predict(FRAME)[0, 0, 0]


@pytest.mark.parametrize("entry", ["net.py:Net", "net:Net"])
@pytest.mark.parametrize("style", IMPORT_STYLES)
def test_two_loaded_models_use_their_own_helper(style, entry):
    library, search_path = importlib.import_module("joblib"), list(sys.path)
    first, second = (hdrbench.load_model(write_project(f"v{power}", power, style, entry)) for power in (1, 2))
    assert [predict_pixel(model) for model in (second, first, second)] == [0.25, 0.5, 0.25]
    assert sys.path == search_path
    assert sys.modules["joblib"] is library
    assert {"utils", "net"}.isdisjoint(sys.modules)


def test_the_callers_module_is_neither_used_nor_replaced(monkeypatch, tmp_path):
    Path("utils.py").write_text("POWER = 3")
    callers_module = type(sys)("utils")
    vars(callers_module).update(__file__=str(tmp_path / "utils.py"), POWER=3)
    monkeypatch.setitem(sys.modules, "utils", callers_module)
    assert predict_pixel(hdrbench.load_model(write_project("v2", 2, "changed sys.path"))) == 0.25
    assert sys.modules["utils"] is callers_module


def test_a_card_with_its_code_in_another_directory():
    write_project("v2", 2)
    Path("card.toml").write_text('kind = "model"\nentry = "net:Net"\ncode_directory = "v2"')
    assert predict_pixel(hdrbench.load_model("card.toml")) == 0.25


def test_an_edit_of_equal_size_in_the_same_second_is_loaded():
    models = [hdrbench.load_model(write_project("v", power)) for power in (1, 2, 3)]
    assert list(map(predict_pixel, models)) == [0.5, 0.25, 0.125]


def test_an_import_statement_in_a_directly_called_method():
    cards = [read_card(Path(write_project(f"v{power}", power, "import in predict"))) for power in (1, 2)]
    instances = [import_entry(card)() for card in cards]
    assert [instance.predict(FRAME[None])[0, 0, 0] for instance in instances] == [0.5, 0.25]


def test_constructing_a_model_is_not_timed(monkeypatch):
    """The clock is simulated: the constructor takes 100 seconds, and `predict` one."""
    Path("net.py").write_text(
        "import threading, time\nclass Net:\n"
        "  def __init__(self): self.lock = threading.Lock(); time.sleep(100)\n"
        "  def predict(self, frames): time.sleep(1); return frames[0]\n"
    )
    Path("net.toml").write_text('kind = "model"\nentry = "net.py:Net"')
    durations = []
    monkeypatch.setattr("time.sleep", durations.append)
    monkeypatch.setattr("time.perf_counter", lambda: sum(durations))
    model = hdrbench.load_model("net.toml")
    with measure_inference_time() as timer:
        model.predict(FRAME)
    assert (timer.seconds, durations[-2:]) == (1, [100, 1])

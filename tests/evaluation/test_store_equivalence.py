"""After any sequence of edits and runs, a run gives the scores of an empty store."""

import shutil
from pathlib import Path

import pytest
from evaluation_helpers import compute_expected_psnr, evaluate_rows, in_process_workers, write_files  # noqa: F401
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

import hdrbench

PROJECTS = ("first", "second")
# The exponent of a model is the sum of the numbers in these files. Every edit keeps a file's size.
FILE_TEMPLATES = {
    "net.py": """
import importlib, json, pathlib, utils
class Net:
    def __init__(self, weights, extra):
        self.power = {} + extra + utils.POWER + float(weights.read_text())
    def predict(self, frames):
        config = json.loads(pathlib.Path(__file__).with_name("config.cfg").read_text())
        return frames[0] ** (self.power + config + importlib.import_module("late").POWER)
""",
    "card.toml": 'kind = "model"\nname = "PROJECT"\nentry = "net.py:Net"\nweights.file = "w"\noptions.extra = {}',
    "utils.py": "POWER = {}",
    "late.py": "POWER = {}",
    "config.cfg": "{}",
    "w": "{}",
}
VALUES = st.sampled_from([0.3, 0.5])  # few, so that edits often restore an earlier state


@pytest.mark.usefixtures("in_process_workers")
def test_a_run_always_gives_the_scores_of_an_empty_store(sources, home):
    """The oracle is the closed form of each model, scored from the files without the store."""
    run_count = 0

    class Project(RuleBasedStateMachine):
        @initialize()
        def create_files(self):
            shutil.rmtree(home / "results", ignore_errors=True)
            self.values, self.prediction_power = {project: {} for project in PROJECTS}, 2
            for project in PROJECTS:
                for file_name in FILE_TEMPLATES:
                    self.edit_model(project, file_name, 0.3)
            self.prepare_dataset(0)
            self.run_and_compare(list(PROJECTS), use_cache=True)

        @rule(project=st.sampled_from(PROJECTS), file_name=st.sampled_from(list(FILE_TEMPLATES)), value=VALUES)
        def edit_model(self, project, file_name, value):
            self.values[project][file_name] = value
            write_files({f"{project}/{file_name}": FILE_TEMPLATES[file_name].format(value).replace("PROJECT", project)})

        @rule(seed=st.integers(0, 1))
        def prepare_dataset(self, seed):
            options = {"crop": 16, "crops": 1, "tone_mappers": ["camera"], "exclude": ["place3", "place4"]}
            self.dataset = hdrbench.prepare("radiance-folder", sources, "set", seed=seed, test_share=1, **options)
            self.write_predictions(self.prediction_power)

        @rule(power=st.integers(1, 2))
        def write_predictions(self, power):
            self.prediction_power = power
            for path in self.dataset.glob("test/LDR_in/*.png"):
                hdrbench.write_image(f"outputs/{path.stem}.exr", hdrbench.read_image(path) ** power)

        @rule(pattern=st.sampled_from(["rows/*/*", "predictions/*/*", "dependencies/*/*/*"]))
        def truncate_stored_files(self, pattern):
            for path in sorted(Path(home, "results").glob(pattern))[::2]:
                path.write_bytes(path.read_bytes()[:40])

        @rule(projects=st.permutations(PROJECTS), use_cache=st.sampled_from([True, True, False]))
        def run_and_compare(self, projects, use_cache):
            nonlocal run_count
            run_count += 1
            cards = [f"{project}/card.toml" for project in projects]
            rows = evaluate_rows(*cards, predictions={"files": "outputs"}, use_cache=use_cache)
            powers = {project: sum(self.values[project].values()) for project in projects}
            for name, power in (powers | {"files": self.prediction_power}).items():
                assert rows[name].means["psnr_mu"] == compute_expected_psnr(self.dataset, power), name

        def teardown(self):
            if hasattr(self, "dataset"):
                self.run_and_compare(list(PROJECTS), use_cache=True)

    run_state_machine_as_test(Project, settings=settings(max_examples=5, stateful_step_count=12))
    assert run_count >= 10

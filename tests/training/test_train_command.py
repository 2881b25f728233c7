import math
import signal
import tomllib
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from helpers import read_csv, read_leaderboard, start_command, wait_until

import hdrbench
from hdrbench.data.dataset import PreparedDataset
from hdrbench.training import losses
from hdrbench.training.curves import write_curves

# A plain module that accepts any number of frames. Dropout makes it depend on torch's global generator.
NETWORK_SOURCE = """
from torch import nn
from hdrbench.zoo.network import Network

class Plain(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(6, 8, 1), nn.Dropout(0.1), nn.Conv2d(8, 8, 1), nn.Conv2d(8, 3, 1))

    def forward(self, short, reference, long):
        return self.layers(reference - short).exp() * reference[:, 3:]

class AllFrames(Network):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(9, 3, 1)

    def forward(self, frames, times):
        return self.conv(frames.flatten(1, 2)).sigmoid()
"""
STREAM = "stream = { size = 24, patches_per_scene = 3 }"


@pytest.fixture
def data(sources):
    """The dataset `data`: brackets of four training sources and one test source."""
    return hdrbench.prepare("radiance-folder", sources, "data", crop=32, crops=2, pipeline="brackets", test_share=0.2)


def write_recipe(*, steps=4, rate=0.01, data="data", extra="", terms="rms = 1", entry="net.py:Plain", frames=3):
    """Write the recipe `recipe.toml`, of the model `mine`, and the card of its network."""
    Path("code").mkdir(exist_ok=True)
    Path("code/net.py").write_text(NETWORK_SOURCE)
    Path("code/net.toml").write_text(f'kind = "model"\nentry = "{entry}"\nframes = {frames}\nscale = "shortest"\n')
    Path("recipe.toml").write_text(
        f'name = "mine"\nmodel = "code/net.toml"\ndata = "{data}"\n{extra}\nbudget.steps = {steps}\n'
        f'validation = {{ every_steps = 10, scenes = 2 }}\noptimiser = {{ name = "muon", rate = {rate} }}\n'
        f"sampling = {{ batch = 2, patch = 16, flips = true }}\nloss.terms = {{ {terms} }}\n"
    )
    return "recipe.toml"


@pytest.fixture
def no_plots(monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda _, path, **__: path.touch())


def test_a_plain_module_goes_from_a_recipe_to_a_leaderboard(cli, data, home):
    cli("train", write_recipe(steps=20, rate=0.02))
    curve = read_csv(home / "training/mine/curves.csv")
    assert float(curve[-1]["loss"]) < 0.9 * float(curve[0]["loss"])
    assert hdrbench.read_image(home / "training/mine/curves.png").std() > 0
    assert "layers.0.weight" in safetensors.torch.load_file(home / "cards/mine.safetensors")
    training = tomllib.loads((home / "cards/mine.toml").read_text())["training"]
    manifest = read_csv(data / "manifest.csv")
    assert set(training["scenes"]) == {row["group"] for row in manifest if row["split"] == "train"}
    assert training["recipe"]["budget"] == {"steps": 20}

    cli("prepare radiance-folder --from sources --as all --crop 32 --crops 1 --pipeline brackets --test-share 1")
    cli("run --models mine --datasets all --jobs 1")
    assert read_leaderboard()["mine"]["status"] == "trained on 4 of the 5 scenes"


def test_a_stream_records_its_sources_and_leaves_no_cache(cli, brackets, home, no_plots):
    cli("train --workers 0", write_recipe(data="sources", extra=STREAM))
    assert not list((home / "training").rglob("*.npy"))
    prepared_sources = PreparedDataset.open("brackets").metadata.sources.values()
    training = tomllib.loads((home / "cards/mine.toml").read_text())["training"]
    assert training["scenes"] == {source.name: source.signature for source in prepared_sources}
    assert training["simulated"]


def test_a_stream_names_unusable_sources(cli, sources):
    command = f"train --workers 0 {write_recipe(data='sources', extra=STREAM)}"
    hdrbench.write_image(sources / "black.exr", np.zeros((8, 8, 3), np.float32))
    assert "black.exr: every pixel is black" in cli(command, status=2).err
    assert "no such file" in cli(f"{command} --data absent/images", status=2).err
    assert "consists of brackets" in cli(f"{command} --data kalantari", status=2).err
    assert "at least two different" in cli(f"{command} --from sources/place0.exr", status=2).err


def test_a_module_entry_beside_its_card_loads_from_the_new_card(cli, data, no_plots):
    recipe = write_recipe(entry="package.net:Plain")
    Path("code/package").mkdir()
    Path("code/net.py").move_into("code/package")
    cli("train", recipe)
    assert hdrbench.load_model("mine").parameters == 155


def test_a_bracket_model_trains_on_all_frames(cli, data, no_plots):
    cli("train", write_recipe(entry="net.py:AllFrames", frames='"bracket"'))
    assert hdrbench.load_model("mine").frames == "bracket"


@pytest.mark.parametrize(("stop_signal", "data_name"), [(signal.SIGKILL, "sources"), (signal.SIGINT, "data")])
def test_an_interrupted_run_resumes_to_the_same_weights(cli, data, home, no_plots, stop_signal, data_name):
    recipe = write_recipe(steps=40, data=data_name, extra=STREAM if data_name == "sources" else "")
    with start_command(f"train {recipe} --workers 0") as process:
        wait_until((home / "training/mine/checkpoint.pt").exists, process)
        process.send_signal(stop_signal)
        assert "Traceback" not in process.communicate()[1]
    assert not (home / "cards/mine.toml").exists()
    assert "from step 0" not in cli("train recipe.toml --workers 0").err
    cli("train recipe.toml --workers 0 --name uninterrupted")
    assert (home / "cards/mine.safetensors").read_bytes() == (home / "cards/uninterrupted.safetensors").read_bytes()


def test_ctrl_c_is_not_lost_while_the_curves_are_drawn(monkeypatch, no_plots):
    def swallow_interrupt(*_, **__):
        with suppress(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr("matplotlib.axes.Axes.grid", swallow_interrupt)
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        write_curves(Path(), [{"step": 1, "seconds": 1, "loss": 1, "psnr_mu": 1}])
    assert signal.signal(signal.SIGINT, previous_handler) is signal.default_int_handler


def test_a_nan_loss_stops_the_run_and_keeps_the_checkpoint(cli, data, monkeypatch, no_plots):
    steps, compute_loss = iter(range(1, 99)), losses.compute_rms_loss
    monkeypatch.setattr(
        losses, "compute_rms_loss", lambda *arguments: compute_loss(*arguments) * (math.nan if next(steps) == 15 else 1)
    )
    assert "NaN or infinite at step 15" in cli("train", write_recipe(steps=20), status=1).err
    assert "from step 10" in cli("train recipe.toml").err


@pytest.mark.parametrize(
    ("name", "content"), [("mine.safetensors", "a user's file"), ("mine.toml", 'extends = "deghost"\n')]
)
def test_a_users_file_is_never_replaced(cli, data, home, name, content):
    (home / "cards").mkdir()
    (home / "cards" / name).write_text(content)
    for option in ("", "--restart"):
        assert f"{name} exists" in cli(f"train {write_recipe()} {option}", status=2).err
    assert (home / "cards" / name).read_text() == content


def test_repeating_a_finished_run_keeps_edits_until_a_restart(cli, data, home, no_plots):
    card_path = home / "cards/mine.toml"
    cli("train", write_recipe())
    card_path.write_text(edited_card := card_path.read_text() + "# a note\n")
    cli("train recipe.toml")
    assert card_path.read_text() == edited_card
    assert "another recipe" in cli("train", write_recipe(steps=5), status=2).err
    cli("train recipe.toml --restart")
    assert tomllib.loads(card_path.read_text())["training"]["recipe"]["budget"] == {"steps": 5}
    torch.save([], home / "training/mine/checkpoint.pt")
    assert "is corrupt" in cli("train recipe.toml", status=2).err


def test_invalid_recipes_are_refused(cli, data):
    assert "optimiser.rate" in cli("train", write_recipe(rate=0), status=2).err
    assert "sead: unknown key" in cli("train", write_recipe(extra="sead = 1"), status=2).err
    assert "exceeds stream.size" in cli("train", write_recipe(extra="stream.size = 8"), status=2).err
    assert "hdrbench prepare vgg19" in cli("train", write_recipe(terms="perceptual = 1"), status=2).err
    assert "already a model" in cli("train --name deghost", write_recipe(), status=2).err
    assert "--from needs a recipe with a [stream]" in cli("train recipe.toml --from sources", status=2).err
    assert "not a torch module" in cli("train", write_recipe(entry="hdrbench.zoo.classical.merge:Merge"), status=2).err

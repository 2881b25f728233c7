"""The built-in recipes and the zoo's networks train."""

import inspect
import tomllib

import numpy as np
import pytest
import torch
from helpers import make_radiance
from torch import nn

import hdrbench
from hdrbench.catalog.model_card import ModelCard
from hdrbench.catalog.registry import find_card, list_built_in_recipes
from hdrbench.training import perceptual_loss, runner
from hdrbench.training.recipe import read_recipe
from hdrbench.zoo.ahdrnet import AHDRNet
from hdrbench.zoo.hdrformer import HDRFormer
from hdrbench.zoo.hdt_hdr import HdtHdr
from hdrbench.zoo.kernels import use_fast_kernels


@pytest.fixture
def train_briefly(sources, monkeypatch):
    """Return a function that trains a built-in recipe for one step on tiny patches."""
    hdrbench.prepare("radiance-folder", sources, "data", crop=32, crops=1, pipeline="brackets", test_share=0.2)
    monkeypatch.setattr(runner, "write_curves", lambda *_: None)
    monkeypatch.setattr(perceptual_loss, "load_vgg_features", lambda _: nn.Sequential(*[nn.ReLU()] * 37))

    def train(name, **overrides):
        recipe = read_recipe(name)
        defaults = {
            "name": "mine",
            "data": str(sources) if recipe.stream else "data",
            "budget": {"steps": 1},
            "bypass_steps": 0,
            "shallow_steps": 0,
            "loss": recipe.loss.model_dump() | {"vgg_weights": "vgg.pth"},
            "sampling": recipe.sampling.model_dump() | {"patch": 32, "batch": 2 if recipe.model == "hdrcnn" else 1},
            "validation": {"scenes": 1},
            "stream": recipe.stream and recipe.stream.model_dump() | {"size": 32},
        }
        return runner.train_model(read_recipe(name, **defaults | overrides), "cpu")

    return train


@pytest.mark.parametrize("name", list_built_in_recipes())
def test_every_built_in_recipe_is_valid(name):
    assert find_card(ModelCard, read_recipe(name).model).entry.startswith("hdrbench.zoo.")


@pytest.mark.parametrize("name", [name for name in list_built_in_recipes() if name.endswith(("-stream", "-paper"))])
def test_the_recipes_of_the_shipped_weights_and_of_the_papers_train(train_briefly, home, name):
    card_path = train_briefly(name)
    assert card_path.with_suffix(".safetensors").exists()
    adam_state = torch.load(home / "training/mine/checkpoint.pt")["optimiser"][0]["state"]
    assert any(state["exp_avg"].any() for state in adam_state.values())


@pytest.mark.parametrize("model", ["expandnet", "fhdr", "sctnet", "safnet-s"])
def test_other_networks_of_the_zoo_train(train_briefly, home, model):
    train_briefly("hdt-hdr-paper", model=model, options={})
    (adam,) = torch.load(home / "training/mine/checkpoint.pt")["optimiser"]
    assert np.mean([bool(state["exp_avg"].any()) for state in adam["state"].values()]) > 0.9


@pytest.mark.parametrize(("name", "network_type"), [("hdt-hdr-paper", HdtHdr), ("hdrformer-paper", HDRFormer)])
def test_a_paper_recipe_overrides_the_options_of_the_shipped_weights(train_briefly, name, network_type):
    """A constructor's defaults are its paper's network, and a recipe inherits the options of the `.cc0` card."""
    options = tomllib.loads(train_briefly(name).read_text())["options"]
    parameters = inspect.signature(network_type).parameters
    assert options == {key: parameters[key].default for key in options}


def test_transformer_blocks_join_in_stages(train_briefly, home):
    with pytest.raises(hdrbench.InputError, match="some blocks are never trained"):
        train_briefly("hdt-hdr-paper", budget={"steps": 3}, bypass_steps=1, shallow_steps=2)
    train_briefly("hdt-hdr-paper", budget={"steps": 4}, bypass_steps=1, shallow_steps=2)
    (adam,) = torch.load(home / "training/mine/checkpoint.pt")["optimiser"]
    steps = {name: adam["state"][index]["step"] for index, (name, _) in enumerate(HdtHdr().named_parameters())}
    assert steps["conv_last.bias"] == 4
    assert [steps[f"layers.1.residual_group.blocks.{block}.mlp.fc1.bias"] for block in range(6)] == [3, 1, 1, 1, 1, 1]


def test_dense_blocks_join_in_stages(train_briefly, home):
    train_briefly("hdt-hdr-paper", model="ahdrnet", options={}, budget={"steps": 4}, bypass_steps=1, shallow_steps=2)
    (adam,) = torch.load(home / "training/mine/checkpoint.pt")["optimiser"]
    steps = {name: adam["state"][index]["step"] for index, (name, _) in enumerate(AHDRNet().named_parameters())}
    assert steps["conv3.bias"] == 4
    assert [steps[f"RDB{block}.conv_1x1.bias"] for block in (1, 2, 3)] == [3, 1, 1]


def test_a_logarithmic_hdt_hdr_starts_as_a_merge():
    network, times = HdtHdr(anchor=8, logarithmic=True), torch.tensor([[1.0, 8, 64]])
    network.initialize_weights()
    radiance = 0.002 + 0.01 * torch.from_numpy(make_radiance(0, 16, 16)).permute(2, 0, 1)[None]
    prediction = network((radiance * times[0, :, None, None, None])[None] ** (1 / 2.2), times)
    torch.testing.assert_close(prediction, radiance, rtol=0.02, atol=0)


@pytest.mark.parametrize(("network_type", "frame_count"), [(AHDRNet, 3), (HdtHdr, 3), (HDRFormer, 1)])
def test_bfloat16_gradients_agree_with_float32(network_type, frame_count):
    torch.manual_seed(0)
    network = network_type().to(memory_format=torch.channels_last)
    frames, times = torch.rand(1, frame_count, 3, 32, 32), torch.tensor([[1.0, 4, 16][:frame_count]])
    kernels = [weight for name, weight in network.named_parameters() if weight.ndim == 4 and "lce" not in name]
    gradients = []
    for is_mixed in (False, True):
        with use_fast_kernels(network), torch.autocast("cpu", torch.bfloat16, is_mixed):
            loss = network(frames, times).mean()
        gradients.append(torch.autograd.grad(loss, kernels))
    assert all((mixed - exact).norm() < 0.25 * exact.norm() for exact, mixed in zip(*gradients, strict=True))


def test_other_weights_are_not_taken_for_vgg19(tmp_path):
    torch.save({"features.0.weight": torch.zeros(1)}, tmp_path / "vgg.pth")
    with pytest.raises(hdrbench.InputError, match="does not hold the weights"):
        perceptual_loss.load_vgg_features(tmp_path / "vgg.pth")

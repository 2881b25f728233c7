"""A plain `nn.Module` runs from a card, under each input and output convention."""

import copy
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from hdrbench import InputError, load_model
from hdrbench.catalog.model_card import Conventions, ModelCard
from hdrbench.inference.loading import has_modified_weights, read_declared_attributes, wrap_module
from hdrbench.zoo.module_adapter import ModuleAdapter

FRAMES = np.random.default_rng(0).random((3, 10, 14, 3), np.float32)
TIMES = np.array([1.0, 4, 16])
CODES = FRAMES.transpose(0, 3, 1, 2)
LINEAR = CODES**2.2 / TIMES[:, None, None, None]
CODES_LINEAR = np.concatenate([CODES, LINEAR], 1)


class Recorder(nn.Module):
    """Records its inputs and returns `output`."""

    def __init__(self, output):
        super().__init__()
        self.output = output

    def forward(self, *inputs):
        self.inputs = inputs
        return self.output


def call_adapter(output, **conventions):
    module = Recorder(output)
    adapter = ModuleAdapter(module, Conventions(**conventions))
    return adapter(torch.tensor(CODES)[None], torch.tensor(TIMES).float()[None])[0].numpy(), module.inputs


def write_card(forward, channels=3, card="", parameters="x", constructor="", entry="Net"):
    """Write a module whose `conv` is a 1x1 that doubles its first three channels, with its checkpoint and card."""
    Path("net.py").write_text(
        "import torch\nfrom torch import nn\nfrom torch.nn import functional as F\n"
        f"class Net(nn.Module):\n def __init__(self, {constructor}):\n  super().__init__()\n"
        f"  self.conv, self.dropout = nn.Conv2d({channels}, 3, 1, bias=False), nn.Dropout()\n"
        f" def forward(self, {parameters}):\n  return {forward}\n"
        "def build():\n return Net()\n"
    )
    weight = 2 * torch.eye(3, 3 if isinstance(channels, str) else channels)[..., None, None]
    torch.save({"state_dict": {"module.conv.weight": weight}}, "net.pth")
    Path("net.toml").write_text(f'kind = "model"\nentry = "net.py:{entry}"\nweights.file = "net.pth"\n{card}')
    return "net.toml"


@pytest.mark.parametrize(
    ("conventions", "expected"),
    [
        ({}, list(CODES_LINEAR)),
        ({"inputs": "concatenated"}, [np.concatenate(CODES_LINEAR)]),
        ({"inputs": "stacked"}, [CODES_LINEAR]),
        ({"channels": "linear-codes"}, list(np.concatenate([LINEAR, CODES], 1))),
        ({"channels": "linear", "colour_order": "bgr"}, list(LINEAR[:, ::-1])),
        ({"channels": "codes", "range": (-1, 1)}, list(2 * CODES - 1)),
        ({"channels": "codes", "code_divisor": 65536}, list(CODES.astype(float) * 65535 / 65536)),
    ],
)
def test_input_conventions(conventions, expected):
    _, inputs = call_adapter(torch.zeros(1, 3, 10, 14), **conventions)
    assert all(tensor.is_contiguous() for tensor in inputs)
    np.testing.assert_allclose([tensor[0] for tensor in inputs], expected, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize(
    ("conventions", "encode"),
    [
        ({"range": (-1, 1)}, lambda image: 2 * image - 1),
        ({"range": (-1, 1), "output_range": (0, 1)}, lambda image: image),
        ({"colour_order": "bgr"}, lambda image: image.flip(1)),
        ({"colour_order": "bgr", "output_colour_order": "rgb", "inputs": "list"}, lambda image: image),
        ({"output_encoding": "mu-law"}, lambda image: torch.log(1 + 5000 * image) / np.log(5001)),
        ({"output_encoding": "mu-law", "mu": 9, "range": (-1, 1)}, lambda image: 2 * torch.log10(1 + 9 * image) - 1),
        ({"transpose": True}, lambda image: image.mT),
        ({"output_key": -1}, lambda image: (None, image)),
        ({"output_key": "hdr"}, lambda image: {"hdr": image}),
    ],
)
def test_output_conventions(conventions, encode):
    image, _ = call_adapter(encode(torch.tensor(CODES[:1])), **conventions)
    np.testing.assert_allclose(image, CODES[0], rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("entry", ["Net", "build"])
def test_entry_frames_and_weights_are_enough(entry):
    model = load_model(write_card("self.dropout(self.conv(x.mul_(1.5)))", entry=entry))
    frames = FRAMES.copy()
    np.testing.assert_allclose(model.predict(frames[0]), 3 * FRAMES[0], rtol=1e-6)
    np.testing.assert_array_equal(frames, FRAMES)
    assert (type(model.module).__name__, model.parameters, model.count_macs_per_pixel()) == ("Net", 9, 9)


def test_bracket_module_is_padded_and_tiled():
    card = write_card("self.conv(F.pixel_shuffle(F.pixel_unshuffle(b, 4), 4))", 6, "frames = 3\n", "a, b, c")
    with pytest.raises(InputError, match=r"Net failed: .*Set conventions\.multiple = 4 in its card"):
        load_model(card).predict(FRAMES, TIMES)
    Path(card).write_text(Path(card).read_text() + "conventions.multiple = 4")
    for tile in ("auto", 8):
        np.testing.assert_allclose(load_model(card, tile=tile).predict(FRAMES, TIMES), 2 * FRAMES[1], rtol=1e-6)


@pytest.mark.parametrize(
    ("forward", "channels", "parameters", "frame_count", "message"),
    [
        ("self.conv(x)", 18, "x", 3, 'Set conventions.inputs = "concatenated" in'),
        ("self.conv(b)", 3, "a, b, c", 3, 'Set conventions.channels = "codes" in'),
        ("self.conv(x)", 6, "x", 1, 'Set conventions.channels = "codes-linear" in'),
        ("self.conv(b)", 6, "a, b, c", 1, "Set frames = 3 in"),
        ("self.conv(x), x", 3, "x", 1, r"Set conventions.output_key in its card to the one of \[0, 1\]"),
        ("F.max_pool2d(self.conv(x), 8).repeat(1, 1, 8, 8)", 3, "x", 1, "has shape.*conventions.multiple = 8 in"),
    ],
)
def test_mismatch_names_the_key(forward, channels, parameters, frame_count, message):
    model = load_model(write_card(forward, channels, f"frames = {frame_count}", parameters))
    with pytest.raises(InputError, match=message):
        model.predict(FRAMES, TIMES)


def test_unrelated_error_is_not_blamed_on_the_card():
    with pytest.raises(AttributeError, match="missing_layer"):
        load_model(write_card("self.missing_layer(x)")).predict(FRAMES[0])


def test_option_table_serves_as_a_namespace():
    card = write_card("self.conv(x)", "args.channels", "options.args = { channels = 3 }", constructor="args")
    assert load_model(card).module.conv.in_channels == 3
    with pytest.raises(InputError, match="no key 'channels'"):
        load_model(card, args={"width": 3})


def test_module_without_weights_is_never_run():
    Path(card := write_card("x")).write_text('kind = "model"\nentry = "net.py:Net"')
    with pytest.raises(InputError, match="never run untrained"):
        load_model(card)


def test_fine_tuning_reaches_the_predictions_and_is_detected():
    model = load_model(write_card("self.dropout(self.conv(x))"))
    assert not has_modified_weights(model)
    model.module.train().conv.weight.data *= 2
    np.testing.assert_allclose(model.predict(FRAMES[0]), 4 * FRAMES[0], rtol=1e-6)
    assert model.module.dropout.training and has_modified_weights(model)


def test_module_object_declares_its_conventions():
    module = nn.Identity()
    module.conventions = {"output_range": (0, 2)}
    card = ModelCard(name="object", entry="object:object", **read_declared_attributes(module))
    np.testing.assert_allclose(wrap_module(card, copy.deepcopy(module), "cpu").predict(FRAMES[0]), FRAMES[0] / 2)

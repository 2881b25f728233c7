"""The options that hdrbench itself takes for a model, and the count of multiply-accumulates."""

from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from helpers import ensure_weights, expose_frame, make_radiance, write_model_card
from torch import nn
from torch.nn import functional as F

from hdrbench import InputError, load_model
from hdrbench.catalog.model_card import ModelCard
from hdrbench.data.frame_alignment import align_frames
from hdrbench.inference.loading import wrap_module
from hdrbench.inference.user_code import wrap_user_object

OBJECT_CARD = ModelCard(name="object", entry="object:object")


def test_align_option_registers_the_frames_and_is_off_by_default():
    radiance, times = make_radiance(0, 64, 80), np.array([1.0, 4, 16])
    frames = np.stack([expose_frame(np.roll(radiance, 2 * index, 1), time) for index, time in enumerate(times)])
    merge = load_model("merge")
    aligned = load_model("merge:align=flow").predict(frames[::-1], times[::-1])
    np.testing.assert_array_equal(aligned, merge.predict(align_frames(frames, times), times))
    errors = [np.abs(image - np.roll(radiance, 2, 1)).mean() for image in (aligned, merge.predict(frames, times))]
    assert errors[0] < errors[1] / 2


@pytest.mark.parametrize(
    ("model_id", "message"),
    [
        ("merge:align=yes", "align must be flow or none, got 'yes'"),
        ("meo:align=flow", "needs a bracket model"),
        ("hdrcnn.cc0:tile=0", "tile must be auto, whole or a side in pixels"),
        ("hdrcnn.cc0:depth=3", "cannot be built with the options"),
    ],
)
def test_invalid_option_is_refused(model_id, message):
    with pytest.raises(InputError, match=message):
        load_model(model_id)


def test_class_keeps_its_own_align_option():
    card = write_model_card("own", "return frames[0] * self.align", "options.align = 3")
    Path("own.py").write_text(Path("own.py").read_text() + "  def __init__(self, align):\n    self.align = align\n")
    assert load_model(card).predict(np.ones((1, 1, 3))).max() == 3


def test_macs_of_resnet_18_equal_the_published_count():
    class Classifier(nn.Module):
        def __init__(self):
            super().__init__()
            self.resnet = torchvision.models.resnet18()

        def forward(self, x):
            return x * self.resnet(x).mean()

    per_pixel = wrap_module(OBJECT_CARD, Classifier(), "cpu").count_macs_per_pixel((224, 224))
    assert per_pixel * 224**2 / 1e9 == pytest.approx(torchvision.models.ResNet18_Weights.DEFAULT.meta["_ops"], abs=5e-4)


def test_macs_of_ahdrnet_equal_its_weight_count():
    model = load_model(ensure_weights("ahdrnet.official"))
    weight_count = sum(layer.weight.numel() for layer in model.module.modules() if isinstance(layer, nn.Conv2d))
    assert model.count_macs_per_pixel() == weight_count + 2 * model.module.conv1.weight.numel()  # it reads 3 frames


def test_macs_of_an_object_include_attention():
    class Attention:
        def __init__(self):
            self.projection = nn.Linear(3, 3)

        def predict(self, frames):
            rows = self.projection(torch.from_numpy(frames))[None, 0]
            return F.scaled_dot_product_attention(rows, rows, rows)[0]

    assert wrap_user_object(OBJECT_CARD, Attention).count_macs_per_pixel() == 3 * 3 + 2 * 128 * 3
    assert load_model("merge").count_macs_per_pixel() is None

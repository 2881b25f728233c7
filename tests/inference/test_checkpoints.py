"""Checkpoints load as training scripts save them, and never run code."""

import argparse
import collections
import contextlib
import datetime
import os
import random
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from hdrbench import InputError, load_model
from hdrbench.catalog.model_card import Conventions, ModelCard
from hdrbench.catalog.registry import find_card
from hdrbench.catalog.weights import has_weights
from hdrbench.inference.checkpoints import load_weights, read_tensors
from hdrbench.zoo.expandnet import ExpandNet
from hdrbench.zoo.module_adapter import ModuleAdapter

PATH = Path("checkpoint.pth")
each_format = pytest.mark.parametrize("is_zip", [True, False], ids=["zip", "legacy"])


@dataclass
class Config:
    learning_rate: float


class AttributeDict(dict):
    pass


class Payload:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def save(content, is_zip=True, **options):
    torch.save(content, PATH, _use_new_zipfile_serialization=is_zip, **options)
    return PATH


def build_module(seed):
    torch.manual_seed(seed)
    return nn.ModuleDict({"net": nn.Sequential(nn.Conv2d(3, 2, 1), nn.BatchNorm2d(2))})


def add_prefix(prefix, module):
    return {prefix + name: tensor for name, tensor in module.state_dict().items()}


def assert_loads(content, expected_module):
    module = build_module(seed=99)
    load_weights(ModuleAdapter(module, Conventions()), save(content), "test")
    torch.testing.assert_close(module.state_dict(), expected_module.state_dict(), rtol=0, atol=0)


@each_format
@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_training_checkpoint_loads(is_zip, protocol):
    module = build_module(seed=0)
    optimizer = torch.optim.Adam(module.parameters())
    module["net"](torch.rand(2, 3, 2, 2)).sum().backward()
    optimizer.step()
    content = {
        "state_dict": module.state_dict(),
        "optimizer": optimizer.state_dict(),
        "scheduler": torch.optim.lr_scheduler.MultiStepLR(optimizer, [3, 5]).state_dict(),
        "args": argparse.Namespace(data=Path("data"), device=torch.device("cpu"), dtype=torch.float16),
        "config": [Config(0.1), AttributeDict(a=1), collections.defaultdict(list, a=[1]), collections.deque([1])],
        "numbers": [np.int32(1), np.float64(2), np.arange(3), range(3), {1, 2}, b"\xff", torch.Size([2])],
        "random": [np.random.RandomState(0).get_state(), np.random.default_rng(0), random.getstate()],
        "provenance": [datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC), torch.__version__, torch.get_rng_state()],
    }
    tensors = read_tensors(save(content, is_zip, pickle_protocol=protocol))
    torch.testing.assert_close(tensors, module.state_dict(), rtol=0, atol=0)


@each_format
def test_views_and_dtypes_are_kept(is_zip):
    base, tagged = torch.rand(4, 6), torch.rand(2)
    tagged.note = "a tensor with an attribute"
    state = {"view": base[1:, ::2].T, "base": base, "parameter": nn.Parameter(torch.rand(3)), "tagged": tagged}
    state |= {"empty": torch.empty(0), "scalar": torch.tensor(3)}
    state |= {str(dtype): (base * 9).to(dtype) for dtype in (torch.bfloat16, torch.half, torch.double, torch.bool)}
    torch.testing.assert_close(read_tensors(save(state, is_zip)), state, rtol=0, atol=0)


@pytest.mark.parametrize("prefix", ["", "module.", "_orig_mod.module.", "model.", "model._orig_mod.", "a.b.", "net."])
def test_wrapper_prefixes_are_removed(prefix):
    assert_loads({"state_dict": add_prefix(prefix, build_module(0))}, build_module(0))


def test_lightning_checkpoint_with_a_loss_network_loads():
    assert_loads(add_prefix("model.", build_module(0)) | {"loss.vgg.weight": torch.ones(1)}, build_module(0))


def test_averaged_weights_are_preferred():
    plain, averaged = build_module(0), build_module(1)
    assert_loads({"params": plain.state_dict(), "params_ema": averaged.state_dict()}, averaged)
    assert_loads({"params_ema": averaged.state_dict()}, averaged)
    assert_loads({"generator": plain.state_dict(), "loss": torch.ones(())}, plain)


def test_ambiguous_checkpoints_are_refused():
    first, second = build_module(0), build_module(1)
    with pytest.raises(InputError, match=r"several sets of weights \(student, teacher\)"):
        assert_loads({"student": first.state_dict(), "teacher": second.state_dict()}, first)
    with pytest.raises(InputError, match=r"several sets of weights \(ema\., model\.\)"):
        assert_loads(add_prefix("model.", first) | add_prefix("ema.", second), first)


@each_format
def test_checkpoint_never_runs_code(is_zip):
    with pytest.raises(InputError, match=r"would call \w+\.mkdir, which could run code.*state_dict"):
        read_tensors(save({"weight": torch.ones(1), "extra": Payload()}, is_zip))
    with pytest.raises(InputError, match=r"pickled Conv2d.*state_dict"):
        read_tensors(save(nn.Conv2d(1, 1, 1), is_zip))
    np.savez("params.npz", params=np.array([Payload()]))
    with pytest.raises(InputError, match="could run code"):
        read_tensors(Path("params.npz"))
    assert not Path("ran").exists()


@each_format
@given(st.floats(0, 0.999), st.integers(0, 255))
def test_damage_raises_only_input_errors(is_zip, fraction, byte):
    data = save(build_module(0).state_dict(), is_zip).read_bytes()
    position = int(fraction * len(data))
    PATH.write_bytes(data[:position])
    with pytest.raises(InputError, match=r"checkpoint\.pth: truncated"):
        read_tensors(PATH)
    PATH.write_bytes(data[:position] + bytes([byte]) + data[position + 1 :])
    with contextlib.suppress(InputError):
        assert all(isinstance(tensor, torch.Tensor) for tensor in read_tensors(PATH).values())


def test_git_lfs_pointer_is_named():
    PATH.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n")
    with pytest.raises(InputError, match="git lfs pull"):
        read_tensors(PATH)


def test_wrong_checkpoint_names_its_tensors(cli):
    state = ExpandNet().state_dict()
    changes = {"end_net.1.bias": torch.zeros(4), "extra": torch.zeros(1), "mid_net.3.bias": torch.zeros(64) / 0}
    with pytest.raises(InputError, match=r"not expected: extra.*1\.bias \(4,\) for \(3,\); not finite: mid_net"):
        load_model("expandnet", save(state | changes))
    assert "missing: feb1.weight" in cli("prepare fhdr --from", PATH, status=2).err
    assert "SHA-256" in cli("prepare expandnet --from", save(state), status=2).err
    assert not has_weights(find_card(ModelCard, "expandnet"))

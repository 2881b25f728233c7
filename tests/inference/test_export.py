"""An exported ONNX file equals its torch network, and serves as a model in every command."""

import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from helpers import read_leaderboard, write_bracket
from torch import nn

from hdrbench import InputError, load_model, read_image
from hdrbench.inference import export
from hdrbench.inference.export import ExportError, export_model
from hdrbench.inference.onnx_network import OnnxModule
from hdrbench.inference.synthetic_bracket import make_synthetic_bracket
from hdrbench.zoo.hdrformer import EdgeBlock, LASwinBlock
from hdrbench.zoo.hdt_hdr import DualBlock
from hdrbench.zoo.layers.blocks import DenseBlock, build_conv, to_nchw, to_nhwc
from hdrbench.zoo.network import Network

onnx = pytest.importorskip("onnx")


class KernelLayers(Network):
    """One of each layer that has a fast kernel, between steps on the complete image."""

    multiple = 8

    def __init__(self):
        super().__init__()
        self.first, self.dual = build_conv(3, 60), DualBlock(shifted=True, deformable=True)
        self.reduce, self.laswin = build_conv(60, 32, 1), LASwinBlock(32, shifted=False, relative=True)
        self.edge, self.dense = EdgeBlock(32, 1, 1e-2), DenseBlock(32, 1)
        nn.init.normal_(self.dual.lce.conv[4].offsets.weight)

    def preprocess(self, frames):
        return frames - frames.mean()

    def postprocess(self, image, input_size):
        return image / image.max()

    def forward(self, frames, times):
        x = self.laswin(self.reduce(to_nchw(self.dual(to_nhwc(self.first(frames[:, 0]))))))
        return self.dense(self.edge(x, frames[:, 0, :1]))[:, :3].exp()


class WeightedMerge(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(18, 1, 3, padding=1)

    def forward(self, dark, reference, bright):
        weight = self.conv(torch.cat([dark, reference, bright], 1)).sigmoid()
        return weight * dark[:, 3:] + (1 - weight) * reference[:, 3:]


class BranchingOnValues(nn.Conv2d):
    def __init__(self):
        super().__init__(3, 3, 1)

    def forward(self, x):
        return super().forward(x) if x.mean() > 0.5 else x


def write_card(module_type, keys=""):
    torch.manual_seed(0)
    safetensors.torch.save_file(module_type().state_dict(), "net.safetensors")
    entry = f"{__name__}:{module_type.__name__}"
    Path("net.toml").write_text(f'kind = "model"\nentry = "{entry}"\nweights.file = "net.safetensors"\n{keys}')
    return "net.toml"


def build_identity_graph():
    shape = [1, 3, "height", "width"]
    values = [[onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)] for name in ("x", "y")]
    graph = onnx.helper.make_graph([onnx.helper.make_node("Identity", ["x"], ["y"])], "identity", *values)
    return onnx.helper.make_model(graph, ir_version=10, opset_imports=[onnx.helper.make_opsetid("", 20)])


def test_graph_includes_every_step_and_takes_any_size():
    export_model(card := write_card(KernelLayers), "net.onnx")
    graph = OnnxModule(onnx.load("net.onnx"), Path("net.onnx"), "cpu")
    for size in ((1, 1), (8, 8), (3, 70), (41, 16)):
        frames, times = make_synthetic_bracket(1, *size)
        image = graph(torch.tensor(frames).permute(0, 3, 1, 2)[None], torch.ones(1, 1))
        np.testing.assert_allclose(image[0].permute(1, 2, 0), load_model(card).predict(frames, times), atol=1e-5)
    assert __file__.encode() not in Path("net.onnx").read_bytes()
    assert load_model("net.onnx").network.metadata.has_global_steps


def test_exported_file_is_a_model_and_passes_the_gate(cli, brackets, tmp_path):
    keys = 'frames = 3\nscale = "shortest"\ntraining = { note = "a note", sets = ["kalantari"] }'
    original = write_card(WeightedMerge, keys) + ":align=flow"
    assert "optical flow alignment is not in the graph" in cli(f"export {original} -o net.onnx").err
    metadata = json.loads({entry.key: entry.value for entry in onnx.load("net.onnx").metadata_props}["hdrbench"])
    assert (metadata["align"], metadata["training"]["sets"], metadata["macs_per_pixel"]) == ("flow", ["kalantari"], 162)

    for model_id, out in ((original, "torch.exr"), ("net.onnx", "onnx.exr"), ("net.onnx:tile=32", "tiled.exr")):
        cli(f"infer {model_id} -o {out}", write_bracket(tmp_path / "scene"))
        np.testing.assert_allclose(read_image(out), read_image("torch.exr"), rtol=2e-3)  # EXR files hold float16
    cli(f"check --models net.onnx --rival {original} --jobs 1")
    cli(f"run --models net.onnx,{original} --jobs 1")
    rows = read_leaderboard()
    assert float(rows["net.onnx"]["psnr_mu"]) == pytest.approx(float(rows["net:align=flow"]["psnr_mu"]), abs=1e-3)
    assert rows["net.onnx"]["parameters"] == "163"


def test_failed_export_keeps_the_existing_file(cli, monkeypatch):
    Path("net.onnx").write_text("earlier")
    assert "cannot be exported" in cli(f"export {write_card(BranchingOnValues)} -o net.onnx", status=1).err
    monkeypatch.setattr(export, "predict", lambda network, frames, *_: frames[0])
    with pytest.raises(ExportError, match="differs from torch"):
        export_model(write_card(WeightedMerge, "frames = 3"), "net.onnx")
    assert Path("net.onnx").read_text() == "earlier"


def test_export_refuses_bad_arguments(cli):
    assert "only a torch module" in cli("export merge -o merge.onnx", status=2).err
    assert "ends in .onnx" in cli("export hdrcnn.cc0 -o weights.pth", status=2).err


def test_file_from_another_exporter_runs_as_a_plain_module():
    onnx.save(build_identity_graph(), "other exporter.onnx")
    frames, _ = make_synthetic_bracket(1, 5, 7)
    model = load_model("other exporter.onnx")
    np.testing.assert_array_equal(model.predict(frames), frames[0])
    assert (model.name, model.module, model.count_macs_per_pixel()) == ("other_exporter.onnx", None, None)


def test_bad_files_are_refused():
    for content in (b"", b"not a graph", build_identity_graph().SerializeToString()[:-9]):
        Path("bad.onnx").write_bytes(content)
        with pytest.raises(InputError, match=r"bad\.onnx: truncated, damaged or not an ONNX model"):
            load_model("bad.onnx")
    with pytest.raises(InputError, match=r"absent\.onnx: No such file"):
        load_model("absent.onnx")


def test_metadata_cannot_name_code_outside_the_zoo():
    step = {"description": "a step", "entry": "os:mkdir", "options": {"path": "ran"}}
    proto = build_identity_graph()
    metadata = {"source": "x", "frames": 1, "scale": "own", "external_step": step}
    proto.metadata_props.add(key="hdrbench", value=json.dumps(metadata))
    onnx.save(proto, "step.onnx")
    with pytest.raises(InputError, match="not part of hdrbench"):
        load_model("step.onnx")
    assert not Path("ran").exists()

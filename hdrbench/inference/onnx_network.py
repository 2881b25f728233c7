"""Running an ONNX file in ONNX Runtime, behind the same padding and tiling as a torch network."""

import sys
from pathlib import Path
from typing import Any

import psutil
import torch
from torch import Tensor, nn

from hdrbench.catalog.model_card import Conventions, ModelCard
from hdrbench.data.scene import Frames, Times
from hdrbench.errors import InputError
from hdrbench.inference.onnx_metadata import (
    ExportMetadata,
    ExternalStep,
    import_onnx_package,
    parse_export_metadata,
    read_onnx_model,
)
from hdrbench.inference.user_code import import_entry
from hdrbench.zoo.module_adapter import ModuleAdapter
from hdrbench.zoo.network import Network

# ONNX Runtime holds the complete intermediate tensors that the torch path computes in strips.
_MEMORY_FACTOR = 4
_LOG_ONLY_FATAL_ERRORS = 4


class OnnxModule(nn.Module):
    """Calls an ONNX graph with float32 CPU tensors, in the order of its inputs."""

    def __init__(self, proto: Any, path: Path, device: str) -> None:
        super().__init__()
        runtime = import_onnx_package("onnxruntime")
        options = runtime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.enable_cpu_mem_arena = options.enable_mem_pattern = False  # they keep the largest image's memory
        options.log_severity_level = _LOG_ONLY_FATAL_ERRORS  # errors are raised as well
        providers: list[Any] = ["CPUExecutionProvider"]
        if device.startswith("cuda") and "CUDAExecutionProvider" in runtime.get_available_providers():
            providers.insert(
                0, ("CUDAExecutionProvider", {"device_id": torch.device(device).index or 0, "use_tf32": 0})
            )
        try:
            self.session = runtime.InferenceSession(proto.SerializeToString(), options, providers)
        except Exception as error:  # ONNX Runtime's exception types share no other base class
            raise InputError(f"{path}: ONNX Runtime cannot load it: {error}") from None
        self.input_names = [value.name for value in self.session.get_inputs()]

    def forward(self, *inputs: Tensor) -> Tensor | list[Tensor]:
        if len(inputs) != len(self.input_names):
            raise TypeError(f"the graph has {len(self.input_names)} inputs, and got {len(inputs)}")
        feed = {name: tensor.contiguous().numpy() for name, tensor in zip(self.input_names, inputs, strict=True)}
        try:
            outputs = [torch.from_numpy(array) for array in self.session.run(None, feed)]
        except Exception as error:
            raise RuntimeError(str(error)) from None
        return outputs[0] if len(outputs) == 1 else outputs


class ExportedNetwork(Network):
    """A graph from `hdrbench export`, which pads, preprocesses and postprocesses by itself."""

    supports_fast_kernels = False

    def __init__(self, graph: OnnxModule, metadata: ExportMetadata, path: Path) -> None:
        super().__init__()
        self.graph, self.metadata = graph, metadata
        self.overlap, self.floats_per_pixel = metadata.overlap, _MEMORY_FACTOR * metadata.floats_per_pixel
        if metadata.has_global_steps:  # a graph cannot share them between tiles
            self.max_untiled_pixels = sys.maxsize
        else:
            self.multiple = metadata.multiple  # tiles start on the graph's grid
        step = metadata.external_step
        self.step_network = _build_step_network(step, path) if step else None

    def prepare_frames(self, frames: Frames, times: Times) -> Frames:
        return self.step_network.prepare_frames(frames, times) if self.step_network else frames

    def forward(self, frames: Tensor, times: Tensor) -> Tensor:
        height, width = frames.shape[3:]
        required_bytes = frames.itemsize * self.floats_per_pixel * height * width
        if required_bytes > psutil.virtual_memory().total:
            raise InputError(
                f"this graph needs about {required_bytes / 1e9:.0f} GB for {width}x{height} pixels in one piece; "
                "add :tile=512 to the model's id (tiles may then differ in tone)"
            )
        image: Tensor = self.graph(frames, times)
        return image


def _build_step_network(step: ExternalStep, path: Path) -> Network:
    """Construct the network whose `prepare_frames` is the step. A file may name only one of hdrbench's own."""
    if step.entry.startswith("hdrbench.zoo.") and not step.entry.rpartition(":")[0].endswith(".py"):
        network_type = import_entry(ModelCard(name="step", entry=step.entry))
        if isinstance(network_type, type) and issubclass(network_type, Network):
            try:
                return network_type(**step.options)
            except (TypeError, ValueError) as error:
                raise InputError(f"{path}: its metadata has invalid options for {step.entry}: {error}") from None
    raise InputError(f"{path}: needs the step {step.description!r} of {step.entry}, which is not part of hdrbench")


def load_onnx_network(path: Path, conventions: Conventions | None, device: str) -> Network:
    """Load an ONNX file. One that `hdrbench export` did not write is called as a plain module with `conventions`."""
    proto = read_onnx_model(path)
    graph = OnnxModule(proto, path, device)
    if metadata := parse_export_metadata(proto, path):
        return ExportedNetwork(graph, metadata, path)
    return ModuleAdapter(graph, conventions or Conventions())

"""Exporting a network to an ONNX file that takes any image size, and verifying the file against torch."""

import io
import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stderr
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from hdrbench.catalog.model_card import ModelCard
from hdrbench.data.scene import Frames, Times
from hdrbench.errors import InputError
from hdrbench.files import PathLike, write_atomically
from hdrbench.inference.loading import load_model, parse_model_id, select_constructor_options
from hdrbench.inference.model import Model, get_example_frame_count
from hdrbench.inference.onnx_metadata import METADATA_KEY, ExportMetadata, ExternalStep, import_onnx_package
from hdrbench.inference.onnx_network import OnnxModule
from hdrbench.inference.synthetic_bracket import make_synthetic_bracket
from hdrbench.inference.tiling import pad_to_multiple, predict
from hdrbench.zoo.network import GlobalFeatureCache, Network

OPSET_VERSION = 20
MAX_RELATIVE_ERROR = 1e-4
_VERIFIED_SIZES = ((37, 90), (101, 48))  # height and width; neither is the traced size


class ExportError(RuntimeError):
    """A network cannot be traced, or its exported graph gives another result than torch."""


class ExportResult(NamedTuple):
    """The metadata that was written, and the largest relative RMS error of the file against torch."""

    metadata: ExportMetadata
    relative_error: float


class _CompleteGraph(nn.Module):
    """A network with the steps that `tiling.reconstruct` runs around it for an untiled image."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, frames: Tensor, times: Tensor) -> Tensor:
        input_size = frames.shape[3], frames.shape[4]
        frames = self.network.preprocess(frames)
        image = self.network(pad_to_multiple(frames, self.network.multiple, self.network.minimum_side), times)
        return self.network.postprocess(image.narrow(2, 0, frames.shape[3]).narrow(3, 0, frames.shape[4]), input_size)


def export_model(name: PathLike, out: PathLike, weights: PathLike | None = None) -> ExportResult:
    """Write a network, with its preprocessing, padding and postprocessing, as one ONNX file.

    Args:
        name: A model id with any `:option=value`, or the path of a card.
        out: The `.onnx` file. It is written only if it agrees with torch at two image sizes.
        weights: A checkpoint to use instead of the card's.

    Raises:
        InputError: The model is not a torch network, or `out` has another suffix.
        ExportError: The network cannot be traced for every size, or the graph disagrees with torch.
    """
    path = Path(out)
    if path.suffix.lower() != ".onnx" or path.is_dir():
        raise InputError(f"{path}: the output must be a file whose name ends in .onnx")
    for package in ("onnx", "onnxscript", "onnxruntime"):
        import_onnx_package(package)
    card, options = parse_model_id(str(name))
    model = load_model(name, weights, device="cpu")
    if model.network is None or model.module is None:
        raise InputError(f"{model.name} cannot be exported: only a torch module that hdrbench runs by itself can")
    metadata = _build_metadata(card, options | ({"weights": weights} if weights else {}), model, model.network)
    proto = _trace_graph(model, model.network)
    proto.metadata_props.add(key=METADATA_KEY, value=metadata.model_dump_json(exclude_none=True))
    relative_error = _verify_graph(model, model.network, OnnxModule(proto, path, "cpu"))
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(proto.SerializeToString())
    return ExportResult(metadata, relative_error)


def _overrides(network: Network, method_name: str) -> bool:
    return getattr(type(network), method_name) is not getattr(Network, method_name)


def _build_metadata(card: ModelCard, options: Mapping[str, Any], model: Model, network: Network) -> ExportMetadata:
    external_step = None
    frames, times = make_synthetic_bracket(get_example_frame_count(model.frames), *_VERIFIED_SIZES[0])
    if network.external_step or network.prepare_frames(frames, times) is not frames:
        description = network.external_step or "prepare_frames"
        keywords = select_constructor_options(card, options)
        external_step = ExternalStep(description=description, entry=card.entry, options=keywords)
    has_global_features = any(isinstance(module, GlobalFeatureCache) for module in network.modules())
    has_whole_image_steps = _overrides(network, "preprocess") or _overrides(network, "postprocess")
    return ExportMetadata(
        source=card.name,
        description=card.description,
        licence=card.licence,
        citation=card.citation,
        frames=card.frames,
        scale=card.scale,
        aligns_frames=card.aligns_frames,
        align=model.align,
        external_step=external_step,
        training=None if "weights" in options else card.training,
        parameters=model.parameters,
        macs_per_pixel=model.count_macs_per_pixel(),
        run_tile=options.get("tile", card.run_options.get("tile")),
        multiple=network.multiple,
        overlap=network.overlap,
        floats_per_pixel=network.floats_per_pixel,
        has_global_steps=has_global_features or has_whole_image_steps or network.max_untiled_pixels is not None,
    )


def _convert_to_inputs(frames: Frames, times: Times) -> tuple[Tensor, Tensor]:
    return torch.tensor(frames).permute(0, 3, 1, 2)[None].contiguous(), torch.tensor(times[None], dtype=torch.float32)


@contextmanager
def _silence_exporter() -> Iterator[None]:
    """Hide the exporter's progress logs and partial graphs. Its failures are raised."""
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(logging.NOTSET)


def _trace_graph(model: Model, network: Network) -> Any:
    """Return the `onnx.ModelProto` of the complete graph, with a symbolic height and width."""
    unit = max(network.multiple, 32)
    frames, times = make_synthetic_bracket(get_example_frame_count(model.frames), 3 * unit - 5, 5 * unit - 3)
    inputs = _convert_to_inputs(network.prepare_frames(frames, times), times)
    frame_axes, time_axes = {3: "height", 4: "width"}, {}
    if model.frames == "bracket":
        frame_axes[1] = time_axes[1] = "frame_count"
    try:
        with torch.no_grad(), _silence_exporter():
            program = torch.onnx.export(
                _CompleteGraph(network).eval(),
                inputs,
                input_names=["frames", "times"],
                output_names=["hdr"],
                dynamic_shapes=(frame_axes, time_axes),
                opset_version=OPSET_VERSION,
                optimize=False,  # it triples the time, and runtimes optimize a graph when they load it
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        raise ExportError(f"{model.name} cannot be exported: {reason}") from error
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces with this machine's paths, often larger than the weights
    return program.model_proto


def _verify_graph(model: Model, network: Network, graph: OnnxModule) -> float:
    """Return the largest relative RMS error of `graph` against `network`. Raises ExportError if it is too large."""
    relative_errors = []
    for height, width in _VERIFIED_SIZES:
        frames, times = make_synthetic_bracket(get_example_frame_count(model.frames), height, width)
        expected = predict(network, frames, times, "whole").transpose(2, 0, 1)[None]
        try:
            result = graph(*_convert_to_inputs(network.prepare_frames(frames, times), times)).numpy()
        except RuntimeError as error:
            raise ExportError(f"{model.name}: the exported graph fails at {width}x{height}: {error}") from None
        if result.shape != expected.shape:
            raise ExportError(f"{model.name}: the exported graph gives shape {result.shape}, not {expected.shape}")
        relative_error = float(np.linalg.norm(result - expected) / max(np.linalg.norm(expected), np.float32(1e-12)))
        if not relative_error <= MAX_RELATIVE_ERROR:
            raise ExportError(
                f"{model.name}: at {width}x{height} the exported graph differs from torch by {relative_error:.2g} "
                f"(relative RMS), and the limit is {MAX_RELATIVE_ERROR:g}"
            )
        relative_errors.append(relative_error)
    return max(relative_errors)

"""What an exported ONNX file records about its model, and the model card that follows from an ONNX file."""

import importlib
import json
import re
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

from hdrbench.catalog.cards import PositiveInt, Record
from hdrbench.catalog.model_card import FrameRequirement, ModelCard, OutputScale, TrainingData
from hdrbench.catalog.registry import validate_record
from hdrbench.errors import InputError

METADATA_KEY = "hdrbench"
ONNX_ENTRY = "hdrbench.inference.onnx_network:OnnxModule"


class ExternalStep(Record):
    """A step that must run on the frames before the graph does: `prepare_frames` of the network `entry`."""

    description: str
    entry: str
    options: dict[str, Any] = {}


class ExportMetadata(Record):
    """Stored as JSON under the metadata key `hdrbench`. docs/export.md describes the fields."""

    format: Literal[1] = 1
    source: str
    description: str = ""
    licence: str = "not stated"
    citation: str = ""
    frames: FrameRequirement
    scale: OutputScale
    aligns_frames: bool = False
    align: Literal["flow", "none"] = "none"
    external_step: ExternalStep | None = None
    training: TrainingData | None = None
    parameters: int | None = None
    macs_per_pixel: float | None = None
    run_tile: int | str | None = None
    multiple: PositiveInt = 1
    overlap: int = 32
    floats_per_pixel: PositiveInt = 600
    has_global_steps: bool = False


def import_onnx_package(name: str) -> ModuleType:
    """Import a package of the `onnx` extra. Raises InputError with the install command if it is missing."""
    try:
        return importlib.import_module(name)
    except ImportError:
        raise InputError(f'ONNX files need the package {name}: pip install "hdrbench[onnx]"') from None


def read_onnx_model(path: Path) -> Any:
    """Return the `onnx.ModelProto` at `path`. Raises InputError unless it is a self-contained ONNX model."""
    onnx = import_onnx_package("onnx")
    try:
        proto = onnx.load_model_from_string(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except import_onnx_package("google.protobuf.message").DecodeError:
        proto = None
    if proto is None or not (proto.graph.input and proto.graph.output):
        raise InputError(f"{path}: truncated, damaged or not an ONNX model")
    if any(tensor.external_data for tensor in proto.graph.initializer):
        raise InputError(f"{path}: its weights are in another file; join them with onnx.save(onnx.load(FILE), FILE)")
    return proto


def parse_export_metadata(proto: Any, path: Path) -> ExportMetadata | None:
    """Return the metadata that `hdrbench export` stored in `proto`; None for a file from another exporter."""
    texts = [entry.value for entry in proto.metadata_props if entry.key == METADATA_KEY]
    try:
        return validate_record(ExportMetadata, json.loads(texts[0]), f"{path}: metadata") if texts else None
    except json.JSONDecodeError as error:
        raise InputError(f"{path}: the metadata {METADATA_KEY!r} is not valid JSON: {error}") from None


def read_onnx_card(path: Path) -> ModelCard:
    """Build the card of an ONNX file, named after the file, from its metadata or else from its inputs' shapes."""
    path = path.expanduser().absolute()
    proto = read_onnx_model(path)
    name = re.sub(r"[^\w.+-]|^\W", "_", path.name)
    values: dict[str, Any] = {"name": name, "path": path, "entry": ONNX_ENTRY, "weights": {"file": path.name}}
    if metadata := parse_export_metadata(proto, path):
        card_keys = {"licence", "citation", "frames", "scale", "aligns_frames", "training", "parameters"}
        values |= metadata.model_dump(include=card_keys)
        values["description"] = "; ".join(filter(None, [f"ONNX export of {metadata.source}", metadata.description]))
        values["options"] = {"align": "flow"} if metadata.align == "flow" else {}
        values["run_options"] = {} if metadata.run_tile is None else {"tile": metadata.run_tile}
    else:
        values |= _infer_input_keys(proto)
    return validate_record(ModelCard, values, path)


def _infer_input_keys(proto: Any) -> dict[str, Any]:
    """Return `frames` and `conventions` for a graph with one input of 3 or 18 channels, or with three inputs."""
    constant_names = {tensor.name for tensor in proto.graph.initializer}
    inputs = [value for value in proto.graph.input if value.name not in constant_names]
    channel_counts = [axis.dim_value for value in inputs for axis in value.type.tensor_type.shape.dim[1:2]]
    if channel_counts == [18]:
        return {"frames": 3, "conventions": {"inputs": "concatenated"}}
    return {"frames": 3 if len(inputs) == 3 else 1}

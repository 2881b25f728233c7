"""Loading a `Model` from an id, a card or a torch module."""

import copy
import inspect
import json
import sys
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hdrbench.catalog.model_card import Conventions, ModelCard
from hdrbench.catalog.registry import find_card, read_card, validate_record
from hdrbench.catalog.weights import require_weights
from hdrbench.errors import InputError
from hdrbench.files import PathLike
from hdrbench.inference.devices import choose_device
from hdrbench.inference.model import Alignment, Model
from hdrbench.inference.onnx_metadata import ONNX_ENTRY, read_onnx_card
from hdrbench.inference.user_code import has_built_in_code, import_entry, load_in_namespace, wrap_user_object

if TYPE_CHECKING:
    from torch import nn

    from hdrbench.inference.tiling import Tile
    from hdrbench.zoo.network import Network


def load_model(name: PathLike, weights: PathLike | None = None, *, device: str | None = None, **options: Any) -> Model:
    """Load a reconstruction method.

    Args:
        name: A model id with any `:option=value`, or the path of a card or of an ONNX file.
        weights: A checkpoint in the model's format, to use instead of the card's.
        device: "cpu", "cuda" or "cuda:N". By default, CUDA if it is available.
        **options: Override the card's options. Bracket models take `align` ("flow" or "none"), and networks take
            `tile` ("auto", "whole", "authors" or a side in pixels).

    Returns:
        The model. Its `predict` makes an HDR image, and its `module` is the torch module, if it has one.

    Raises:
        InputError: The name, an option or the device is unknown, or the weights are missing or do not fit.

    Example:
        >>> import hdrbench
        >>> model = hdrbench.load_model("hdrcnn.cc0", device="cpu", tile="whole")
        >>> model.frames, type(model.module).__name__
        (1, 'HDRCNN')
    """
    card, id_options = parse_model_id(str(name))
    options = id_options | options | ({} if weights is None else {"weights": Path(weights).absolute()})
    origin = str(card.path) if card.path.name else card.name, dict(options)
    weights_path = pop_weights_option(card, options)
    return copy.replace(load_card(card, options, weights_path, device), origin=origin)


def parse_model_id(text: str) -> tuple[ModelCard, dict[str, Any]]:
    """Return the card and the options of `NAME:option=value:...`, where NAME may be a card's or an ONNX file's path."""
    parts, options = text.split(":"), {}
    while len(parts) > 1 and "=" in parts[-1]:
        key, _, value = parts.pop().partition("=")
        options[key] = _parse_option_value(value)
    name = ":".join(parts)
    card = read_onnx_card(Path(name)) if name.lower().endswith(".onnx") else find_card(ModelCard, name)
    return card if card.path.name else _resolve_plug_in(card), dict(sorted(options.items()))


def _parse_option_value(text: str) -> Any:
    try:
        return json.loads(text.lower() if text.lower() in ("true", "false") else text)
    except ValueError:
        return text


def _resolve_plug_in(card: ModelCard) -> ModelCard:
    """Return the full card of an entry point, which names a card's path, or a class or object with card attributes."""
    entry = import_entry(card)
    if isinstance(entry, str | Path):
        if not isinstance(named_card := read_card(Path(entry)), ModelCard):
            raise InputError(f"{entry}: not a model card")
        return named_card.model_copy(update={"name": card.name})
    return validate_record(ModelCard, card.model_dump() | read_declared_attributes(entry), card.name)


def read_declared_attributes(target: object) -> dict[str, Any]:
    """Return the card keys that a user's class or object declares as attributes."""
    declared = {key: getattr(target, key) for key in ("frames", "scale", "trained_on") if hasattr(target, key)}
    if not isinstance(declared.get("scale", ""), str):  # `scale` is also a common name for a number
        del declared["scale"]
    if sets := declared.pop("trained_on", None):
        sets = [sets] if isinstance(sets, str) else list(sets)
        declared["training"] = {"note": f"trained on {', '.join(sets)}", "sets": sets}
    if is_torch_module(target) and hasattr(target, "conventions"):
        declared["conventions"] = target.conventions
    return declared


def pop_weights_option(card: ModelCard, options: dict[str, Any]) -> Path | None:
    """Remove the `weights` option and return its path; without that option, return the path of the card's weights."""
    if "weights" not in options:
        return require_weights(card)
    path = Path(str(options.pop("weights"))).expanduser()
    if not (path.exists() or Path(f"{path}.index").is_file()):  # TensorFlow names a checkpoint by its prefix
        raise InputError(f"{path}: no such file of weights")
    return path.resolve()


def select_constructor_options(card: ModelCard, options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the card's options with `options` over them, without those that hdrbench itself takes for a network."""
    return {key: value for key, value in {**card.options, **options}.items() if key not in ("weights", "tile", "align")}


def load_card(card: ModelCard, options: Mapping[str, Any], weights: Path | None, device: str | None) -> Model:
    """Load the model of `card` with the checkpoint `weights`. `options` override the card's."""

    def load() -> Model:
        entry = None if card.entry == ONNX_ENTRY else import_entry(card)
        settings = {**card.options, **options}
        align = "none" if _has_parameter(entry, "align") else _pop_align_option(card, settings)
        if entry is None or _is_network_entry(card, entry):
            model = _load_network(card, entry, settings, weights, choose_device(device))
        else:
            model = _load_predictor(card, entry, settings if weights is None else settings | {"weights": weights})
        return copy.replace(model, align=align, aligns_frames=card.aligns_frames)

    return load_in_namespace(card, load)


def _has_parameter(entry: Any, name: str) -> bool:
    try:
        return name in inspect.signature(entry).parameters
    except TypeError, ValueError:  # it is not callable, or is built in
        return False


def _pop_align_option(card: ModelCard, options: dict[str, Any]) -> Alignment:
    align: Alignment = options.pop("align", "none")
    if align not in ("flow", "none"):
        raise InputError(f"{card.name}: align must be flow or none, got {align!r}")
    if align == "flow" and card.frames == 1:
        raise InputError(f"{card.name}: align=flow needs a bracket model, and this one has frames = 1")
    return align


def _pop_tile_option(card: ModelCard, options: dict[str, Any]) -> Tile:
    tile: Tile = options.pop("tile", "auto")
    if tile not in ("auto", "whole", card.run_options.get("tile", "auto")) and not (type(tile) is int and tile > 0):
        raise InputError(f"{card.name}: tile must be auto, whole or a side in pixels, not {tile!r}")
    return tile


def _is_class_or_instance(target: object, module_name: str, class_name: str) -> bool:
    """Check against a class without importing its module: if that is not imported, nothing derives from the class."""
    base = getattr(sys.modules.get(module_name), class_name, None)
    return base is not None and issubclass(target if isinstance(target, type) else type(target), base)


def is_torch_module(target: object) -> bool:
    """Return whether `target` is a `Network`, or an `nn.Module` without a `predict` method, or a class of either."""
    is_plain_module = _is_class_or_instance(target, "torch.nn", "Module") and not hasattr(target, "predict")
    return is_plain_module or _is_class_or_instance(target, "hdrbench.zoo.network", "Network")


def _is_network_entry(card: ModelCard, entry: Any) -> bool:
    """Return whether hdrbench, and not the entry itself, loads the weights, pads, tiles and chooses the device."""
    if card.conventions is not None or is_torch_module(entry):
        return True
    # A function that cannot be given the card's weights is taken to build a module.
    if not inspect.isfunction(entry) or card.weights is None:
        return False
    return not _has_parameter(entry, "weights") and inspect.getfullargspec(entry).varkw is None


class _OptionTable(dict[str, Any]):
    """A table of options that also works as the `args` namespace which published constructors often take."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"the table has no key {name!r}")
        return self[name]


def _call_entry(card: ModelCard, entry: Any, options: Mapping[str, Any]) -> Any:
    """Call a class or a function with `options`. An entry that is already a model is returned as it is."""
    if not isinstance(entry, type) and (hasattr(entry, "predict") or is_torch_module(entry)):
        return entry
    try:
        return entry(**options)
    except (TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{card.name}: cannot be built with the options {dict(options)}: {error}") from error


def construct_entry(card: ModelCard, options: Mapping[str, Any]) -> Any:
    """Return an instance of the card's `entry`, built with exactly `options` and without weights."""
    return _call_entry(card, import_entry(card), options)


def build_network(card: ModelCard, options: Mapping[str, Any], entry: Any = None) -> Network:
    """Build the card's network with its initial weights. A plain module is wrapped in a `ModuleAdapter`.

    Args:
        card: Names the network's class, or a function that builds it.
        options: The constructor's keywords, including the card's own.
        entry: The result of `import_entry(card)`, if the caller has it.

    Raises:
        InputError: The entry is not a torch module, or refuses `options`.
    """
    entry = import_entry(card) if entry is None else entry
    if not _is_network_entry(card, entry):
        raise InputError(f"{card.name}: {card.entry} is not a torch module that hdrbench runs by itself")
    keywords = {key: _OptionTable(value) if isinstance(value, dict) else value for key, value in options.items()}
    return _adapt_module(card, _call_entry(card, entry, keywords))


def _adapt_module(card: ModelCard, module: object) -> Network:
    from torch import nn

    from hdrbench.zoo.module_adapter import ModuleAdapter
    from hdrbench.zoo.network import Network

    if not isinstance(module, nn.Module):
        raise InputError(f"{card.name}: {card.entry} gives a {type(module).__name__}, not a torch module")
    if not isinstance(module, Network):
        return ModuleAdapter(module, card.conventions or Conventions())
    if card.conventions is not None:
        raise InputError(f"{card.name}: `conventions` is for plain modules, and {card.entry} is a Network")
    return module


def _load_network(card: ModelCard, entry: Any, options: dict[str, Any], weights: Path | None, device: str) -> Model:
    if weights is None:
        raise InputError(f"{card.name} is a network without [weights] in its card, and is never run untrained")
    tile = _pop_tile_option(card, options)
    if card.entry == ONNX_ENTRY:
        from hdrbench.inference.onnx_network import load_onnx_network

        if options:
            raise InputError(f"{card.name}: an ONNX file takes only the options tile and align, got {options}")
        model = _wrap_network(card, load_onnx_network(weights, card.conventions, device), tile, "cpu")
        return copy.replace(model, parameters=card.parameters, module=None)
    from hdrbench.inference.checkpoints import load_weights

    network = build_network(card, options, entry)
    load_weights(network, weights, card.name)
    return _wrap_network(card, network, tile, device)


def wrap_module(card: ModelCard, module: nn.Module, device: str | None) -> Model:
    """Build a `Model` from a module that has its weights. The module is moved to `device` and to evaluation mode."""
    return _wrap_network(card, _adapt_module(card, module), "auto", choose_device(device))


def _wrap_network(card: ModelCard, network: Network, tile: Tile, device: str) -> Model:
    import torch

    from hdrbench.inference.tiling import predict, predict_batch
    from hdrbench.zoo.kernels import load_compiled_kernels

    network.to(device).eval()
    if network.supports_fast_kernels:
        network.to(memory_format=torch.channels_last)
        if device == "cpu":
            load_compiled_kernels(network)
    parameter_count = sum(parameter.numel() for parameter in network.parameters())
    method = partial(predict, network, tile=tile)
    module = network.get_source_module()
    model = Model(card.name, method, card.frames, card.scale, parameter_count, module=module, network=network)
    return copy.replace(model, batch_method=partial(predict_batch, network, tile=tile))


def _load_predictor(card: ModelCard, entry: Any, options: Mapping[str, Any]) -> Model:
    """Load an entry that has its own `predict` method."""
    instance = _call_entry(card, entry, options)
    if not callable(getattr(instance, "predict", None)):
        raise InputError(f"{card.name}: {card.entry} has no predict method, and is not a torch module class")
    if has_built_in_code(card):
        return Model(card.name, instance.predict, card.frames, card.scale, parameters=0)

    def create_instance() -> Any:
        try:
            return copy.deepcopy(instance)
        except TypeError:  # it holds a session or a lock
            return _call_entry(card, entry, options)

    return wrap_user_object(card, create_instance)


def has_modified_weights(model: Model) -> bool:
    """Return whether `model.module` differs from the weights that `model.origin` loads, as after fine-tuning."""
    if model.module is None or model.origin is None:
        return False
    name, options = model.origin
    stored_module = load_model(name, device="cpu", **options).module
    assert stored_module is not None
    current, stored = model.module.state_dict(), stored_module.state_dict()
    return current.keys() != stored.keys() or any(not current[key].cpu().equal(stored[key]) for key in stored)

"""The model sources for Python objects that are passed to `hdrbench.run`."""

import copy
import pickle
import sys
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import cloudpickle

from hdrbench.catalog.model_card import ModelCard
from hdrbench.catalog.registry import validate_record
from hdrbench.console import print_message
from hdrbench.errors import InputError
from hdrbench.files import compute_digest
from hdrbench.inference import cache_keys
from hdrbench.inference.loading import (
    has_modified_weights,
    is_torch_module,
    parse_model_id,
    read_declared_attributes,
    wrap_module,
)
from hdrbench.inference.model import Model
from hdrbench.inference.model_sources import (
    DESCRIPTIVE_CARD_KEYS,
    CardSource,
    ModelSource,
    create_card_source,
    format_model_id,
)
from hdrbench.inference.user_code import wrap_user_object

_PICKLING_ERRORS = (TypeError, ValueError, AttributeError, RuntimeError, pickle.PicklingError)


@dataclass(frozen=True, kw_only=True)
class PickledObjectSource(ModelSource):
    """An object with a `predict` method, or a torch module, as it was when the run started."""

    pickled: bytes
    strings: list[str]
    """The strings in the object's state."""
    original: Any
    """The object itself in the calling process, and None in a worker."""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"original": None}

    def load(self, device: str) -> Model:
        if is_torch_module(instance := self._copy_instance()):
            return wrap_module(self.card, instance, device)
        return wrap_user_object(self.card, self._copy_instance)

    def _copy_instance(self) -> Any:
        # In the process that pickled it, cloudpickle would overwrite the methods of the user's class with copies.
        return pickle.loads(self.pickled) if self.original is None else copy.deepcopy(self.original)

    @property
    def process_group(self) -> str:
        return self.key

    @property
    def named_paths(self) -> list[str]:
        return self.strings


@dataclass(frozen=True, kw_only=True)
class LiveObjectSource(ModelSource):
    """An object that cannot leave the calling process. Its key is random, so its scores are never reused."""

    instance: Any

    def load(self, device: str) -> Model:
        if is_torch_module(self.instance):  # copied, since the caller's module must keep its mode and device
            return wrap_module(self.card, copy.deepcopy(self.instance), device)
        return wrap_user_object(self.card, lambda: self.instance)


@dataclass(frozen=True, kw_only=True)
class FineTunedSource(ModelSource):
    """A result of `load_model` whose `module` has been given other weights since."""

    base: CardSource
    pickled_state: bytes

    def load(self, device: str) -> Model:
        model = self.base.load(device)
        assert model.module is not None
        model.module.load_state_dict(pickle.loads(self.pickled_state))
        return model

    @property
    def process_group(self) -> str | None:
        return self.key if self.base.process_group else None

    @property
    def named_paths(self) -> list[str]:
        return self.base.named_paths

    @property
    def installed_code_prefix(self) -> str | None:
        return self.base.installed_code_prefix


def resolve_model_object(instance: Any) -> ModelSource:
    """Resolve a result of `load_model`, a torch module, or an object with `name` and `predict`.

    Raises:
        InputError: `instance` is none of those, or declares an invalid `frames`, `scale` or `conventions`.
    """
    if isinstance(instance, Model) and instance.origin:
        return _resolve_loaded_model(instance, *instance.origin)
    name = _get_model_name(instance)
    declared_values = {"name": "object", "entry": "object:object", **read_declared_attributes(instance)}
    card = validate_record(ModelCard, declared_values, name)
    try:
        description, pickled = cache_keys.describe_object(instance), _pickle_with_code(instance)
    except _PICKLING_ERRORS as error:
        print_message(f"{name} cannot be pickled ({error}), so it runs in this process and its scores are not reused")
        return LiveObjectSource(name=name, card=card, key=uuid.uuid4().hex, instance=instance)
    card_keys = card.model_dump(mode="json", exclude=DESCRIPTIVE_CARD_KEYS)
    key = compute_digest(cache_keys.compute_built_in_code_key(None), description.key, card_keys)
    return PickledObjectSource(
        name=name, card=card, key=key, pickled=pickled, strings=description.strings, original=instance
    )


def _get_model_name(instance: object) -> str:
    name = getattr(instance, "name", None)
    if not isinstance(instance, type):
        has_name = isinstance(name, str) and name
        if is_torch_module(instance):
            return str(name) if has_name else type(instance).__name__
        if has_name and callable(getattr(instance, "predict", None)):
            return str(name)
    raise InputError(
        f"a model is an id, a torch module, or an object with a `name` and a `predict` method; got {instance!r:.80}"
    )


def _resolve_loaded_model(model: Model, card_id: str, options: Mapping[str, Any]) -> ModelSource:
    base = create_card_source(parse_model_id(card_id)[0], options, format_model_id(card_id, options))
    if model.module is None or not has_modified_weights(model):
        return base
    state = {name: tensor.detach().cpu() for name, tensor in model.module.state_dict().items()}
    description = f"{base.card.name} with modified weights"
    return FineTunedSource(
        name=f"{base.name} (modified)",
        card=base.card.model_copy(update={"training": None, "description": description, "display_name": ""}),
        key=compute_digest(base.key, cache_keys.describe_object(state).key),
        base=base,
        pickled_state=pickle.dumps(state),
    )


def _pickle_with_code(instance: object) -> bytes:
    """Pickle `instance` with the user's classes and modules as they are in memory, which is what the key covers."""
    registered_names = cloudpickle.list_registry_pickle_by_value()
    modules = {
        module
        for name, module in list(sys.modules.items())
        if cache_keys.is_user_module(module) and module.__name__ == name and name not in registered_names
    }
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        return bytes(cloudpickle.dumps(instance))
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)

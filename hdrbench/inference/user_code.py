"""Importing and calling the code of a user's model."""

import copy
import importlib
import inspect
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial, reduce
from pathlib import Path
from typing import Any

from hdrbench.catalog.model_card import ModelCard
from hdrbench.data.scene import Frames, Times
from hdrbench.errors import InputError
from hdrbench.files import compute_digest
from hdrbench.inference.model import Model
from hdrbench.inference.module_namespace import ENTRY_MODULE_PREFIX, ModuleNamespace, get_active_namespace

type PredictionMethod = Callable[[Frames, Times], Any]


class EntryImportError(InputError):
    """A model's code cannot be imported."""

    def __init__(self, card: ModelCard, cause: BaseException) -> None:
        super().__init__(f"{card.name}: cannot import {card.entry}: {type(cause).__name__}: {cause}")
        self.card = card


@dataclass
class InferenceTimer:
    seconds: float = 0.0


_active_timer: ContextVar[InferenceTimer | None] = ContextVar("active_timer", default=None)


@contextmanager
def measure_inference_time() -> Iterator[InferenceTimer]:
    """Time the block, without the time that it spends on copying or constructing a user's model."""
    timer = InferenceTimer()
    start_time = time.perf_counter()
    with _active_timer.set(timer):
        yield timer
    timer.seconds += time.perf_counter() - start_time


def _call_untimed[T](function: Callable[[], T]) -> T:
    start_time = time.perf_counter()
    result = function()
    if timer := _active_timer.get():
        timer.seconds -= time.perf_counter() - start_time
    return result


def has_built_in_code(card: ModelCard) -> bool:
    """Return whether the card's `entry` is in hdrbench itself, so that loading it runs no code of a user's."""
    return card.entry.startswith("hdrbench.") and get_entry_file(card) is None


def get_entry_file(card: ModelCard) -> Path | None:
    """Return the file that `entry` names; None if it names a module."""
    module_name = card.entry.rpartition(":")[0]
    return (card.path.parent / module_name).resolve() if module_name.endswith(".py") else None


def list_code_directories(card: ModelCard) -> list[Path]:
    """Return the directories that the card's code imports from before `sys.path`; none for an entry point."""
    if entry_file := get_entry_file(card):
        return [entry_file.parent]
    return [card.path.parent / card.code_directory] if card.path.name else []


def _create_namespace(card: ModelCard) -> ModuleNamespace:
    return ModuleNamespace(list_code_directories(card), owner=(card.path, card.entry))


def _ensure_namespace(card: ModelCard) -> AbstractContextManager[None]:
    namespace = get_active_namespace()
    if has_built_in_code(card) or (namespace and namespace.owner == (card.path, card.entry)):
        return nullcontext()
    return _create_namespace(card).activate()


def import_entry(card: ModelCard) -> Any:
    """Return the class or object that the card's `entry` names.

    Outside `load_in_namespace`, each call executes a user's code again, in a namespace of its own.

    Raises:
        EntryImportError: Importing raised an exception, or the module has no such attribute.
    """
    module_name, _, attribute_path = card.entry.rpartition(":")
    try:
        with _ensure_namespace(card):
            if (path := get_entry_file(card)) and (namespace := get_active_namespace()):
                module = namespace.import_file(path, f"{ENTRY_MODULE_PREFIX}{compute_digest(path)[:12]}")
            else:
                module = importlib.import_module(module_name)
            return reduce(getattr, attribute_path.split("."), module)
    except (Exception, SystemExit) as error:
        raise EntryImportError(card, error) from error


def load_in_namespace(card: ModelCard, load: Callable[[], Model]) -> Model:
    """Call `load`, and later the model's predictions, with modules and a `sys.path` that are the model's own."""
    if has_built_in_code(card):
        return load()
    namespace = _create_namespace(card)
    with namespace.activate():
        model = load()

    def bind_to_namespace(method: PredictionMethod) -> PredictionMethod:
        def predict(frames: Frames, times: Times) -> Any:
            with namespace.activate():
                return method(frames, times)

        return predict

    def create_clip_method() -> PredictionMethod:
        assert model.create_clip_method is not None
        with namespace.activate():
            return bind_to_namespace(model.create_clip_method())

    return copy.replace(
        model,
        method=bind_to_namespace(model.method),
        batch_method=None,  # a user's code may mix the scenes of a batch
        create_clip_method=create_clip_method if model.create_clip_method else None,
    )


def wrap_user_object(card: ModelCard, create_instance: Callable[[], Any]) -> Model:
    """Build a `Model` from a user's object that has a `predict` method.

    Args:
        card: Declares the object's `frames` and `scale`.
        create_instance: Returns the object in its initial state. Each scene gets a new instance and a copy of the
            frames, so that the order of scenes cannot change a score. The call is not timed as inference. An
            object with a `start_clip` method keeps one instance for all frames of a video clip.
    """
    instance = create_instance()
    takes_times = len(inspect.signature(instance.predict).parameters) != 1

    def call_instance(target: Any, frames: Frames, times: Times) -> Any:
        return target.predict(frames.copy(), times) if takes_times else target.predict(frames.copy())

    def predict(frames: Frames, times: Times) -> Any:
        return call_instance(_call_untimed(create_instance), frames, times)

    def create_clip_method() -> PredictionMethod:
        clip_instance = create_instance()
        clip_instance.start_clip()
        return partial(call_instance, clip_instance)

    return Model(
        card.name,
        predict,
        card.frames,
        card.scale,
        card.parameters or _count_parameters(instance),
        create_clip_method=create_clip_method if callable(getattr(instance, "start_clip", None)) else None,
    )


def _count_parameters(instance: object) -> int | None:
    """Count the parameters of `instance` and of its attributes that are torch modules; None if there are none."""
    candidates: list[Any] = [instance, *getattr(instance, "__dict__", {}).values()]
    modules = [candidate for candidate in candidates if hasattr(candidate, "named_parameters")]
    sizes = {id(parameter): parameter.numel() for module in modules for parameter in module.parameters()}
    return sum(sizes.values()) or None

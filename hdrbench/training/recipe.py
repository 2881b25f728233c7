"""The recipe file of `hdrbench train`. docs/training.md describes each key.

A checkpoint's identity hashes the dump of its recipe, so a new key must be left out of that while it is unused.
"""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from hdrbench.catalog.cards import OMIT_IF_FALSY, PositiveFloat, PositiveInt, Record
from hdrbench.catalog.registry import build_lookup_error, list_built_in_recipes, read_toml, validate_record
from hdrbench.errors import InputError
from hdrbench.training.losses import LossSettings
from hdrbench.training.optimizers import OptimizerSettings, Schedule
from hdrbench.training.patches import SamplingSettings
from hdrbench.training.stream import StreamSettings


class Budget(Record):
    """Training ends when the first of these limits is reached."""

    steps: PositiveInt | None = None
    epochs: PositiveFloat | None = None
    minutes: PositiveFloat | None = None

    @model_validator(mode="after")
    def _require_limit(self) -> Self:
        if not (self.steps or self.epochs or self.minutes):
            raise ValueError("needs steps, epochs or minutes")
        return self


class ValidationSettings(Record):
    share: Annotated[float, Field(gt=0, lt=1)] = 0.1
    """The fraction of the training data that is held out."""
    scenes: PositiveInt = 32
    every_steps: PositiveInt | None = None
    every_epochs: PositiveInt = 1


class Recipe(Record):
    format: Literal[1] = 1
    name: Annotated[str, Field(pattern=r"^\w[\w.+-]*$")]
    model: str
    data: str
    description: str = ""
    seed: Annotated[int, Field(ge=0)] = 0
    options: dict[str, Any] = {}
    start: Literal["default", "simple"] = "default"
    bypass_steps: Annotated[int, Field(ge=0)] = 0
    shallow_steps: Annotated[int, Field(ge=0), OMIT_IF_FALSY] = 0
    bfloat16: bool = False
    store_as: Literal["float32", "float16"] = "float32"
    budget: Budget
    loss: LossSettings
    optimiser: OptimizerSettings = Field(default_factory=OptimizerSettings)
    schedule: Schedule = Field(default_factory=Schedule)
    sampling: SamplingSettings = Field(default_factory=SamplingSettings)
    validation: ValidationSettings = Field(default_factory=ValidationSettings)
    stream: Annotated[StreamSettings | None, OMIT_IF_FALSY] = None

    @model_validator(mode="after")
    def _validate_stream(self) -> Self:
        if self.stream and self.sampling.stride:
            raise ValueError("sampling.stride needs a prepared set; a stream's patches lie at random positions")
        if self.stream and self.sampling.patch > self.stream.size:
            raise ValueError(f"sampling.patch ({self.sampling.patch}) exceeds stream.size ({self.stream.size})")
        return self


def read_recipe(name: str, /, **overrides: Any) -> Recipe:
    """Read a recipe file, or a built-in recipe by name.

    Args:
        name: The path or the name. Paths in the file are relative to it.
        **overrides: Top-level keys that replace the file's. Those that are None are ignored.

    Raises:
        InputError: There is no such recipe, or it is invalid.
    """
    path = list_built_in_recipes().get(name) or Path(name)
    if not path.exists() and path.suffix != ".toml":
        raise build_lookup_error("recipe", name, list_built_in_recipes())
    overrides = {key: value for key, value in overrides.items() if value is not None}
    recipe = validate_record(Recipe, read_toml(path) | overrides, path)
    if recipe.name.endswith(".official"):
        raise InputError(f"{path}: the tag .official is for authors' published weights; choose another name")

    resolved: dict[str, Any] = {}
    if recipe.model.endswith(".toml"):
        resolved["model"] = str(path.parent / recipe.model)
    if recipe.loss.vgg_weights:
        resolved["loss"] = recipe.loss.model_copy(update={"vgg_weights": str(path.parent / recipe.loss.vgg_weights)})
    data_path = (Path() if "data" in overrides else path.parent) / Path(recipe.data).expanduser()
    if recipe.stream and (data_path.exists() or recipe.data != data_path.name):
        resolved["data"] = str(data_path.resolve())
    return recipe.model_copy(update=resolved)

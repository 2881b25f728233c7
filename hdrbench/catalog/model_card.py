"""The schema of a model card. docs/model-cards.md describes every key."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from hdrbench.catalog.cards import OMIT_IF_FALSY, Card, PositiveFloat, PositiveInt, Record, Weights

FrameRequirement = Literal[1, 3, "bracket", "any"]
OutputScale = Literal["shortest", "own"]
InputLayout = Literal["separate", "concatenated", "stacked", "list"]
ChannelLayout = Literal["codes", "linear", "codes-linear", "linear-codes"]


def _check_range(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] >= bounds[1]:
        raise ValueError("must be [low, high] with low < high")
    return bounds


ValueRange = Annotated[tuple[float, float], AfterValidator(_check_range)]


class TrainingData(Record):
    """What the weights were trained on. A card without this table has an unknown overlap with every dataset."""

    note: str
    sets: list[str] = []  # datasets whose training split was used
    whole_sets: list[str] = []  # datasets of which every scene was used
    scenes: dict[str, str] = {}  # source name -> content signature, or "" to match by name alone
    simulated: Annotated[bool, OMIT_IF_FALSY] = False  # the inputs came from hdrbench's camera simulator
    fingerprint: str = ""
    recipe: dict[str, Any] = {}


class Conventions(Record):
    """How a plain torch module takes its frames and returns its result."""

    inputs: InputLayout = "separate"
    channels: ChannelLayout | None = None  # by default, "codes" for one frame and "codes-linear" for a bracket
    colour_order: Literal["rgb", "bgr"] = "rgb"
    range: ValueRange = (0, 1)  # the values to which 0 and 1 are mapped
    code_divisor: Literal[65535, 65536] = 65535
    transpose: bool = False
    output_key: int | str | None = None  # selects the result from a tuple, a list or a dict
    output_colour_order: Literal["rgb", "bgr"] | None = None  # by default, `colour_order`
    output_range: ValueRange | None = None  # by default, `range`
    output_encoding: Literal["linear", "mu-law"] = "linear"
    mu: PositiveFloat = 5000
    multiple: PositiveInt = 1
    overlap: Annotated[int, Field(ge=0)] = 32
    floats_per_pixel: PositiveInt = 1000


class ModelCard(Card):
    """A reconstruction method: its code, options, weights and training data."""

    kind: Literal["model"] = "model"
    entry: Annotated[str, Field(pattern=r"^.+:[\w.]+$")]
    code_directory: Annotated[str, OMIT_IF_FALSY] = ""  # where a `module:Name` entry is imported from
    display_name: Annotated[str, OMIT_IF_FALSY] = ""  # the name in paper tables; empty means the id
    default: bool = False  # the id without its tag resolves to this card
    only_when_named: Annotated[bool, OMIT_IF_FALSY] = False  # `--models all` leaves it out
    frames: FrameRequirement = 1
    aligns_frames: Annotated[bool, OMIT_IF_FALSY] = False  # the method registers a bracket's frames by itself
    scale: OutputScale = "own"
    parameters: int | None = None
    options: dict[str, Any] = {}
    run_options: dict[str, Any] = {}
    conventions: Annotated[Conventions | None, OMIT_IF_FALSY] = None
    weights: Weights | None = None
    training: TrainingData | None = None

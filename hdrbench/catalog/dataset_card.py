"""The schema of a dataset card."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from hdrbench.catalog.camera_settings import CameraSettings
from hdrbench.catalog.cards import OMIT_IF_FALSY, Card, Download, Fraction, Pattern, PositiveInt, Record

ToneMapper = Literal["reinhard", "drago", "mantiuk", "camera"]
Response = Literal["auto", "gamma", "srgb", "linear"]
SourceKind = Literal["radiance", "pairs", "brackets", "clips"]


class Condition(Record):
    """A variant of the simulation. Every source is rendered under every condition of its dataset."""

    labels: Annotated[list[Annotated[str, Field(pattern=r"^\w[\w-]*$")]], Field(min_length=1)]
    """Each label gets its own table, of the scenes of all conditions that have it."""
    tone_mappers: list[ToneMapper] = []
    """Replaces `Preparation.tone_mappers` unless it is empty."""
    camera: dict[str, Any] = {}
    """Overrides keys of `Preparation.camera`."""


class Preparation(Record):
    """How sources become scenes. docs/data.md describes each key."""

    pipeline: Literal["single", "brackets", "video"] = "single"
    crop: PositiveInt | None = None
    crops: Annotated[int, Field(gt=0, le=1000)] = 10
    tone_mappers: Annotated[list[ToneMapper], Field(min_length=1)] = ["reinhard", "drago", "mantiuk"]
    vary: bool = False
    camera: CameraSettings = Field(default_factory=CameraSettings)
    conditions: Annotated[list[Condition], OMIT_IF_FALSY] = []
    stops: list[float] | None = None
    response: Annotated[Response | None, OMIT_IF_FALSY] = None
    clip_length: Annotated[Annotated[int, Field(ge=2, le=10_000)] | None, OMIT_IF_FALSY] = None
    frame_rate: Annotated[Annotated[float, Field(ge=1, le=1000)] | None, OMIT_IF_FALSY] = None
    test_share: Fraction | None = None
    exclude: list[str] = []
    seed: Annotated[int, Field(ge=0)] = 0

    def apply_condition(self, condition: Condition) -> Self:
        """Return these settings with the overrides of `condition`."""
        camera = CameraSettings.model_validate(self.camera.model_dump() | condition.camera)
        return self.model_copy(update={"camera": camera, "tone_mappers": condition.tone_mappers or self.tone_mappers})

    @model_validator(mode="after")
    def _validate_conditions(self) -> Self:
        for condition in self.conditions:
            self.apply_condition(condition)
        return self


class FileLayout(Record):
    """Regular expressions, searched in any letter case in each file's path below the source."""

    inputs: Pattern = ""
    truths: Pattern = ""
    train: Pattern = ""
    skip: Pattern = ""
    family: Pattern = ""
    file_list: str = ""


class DatasetCard(Card):
    """Where a dataset's sources are, how their files are laid out, and how they are prepared."""

    kind: Literal["dataset"] = "dataset"
    source: SourceKind | Literal["combined"]
    folder: str = ""
    downloads: list[Download] = []
    url_pattern: str = ""
    files: list[str] = []
    sha256: dict[str, str] = {}
    how: str = ""
    parts: list[str] = []
    count: PositiveInt | None = None
    test_count: PositiveInt | None = None
    identity: str = ""
    """The `DatasetMetadata.identity` of a frozen benchmark. Any other preparation is noted in its tables."""
    protocol: str = ""
    layout: FileLayout = Field(default_factory=FileLayout)
    preparation: Preparation = Field(default_factory=Preparation)

    @property
    def is_published(self) -> bool:
        """Whether other people score these files too, so that its frames must reach a model unchanged."""
        return bool(self.homepage or self.citation)

    def list_downloads(self) -> list[Download]:
        """Return `downloads`, and one download for each of `files`."""
        file_downloads = [
            Download(url=self.url_pattern.replace("{}", name), file=name, sha256=self.sha256.get(name, ""))
            for name in self.files
        ]
        return [*self.downloads, *file_downloads]

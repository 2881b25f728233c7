"""The options of `hdrbench report`."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from hdrbench.catalog.registry import build_lookup_error
from hdrbench.data.crops import Box
from hdrbench.errors import InputError
from hdrbench.reporting.columns import PROPERTY_COLUMNS
from hdrbench.results.leaderboard import Leaderboard


@dataclass(frozen=True)
class FigureScene:
    """A row of the comparison figure. Without a box, the crop is chosen automatically."""

    name: str
    box: Box | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse `SCENE` or `SCENE@LEFT,TOP,SIZE`.

        Raises:
            InputError: The text after `@` has commas but is not three integers with a positive size.
        """
        name, separator, box_text = text.rpartition("@")
        if not (separator and "," in box_text):
            return cls(text)
        match = re.fullmatch(r"([0-9]{1,9}),([0-9]{1,9}),([1-9][0-9]{0,8})", box_text.replace(" ", ""))
        if not match:
            raise InputError(f"--figure-scene {text!r}: the box must be LEFT,TOP,SIZE in pixels, with SIZE > 0")
        left, top, size = map(int, match.groups())
        return cls(name, Box(top, left, size))


@dataclass(frozen=True, kw_only=True)
class ReportOptions:
    """What the reports show. The defaults are those of `hdrbench run`."""

    reference_name: str | None = None
    """The model that the others are tested against, in place of the best."""
    columns: Sequence[str] = ()
    """The column keys of the LaTeX tables."""
    display_names: Mapping[str, str] = field(default_factory=dict)
    """The name of a model id in the LaTeX tables and in the figure."""
    label: str | None = None
    caption: str | None = None
    show_intervals: bool = True
    figure_scenes: Sequence[FigureScene] = ()
    figure_models: Sequence[str] = ()
    viewer_scenes: Sequence[str] = ()
    """Scenes to show in the viewer in addition to those that it selects."""

    def validate(self, boards: Sequence[Leaderboard]) -> None:
        """Raise InputError for a model, scene or column that no leaderboard has, and for an unusable label."""
        models = {row.name for board in boards for row in board.rows}
        _require_known("scored model", [*self.display_names, *self.figure_models], models)
        ranked_models = {row.name for board in boards for row in board.rows if row.rank}
        _require_known("ranked model", [self.reference_name] if self.reference_name else [], ranked_models)
        scenes = {scene for board in boards for scene in board.scenes}
        _require_known("scene", [*self.viewer_scenes, *(scene.name for scene in self.figure_scenes)], scenes)
        score_keys = {key for board in boards for key in board.score_keys}
        _require_known("column", self.columns, score_keys | PROPERTY_COLUMNS.keys())
        if self.label is not None and not re.fullmatch(r"[A-Za-z0-9:._/-]+", self.label):
            raise InputError(f"--label {self.label!r}: a label consists of ASCII letters, digits and : . _ / -")


def parse_display_names(assignments: Sequence[str], boards: Sequence[Leaderboard]) -> dict[str, str]:
    """Parse the values of `--name ID=NAME`. An id may contain `=`, so it is matched against those on `boards`.

    Raises:
        InputError: A value has no `=` or no name.
    """
    models = {row.name for board in boards for row in board.rows}
    display_names = {}
    for assignment in assignments:
        matches = (model for model in models if assignment.startswith(f"{model}="))
        model = max(matches, key=len, default=assignment.partition("=")[0])
        display_names[model] = assignment[len(model) + 1 :]
        if not display_names[model]:
            raise InputError(f"--name {assignment!r} is not of the form ID=NAME")
    return display_names


def _require_known(noun: str, names: Iterable[str], known_names: Collection[str]) -> None:
    for name in names:
        if name not in known_names:
            raise build_lookup_error(noun, name, known_names)

"""The unit of preparation: one HDR image, LDR/HDR pair, bracket or clip, and the file tree that it is found in."""

import re
from dataclasses import dataclass
from pathlib import Path

from hdrbench.catalog.dataset_card import SourceKind

type FileTree = dict[Path, str]
"""Each file with its display path: relative to the directory or archive that holds it, and starting with its name."""


@dataclass(frozen=True)
class Source:
    """The files from which one or more scenes are rendered."""

    name: str
    origin: str
    """The display path of its image or directory."""
    kind: SourceKind
    frames: tuple[Path, ...]
    truth: Path | None
    split: str = ""
    """Its official split; empty if the dataset has none."""
    family: str = ""
    """Sources of one family show the same scene, judging by their names."""
    exposure_file: Path | None = None
    """The list of exposures, in layouts that do not keep it beside the frames under a usual name."""
    truth_scale_file: Path | None = None
    """NTIRE's factor between the codes and the values of a 16-bit truth."""
    clip_truths: tuple[Path, ...] = ()
    """The truth of each frame of a clip, whose `truth` is the middle one."""

    def list_files(self) -> list[Path]:
        """Return every file that its scenes depend on."""
        text_files = []
        if self.kind == "brackets" and self.exposure_file is None:
            siblings = self.frames[0].parent.iterdir()
            text_files = sorted(path for path in siblings if path.suffix.lower() in (".txt", ".csv"))
        optional_files = (self.exposure_file, self.truth_scale_file, self.truth)
        return [*self.frames, *text_files, *self.clip_truths, *filter(None, optional_files)]


def search_layout(pattern: str, display_path: str) -> re.Match[str] | None:
    """Search a pattern of `FileLayout`. An empty pattern matches nothing."""
    return re.search(pattern, display_path, re.IGNORECASE) if pattern else None

"""Finding each frame's exposure: in an option, an exposure list, a sidecar file per frame, or EXIF."""

from hdrbench.data.exposures.lists import read_list
from hdrbench.data.exposures.sidecars import read_sidecars
from hdrbench.data.exposures.stops import MAX_STOPS

__all__ = ["MAX_STOPS", "read_list", "read_sidecars"]

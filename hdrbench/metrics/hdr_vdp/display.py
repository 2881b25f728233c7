"""The display model: from pixel values to emitted luminance, and the mask of changed pixels."""

from hdrbench.errors import InputError
from hdrbench.metrics.backend.arrays import Array, cast_like, get_namespace, map_strips, to_contiguous

ENCODINGS = ("rgb-bt.709", "sRGB-display", "luminance")

# Far past the model's own clamp at 1e10 cd/m2, and low enough that no float32 sum overflows.
_MAXIMUM_NITS = 1e20
_MAXIMUM_CODE = 1e7
_SRGB_KNEE = 0.04045
_DISPLAY_BLACK_NITS, _DISPLAY_PEAK_NITS = 1, 100
_RELATIVE_CHANGE_THRESHOLD = 0.001


def check_encoding(encoding: object, channel_count: int) -> None:
    """Raise InputError if `encoding` is unknown or takes another number of channels."""
    if encoding not in ENCODINGS:
        raise InputError(f"unknown encoding {encoding!r}; choose from {', '.join(ENCODINGS)}")
    if (encoding == "luminance") != (channel_count == 1):
        expected, actual = ("single-channel", "RGB") if encoding == "luminance" else ("RGB", "single-channel")
        raise InputError(f"the encoding {encoding!r} takes {expected} images, not {actual} ones")


def decode_channel(values: Array, encoding: str, like: Array) -> Array:
    """Convert one channel's pixel values to a new plane in cd/m2, with the dtype of `like`."""
    values = to_contiguous(values)
    if encoding != "sRGB-display":
        return cast_like(values.clip(-_MAXIMUM_NITS, _MAXIMUM_NITS), like)
    code = cast_like(values.clip(-_MAXIMUM_CODE, _MAXIMUM_CODE), like)
    power_segment = ((code.clip(_SRGB_KNEE, _MAXIMUM_CODE) + 0.055) / 1.055) ** 2.4
    linear = get_namespace(code).where(code <= _SRGB_KNEE, code / 12.92, power_segment)
    return (_DISPLAY_PEAK_NITS - _DISPLAY_BLACK_NITS) * linear + _DISPLAY_BLACK_NITS


def compute_change_mask(test: list[Array], reference: list[Array]) -> Array:
    """Return a plane that is 1 where any channel differs by over 0.1 % of a non-negative reference, and else 0."""

    def compare_strips(*planes: Array) -> list[Array]:
        is_changed: Array = False
        for new, old in zip(planes[: len(test)], planes[len(test) :], strict=True):
            is_changed = ((abs(new - old) > _RELATIVE_CHANGE_THRESHOLD * old) & (old >= 0)) | is_changed
        return [cast_like(is_changed, planes[0])]

    return map_strips(compare_strips, *test, *reference)[0]

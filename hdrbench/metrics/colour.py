"""Colour conversions with the constants of the PU21 authors' code."""

from hdrbench.metrics.backend.arrays import Array, get_namespace

RGB_TO_XYZ = (
    (0.412424, 0.357579, 0.180464),
    (0.212656, 0.715158, 0.072186),
    (0.019332, 0.119193, 0.950444),
)


def add_channel_axis(image: Array) -> Array:
    """Return an H x W or H x W x 3 image as H x W x C."""
    return image[..., None] if image.ndim == 2 else image


def split_channels(image: Array) -> list[Array]:
    """Return a view of each channel of an image of shape ... x H x W x C."""
    return list(get_namespace(image).moveaxis(image, -1, 0))


def compute_luminance(image: Array) -> Array:
    """Convert ... x H x W x C, which is RGB or already luminance, to ... x H x W x 1."""
    if image.shape[-1] == 1:
        return image
    weighted = (channel * weight for channel, weight in zip(split_channels(image), RGB_TO_XYZ[1], strict=True))
    luminance: Array = sum(weighted)
    return luminance[..., None]

"""Encoding of gain-map JPEG files, with the metadata of both Ultra HDR 1.0 and ISO 21496-1.

OpenImageIO's writer tone-maps its own primary image for a 10,000 cd/m2 peak, which makes a photo dull on every real
display. Here the primary image is the user's photo, and the declared headroom is that of the content.
"""

import io
import struct

import numpy as np
import PIL.Image
from numpy.typing import NDArray
from PIL import ImageCms
from PIL.JpegImagePlugin import JpegImageFile
from PIL.TiffImagePlugin import ImageFileDirectory_v2

from hdrbench.images import transfer
from hdrbench.images.jpeg_segments import APP1, APP2, JFIF_HEADER_BYTES, SEGMENT_HEADER, build_segment, insert_segments
from hdrbench.images.marker import mark_jpeg
from hdrbench.images.types import FormatError, Image

_QUALITY = 95
_MAX_SIDE = 65_500  # libjpeg's limit
_OFFSET = 1 / 64  # Added to both renditions before they are divided, so that black has a finite gain.
_MIN_HEADROOM_STOPS = 0.01  # Decoders divide by the headroom.
_ISO_NAMESPACE = b"urn:iso:std:iso:ts:21496:-1\0"
_ISO_VERSIONS = struct.pack(">HH", 0, 0)
_ISO_USE_BASE_COLOUR_SPACE = 0x40
_ISO_DENOMINATOR = 10**6
_XMP_NAMESPACE = b"http://ns.adobe.com/xap/1.0/\0"
_XMP_PACKET = (
    '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    '<rdf:Description xmlns:hdrgm="http://ns.adobe.com/hdr-gain-map/1.0/" hdrgm:Version="1.0" {attributes}>'
    "{children}</rdf:Description></rdf:RDF></x:xmpmeta>"
)
_XMP_CONTAINER_NAMESPACES = (
    'xmlns:Container="http://ns.google.com/photos/1.0/container/" '
    'xmlns:Item="http://ns.google.com/photos/1.0/container/item/"'
)
_XMP_CONTAINER_ITEM = '<rdf:li rdf:parseType="Resource"><Container:Item Item:Mime="image/jpeg" {}/></rdf:li>'
_MPF_IDENTIFIER = b"MPF\0"
_MPF_PRIMARY_IMAGE = 0x030000


def encode_gain_map_jpeg(nits: Image, frame: Image) -> bytes:
    """Encode `frame` (H, W, 3; display-encoded) with the gain map that turns it into `nits` (H, W, 3; cd/m2)."""
    if max(frame.shape) > _MAX_SIDE:
        raise FormatError(f"JPEG is limited to {_MAX_SIDE:,} pixels per side")
    srgb_profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    primary = _encode_jpeg(_quantize(frame), srgb_profile)
    log_gains = _compute_log_gains(nits, primary)
    minimum, maximum = min(float(log_gains.min()), 0), max(float(log_gains.max()), _MIN_HEADROOM_STOPS)
    gain_map = insert_segments(
        _encode_jpeg(_quantize((log_gains - minimum) / (maximum - minimum))),
        _build_xmp_segment(_format_gain_attributes(minimum, maximum)),
        build_segment(APP2, _ISO_NAMESPACE + _ISO_VERSIONS + _pack_iso_metadata(minimum, maximum)),
    )
    primary = insert_segments(
        primary,
        _build_xmp_segment(_XMP_CONTAINER_NAMESPACES, _format_container_directory(len(gain_map))),
        build_segment(APP2, _ISO_NAMESPACE + _ISO_VERSIONS),
    )
    return _join_images(mark_jpeg(primary), gain_map)


def _quantize(signal: Image) -> NDArray[np.uint8]:
    return np.asarray(np.rint(signal * 255), np.uint8)


def _encode_jpeg(codes: NDArray[np.uint8], profile: bytes | None = None) -> bytes:
    buffer = io.BytesIO()
    PIL.Image.fromarray(codes).save(buffer, "JPEG", quality=_QUALITY, subsampling="4:4:4", icc_profile=profile)
    return buffer.getvalue()


def _compute_log_gains(nits: Image, primary: bytes) -> Image:
    """Return stops from the primary image as decoded, so that the gain map also corrects its compression error."""
    linear_by_code = transfer.decode_srgb(np.linspace(0, 1, 256, dtype=np.float32))
    base = linear_by_code[np.asarray(JpegImageFile(io.BytesIO(primary)))]
    target = np.clip(nits, 0, transfer.PQ_PEAK_NITS) / transfer.DIFFUSE_WHITE_NITS
    return np.asarray(np.log2((target + _OFFSET) / (base + _OFFSET)))


def _build_xmp_segment(attributes: str, children: str = "") -> bytes:
    return build_segment(APP1, _XMP_NAMESPACE + _XMP_PACKET.format(attributes=attributes, children=children).encode())


def _format_gain_attributes(minimum: float, maximum: float) -> str:
    values = {
        "GainMapMin": minimum,
        "GainMapMax": maximum,
        "Gamma": 1,
        "OffsetSDR": _OFFSET,
        "OffsetHDR": _OFFSET,
        "HDRCapacityMin": 0,
        "HDRCapacityMax": maximum,
    }
    numbers = " ".join(f'hdrgm:{name}="{value:.6f}"' for name, value in values.items())
    return f'{numbers} hdrgm:BaseRenditionIsHDR="False"'


def _format_container_directory(gain_map_bytes: int) -> str:
    items = ('Item:Semantic="Primary"', f'Item:Semantic="GainMap" Item:Length="{gain_map_bytes}"')
    sequence = "".join(map(_XMP_CONTAINER_ITEM.format, items))
    return f"<Container:Directory><rdf:Seq>{sequence}</rdf:Seq></Container:Directory>"


def _pack_iso_metadata(minimum: float, maximum: float) -> bytes:
    base_headroom, alternate_headroom, gamma = 0, maximum, 1
    values = (base_headroom, alternate_headroom, minimum, maximum, gamma, _OFFSET, _OFFSET)
    fractions = (struct.pack(">iI", round(value * _ISO_DENOMINATOR), _ISO_DENOMINATOR) for value in values)
    return bytes([_ISO_USE_BASE_COLOUR_SPACE]) + b"".join(fractions)


def _join_images(primary: bytes, gain_map: bytes) -> bytes:
    """Concatenate both images, with an index in the Multi-Picture Format (CIPA DC-007)."""
    primary_bytes = len(primary) + len(_build_index_segment(0, 0, 0))
    offset_origin = JFIF_HEADER_BYTES + SEGMENT_HEADER.size + len(_MPF_IDENTIFIER)
    index = _build_index_segment(primary_bytes, len(gain_map), primary_bytes - offset_origin)
    return insert_segments(primary, index) + gain_map


def _build_index_segment(primary_bytes: int, gain_map_bytes: int, gain_map_offset: int) -> bytes:
    entry, tiff_header = struct.Struct(">IIIHH"), b"MM\0*\0\0\0\x08"
    directory = ImageFileDirectory_v2(tiff_header)
    directory[0xB000] = b"0100"  # MPFVersion
    directory[0xB001] = 2  # NumberOfImages
    directory[0xB002] = (  # MPEntry: type, size, offset and two dependent images
        entry.pack(_MPF_PRIMARY_IMAGE, primary_bytes, 0, 0, 0) + entry.pack(0, gain_map_bytes, gain_map_offset, 0, 0)
    )
    return build_segment(APP2, _MPF_IDENTIFIER + tiff_header + directory.tobytes(len(tiff_header)))

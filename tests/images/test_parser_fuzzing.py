"""Mutated files either parse or raise InputError. FUZZ_ROUNDS=200000 makes this a long run."""

import os
import random
import re
from contextlib import suppress
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from helpers import make_radiance
from image_helpers import FIXTURES

from hdrbench import InputError, read_image
from hdrbench.data.exposures.lists import read_list
from hdrbench.data.exposures.sidecars import read_sidecars
from hdrbench.data.exposures.stops import MAX_STOPS
from hdrbench.images.formats import pfm, radiance
from hdrbench.images.icc import parse_icc_profile
from hdrbench.images.types import FormatError

pytestmark = pytest.mark.filterwarnings("error")
ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 1000))
TOKENS = [
    *b"-1 0 nan inf 1e999 1e-320 99999999999 1/0 , ; = . # s +X -Y".split(),
    b"\n",
    b"\1\1\1",
    b"\xff",
    b"\0",
    b"",
]
RADIANCE_FILE = radiance.encode_image(make_radiance(0, 3, 9))
IMAGE_FILES = [
    RADIANCE_FILE,
    b"#?RGBE\nEXPOSURE=2\nCOLORCORR=1 2 3\nPRIMARIES=.7 .3 .2 .8 .1 .05 .31 .33\n" + RADIANCE_FILE,
    b"#?RADIANCE\nFORMAT=32-bit_rle_xyze\n\n+X 2 -Y 3\n" + b"\x80\x90\xa0\x81\1\1\1\2" * 2,
    pfm.encode_image(make_radiance(0, 2, 2)),
]
EXPOSURE_LISTS = [
    b"-2\r\n0\r\n+1,7",
    b"1/400 s; 1/100; 0.04s",
    b"file,ev\na.png,0\nb.png,2\nc.png,4",
    b"a.ppm 4 8\nb.ppm 2 8\nc.ppm 1 8",
]
SIDECAR = b"ExposureTime: 1/4000\r\nISO: 320\r\nFNumber: 7.1\r\n"


def generate_mutants(samples):
    """Yield samples in which up to three numbers or short spans are replaced by a token or a random byte."""
    rng = random.Random(0)
    for _ in range(ROUNDS):
        content = rng.choice(samples)
        for _ in range(rng.randint(1, 3)):
            offset = rng.randrange(len(content) + 1)
            number_spans = [match.span() for match in re.finditer(rb"[\d.]+", content)] if rng.random() < 0.5 else []
            start, end = rng.choice([(offset, offset + rng.randint(0, 3)), *number_spans])
            content = content[:start] + rng.choice([rng.choice(TOKENS), rng.randbytes(1)]) + content[end:]
        yield content


def test_radiance_and_pfm():
    parsed_count, path = 0, Path("mutant")
    for content in generate_mutants(IMAGE_FILES):
        path.write_bytes(content)
        with suppress(InputError):
            image = read_image(path)
            assert (image.ndim, image.shape[2], image.dtype) == (3, 3, np.float32)
            parsed_count += 1
    assert 0 < parsed_count < ROUNDS


def test_icc_profiles():
    with PIL.Image.open(FIXTURES / "display-p3.jpg") as image:
        profile = np.frombuffer(image.info["icc_profile"], np.uint8)
    parsed_count, rng = 0, np.random.default_rng(0)
    for _ in range(ROUNDS):
        mutant = profile.copy()
        mutant[rng.integers(128, len(mutant), 3)] = rng.choice([0, 1, 127, 128, 255], 3)
        with suppress(FormatError):
            frame = parse_icc_profile(mutant.tobytes()).convert_to_frame(np.float32([[[0, 0.5, 1]]]))
            assert 0 <= frame.min() <= frame.max() <= 1
            parsed_count += 1
    assert 0 < parsed_count < ROUNDS


@pytest.mark.parametrize("name", ["exposure.txt", "image_list.txt", "a.txt"])
def test_exposure_files(name):
    parsed_count, path, is_sidecar = 0, Path(name), name == "a.txt"
    frame_paths = [Path(f"{stem}.png") for stem in "abc"]
    for content in generate_mutants([SIDECAR] if is_sidecar else EXPOSURE_LISTS):
        path.write_bytes(content)
        with suppress(InputError):
            stops = read_sidecars([path] * 3) if is_sidecar else read_list(path, frame_paths)
            assert len(stops) == 3
            assert np.ptp(stops) <= MAX_STOPS
            parsed_count += 1
    assert 0 < parsed_count < ROUNDS

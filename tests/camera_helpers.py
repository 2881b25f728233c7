"""Simulated cameras for the tests of calibration, alignment and `infer`."""

from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image

import hdrbench

TIMES = np.array([1.0, 4.0, 16.0])
RESPONSES = {
    "gamma": lambda linear: linear ** (1 / 2.2),
    "srgb": lambda linear: np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055),
    "linear": lambda linear: linear,
    "gamma 1.8": lambda linear: linear ** (1 / 1.8),
    "s-curve": lambda linear: np.polyval([-1.2, 1.8, 0.4, 0], linear ** (1 / 2.2)),
    "filmic": lambda linear: (1.6 * linear / (linear + 0.6)) ** 0.6,
}


def make_textured_radiance(seed=0, height=144, width=192, contrast=1.0):
    """Return radiance with detail at every scale, as optical flow needs, and a maximum of 1."""
    rng = np.random.default_rng(seed)
    stops = sum(
        amplitude * cv2.resize(rng.normal(size=(cells, cells)), (width, height), interpolation=cv2.INTER_CUBIC)
        for cells, amplitude in [(5, 1.2), (14, 0.5), (48, 0.25)]
    )
    colour = cv2.resize(rng.normal(0, 0.25, (6, 6, 3)), (width, height))
    radiance = 2 ** (contrast * stops[..., None] + colour)
    return (radiance / radiance.max()).astype(np.float32)


def capture_bracket(radiance, response="gamma", times=TIMES, shake=0, bits=8):
    """Return frames and their truth. The outer frames move by `shake` pixels, if any, and turn by 0.7 degrees."""
    height, width = radiance.shape[:2]
    margin = shake + 4 if shake else 0
    crop = np.s_[margin : height - margin, margin : width - margin]
    frames, max_code = [], 2**bits - 1
    for index, time in enumerate(times):
        direction = np.sign(index - len(times) // 2) if shake else 0
        motion = cv2.getRotationMatrix2D((width / 2, height / 2), 0.7 * direction, 1)
        motion[:, 2] += direction * shake * np.array([0.8, 0.6])
        view = cv2.warpAffine(radiance, motion, (width, height), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)
        frames.append(np.rint(RESPONSES[response](np.clip(view[crop] * time, 0, 1)) * max_code) / max_code)
    return np.array(frames, np.float32), radiance[crop]


def write_frames(directory, frames, exposures="0\n2\n4\n"):
    for index, frame in enumerate(frames, 1):
        hdrbench.write_image(Path(directory, f"{index}.png"), frame)
    Path(directory, "exposure.txt").write_text(exposures)
    return Path(directory)


def write_jpeg(path, frame, orientation=1, **exif_tags):
    """Write a JPEG with Pillow. `exif_tags` are named as in the EXIF standard."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    exif.get_ifd(ExifTags.IFD.Exif).update({ExifTags.Base[name]: value for name, value in exif_tags.items()})
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.rint(frame * 255).astype(np.uint8)).save(path, exif=exif, quality=100, subsampling=0)


def compute_psnr_mu(prediction, truth):
    """Return the PSNR after the mu-law, with no gain fitted, so that a wrong scale counts as error."""
    encoded_prediction, encoded_truth = (np.log1p(5000 * image) / np.log(5001) for image in (prediction, truth))
    return -10 * np.log10(np.mean((encoded_prediction - encoded_truth) ** 2))


def measure_stops(image):
    """Return the dynamic range between the 0.1th and the 99.9th percentile of luminance."""
    low, high = np.percentile(image @ [0.2126, 0.7152, 0.0722], [0.1, 99.9])
    return np.log2(high / low)

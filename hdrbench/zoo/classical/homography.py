"""Global alignment of a bracket by one homography per frame, as DeepHDR's paper describes.

The authors' alignment code is lost, so the detector and thresholds are hdrbench's own choice.
"""

import cv2
import numpy as np
from numpy.typing import NDArray

from hdrbench.data.scene import Frames, Times, get_reference_index
from hdrbench.images.types import Image
from hdrbench.zoo.classical.exposure import change_exposure

_MAX_KEYPOINT_COUNT = 5000
_MAX_DISTANCE_RATIO = 0.75
_RANSAC_THRESHOLD_PIXELS = 3.0
_MIN_INLIER_COUNT = 15


def align_by_homography(frames: Frames, times: Times) -> Frames:
    """Warp every frame onto the reference frame.

    Args:
        frames: (F, H, W, 3) gamma-encoded frames, from the shortest to the longest exposure.
        times: (F,) relative exposure times.

    Returns:
        The aligned frames. Pixels that a warped frame does not cover come from the re-exposed reference frame. A frame
        for which no homography is found is unchanged.
    """
    reference_index = get_reference_index(len(frames))
    reference, aligned = frames[reference_index], frames.copy()
    for index, frame in enumerate(frames):
        time_ratio = times[index] / times[reference_index]
        if index == reference_index or (homography := estimate_homography(frame, reference, time_ratio)) is None:
            continue
        size = frame.shape[1], frame.shape[0]
        warped = cv2.warpPerspective(frame, homography, size, borderMode=cv2.BORDER_REPLICATE)
        coverage = cv2.warpPerspective(np.ones(frame.shape[:2], np.uint8), homography, size, flags=cv2.INTER_NEAREST)
        aligned[index] = np.where(coverage[..., None], warped, change_exposure(reference, time_ratio))
    return aligned


def estimate_homography(frame: Image, reference: Image, time_ratio: float) -> NDArray[np.float64] | None:
    """Fit a homography to SIFT matches by RANSAC, with both images brought to the longer exposure.

    Args:
        frame: (H, W, 3) gamma-encoded image.
        reference: The image to align with.
        time_ratio: The exposure time of `frame` divided by that of `reference`.

    Returns:
        The (3, 3) matrix that maps pixels of `frame` to `reference`, or None if it would have too few inliers.
    """
    frame_points, frame_descriptors = _detect_features(change_exposure(frame, max(1 / time_ratio, 1)))
    reference_points, reference_descriptors = _detect_features(change_exposure(reference, max(time_ratio, 1)))
    if min(len(frame_points), len(reference_points)) < _MIN_INLIER_COUNT:
        return None
    candidates = cv2.BFMatcher().knnMatch(frame_descriptors, reference_descriptors, k=2)
    matches = [best for best, second in candidates if best.distance < _MAX_DISTANCE_RATIO * second.distance]
    if len(matches) < _MIN_INLIER_COUNT:
        return None
    homography, is_inlier = cv2.findHomography(
        frame_points[[match.queryIdx for match in matches]],
        reference_points[[match.trainIdx for match in matches]],
        cv2.RANSAC,
        _RANSAC_THRESHOLD_PIXELS,
    )
    if homography is None or is_inlier.sum() < _MIN_INLIER_COUNT:
        return None
    return np.asarray(homography, np.float64)


def _detect_features(image: Image) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Return the (N, 2) positions and (N, 128) descriptors of SIFT keypoints."""
    grey = cv2.cvtColor(np.rint(image * 255).astype(np.uint8), cv2.COLOR_RGB2GRAY)
    keypoints, descriptors = cv2.SIFT.create(_MAX_KEYPOINT_COUNT).detectAndCompute(grey, None)
    return np.array([keypoint.pt for keypoint in keypoints], np.float32), np.asarray(descriptors, np.float32)

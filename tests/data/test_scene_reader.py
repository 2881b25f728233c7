from pathlib import Path

import numpy as np
import pytest
from camera_helpers import TIMES, capture_bracket, make_textured_radiance, write_frames, write_jpeg
from PIL import Image

from hdrbench import InputError, read_scene, write_image
from hdrbench.data import scene_reader
from hdrbench.data.exposures.sources import split_brackets
from hdrbench.data.scene_files import select_frame_files

FRAMES, TRUTH = capture_bracket(make_textured_radiance(0, 48, 64))


@pytest.mark.parametrize(
    ("orientations", "stored_turns", "expected_turns"),
    [((1, 1, 3), 0, 0), ((1, 1, 6), 0, 0), ((1, 6, 1), 0, -1), ((1, 1, 3), 2, 0), ((1, 1, 6), 1, 0)],
)
def test_frames_take_the_orientation_in_which_they_match_the_reference(orientations, stored_turns, expected_turns):
    stored_frames = [*FRAMES[:2], np.rot90(FRAMES[2], stored_turns)]
    for index, (frame, orientation) in enumerate(zip(stored_frames, orientations, strict=True)):
        write_jpeg(f"scene/{index}.jpg", frame, orientation, ExposureTime=TIMES[index] / 400)
    np.testing.assert_allclose(read_scene("scene").frames, np.rot90(FRAMES, expected_turns, (1, 2)), atol=0.02)


@pytest.mark.parametrize(
    ("times", "minutes", "expected_sizes"),
    [
        ([1, 4, 16, 1, 4, 16], [0, 0, 0, 0, 0, 0], [3, 3]),
        ([4, 1, 16, 5, 2, 20], [0, 0, 0, 9, 9, 9], [3, 3]),
        ([1, 4, 16, 3], [0, 0, 0, 9], [3, 1]),
        ([1, 1, 4, 4, 16, 16], [0, 0, 0, 0, 0, 0], [6]),
        ([4, 1, 16, 4], [0, 0, 0, 0], [4]),
        ([1, 4, 16], [0, 5, 10], [3]),
    ],
)
def test_brackets_are_told_apart_by_exif(times, minutes, expected_sizes):
    paths = [Path(f"card/{index}.jpg") for index in range(len(times))]
    for path, time, minute in zip(paths, times, minutes, strict=True):
        write_jpeg(path, FRAMES[0], ExposureTime=time / 400, DateTimeOriginal=f"2020:01:01 10:{minute:02}:00")
    assert [len(bracket) for bracket in split_brackets(paths)] == expected_sizes
    if len(expected_sizes) > 1:
        with pytest.raises(InputError, match=r"2 brackets, and the second starts at 3\.jpg.*a directory per bracket"):
            read_scene("card")


def test_frames_from_three_directories_use_their_own_lists():
    for seed, name in enumerate("abc"):
        write_frames(name, FRAMES * (1 - seed / 100), "-2\n0\n2\n")
    scene = scene_reader.read_bracket("joined", [Path("c/3.png"), Path("a/1.png"), Path("b/2.png")])
    assert scene.times.tolist() == [1, 4, 16]
    np.testing.assert_allclose(scene.frames, FRAMES * np.reshape([1, 0.99, 0.98], (3, 1, 1, 1)), atol=1e-4)


def test_raw_file_beside_its_jpeg_is_no_second_frame():
    paths = [Path(name) for name in ("1.CR2", "1.JPG", "2.dng")]
    assert select_frame_files(paths) == paths[1:]


def test_generated_files_are_neither_truths_nor_frames():
    write_frames("scene", FRAMES)
    for name in ("scene.exr", "HDRImg.hdr", "photo.jpg"):
        write_image(f"scene/{name}", TRUTH, mark_generated=True)
    scene = read_scene("scene")
    assert (len(scene.frames), scene.truth) == (3, None)


def test_unmarked_truth_with_a_preview_is_named(capsys):
    write_frames("scene", FRAMES)
    write_image("scene/old.exr", TRUTH)
    write_image("scene/old.preview.jpg", FRAMES[1])
    assert np.array_equal(read_scene("scene").truth, TRUTH)
    assert "old.exr is taken as the truth" in capsys.readouterr().err


def test_pixel_limit_is_checked_before_decoding(monkeypatch):
    Path("large").mkdir()
    Image.new("1", (12000, 12000)).save("large/0.png", compress_level=1)
    for index in (1, 2, 3):
        Path(f"large/{index}.png").hardlink_to("large/0.png")
    monkeypatch.setattr(scene_reader, "read_frame", lambda *_, **__: pytest.fail("a frame was decoded"))
    with pytest.raises(InputError, match="576 megapixels in all are past the limit of 450"):
        read_scene("large", stops=[0, 1, 2, 3])


def test_frame_count_limit(tmp_path):
    for index in range(33):
        Path(f"{index}.png").touch()
    with pytest.raises(InputError, match="limit of 32"):
        read_scene(tmp_path)


def test_frames_of_different_sizes():
    write_frames("scene", [FRAMES[0, :40], *FRAMES[1:]])
    with pytest.raises(InputError, match=r"1\.png is 64x40, but .*2\.png is 64x48"):
        read_scene("scene")

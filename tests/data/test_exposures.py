import shutil

import numpy as np
import pytest
from camera_helpers import RESPONSES, capture_bracket, write_frames, write_jpeg
from helpers import expose_frame, make_radiance, write_bracket

from hdrbench import InputError, load_model, read_scene, write_image
from hdrbench.data.scene import select_three_frames


@pytest.fixture
def directory(tmp_path):
    return write_bracket(tmp_path / "scene")


def test_stops_become_times(tmp_path):
    for name in "abc":
        write_image(tmp_path / f"{name}.png", np.full((4, 4, 3), 0.5))
    (tmp_path / "exposure.txt").write_text("0\n2\n4\n")
    scene = read_scene(tmp_path)
    assert scene.times.tolist() == [1, 4, 16]
    assert scene.frames[:, 0, 0, 0] ** 2.2 / scene.times == pytest.approx([0.217638, 0.054409, 0.013602], rel=1e-4)
    assert load_model("input").predict(scene.frames, scene.times) == pytest.approx(0.054409, rel=1e-4)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff-2\r\n\r\n0\r\n+2\r\n\r\n",
        "0,2,4",
        "-2, 0, +2",
        "0;2;4;",
        "0,0\n2,0\n4,0\n",
        "-1,5;0,5;2,5",
        "-1,5\n0,5\n2,5",
        "0\t2\t4",
        "Exposures of scene 12\nEV\n0\n2\n4",
        "# stops\n\N{MINUS SIGN}2 EV\n0 EV\n+2 EV",
        "1/400\n1/100\n1/25",
        "0.0025 s\n0.01 s\n0.04 s",
        '"0","2","4"',
        "File,Stops\n3.TIF,4\n1.tif,0\n2.tif,2\n",
        "Stops,File\n4,3.tif\n0,1.tif\n2,2.tif",
        "Scene (2)\n1.tif;-2;checked\n2.tif;0;\n3.tif;2;too bright",
        "[0.000000e+00 2.000000e+00 4.000000e+00]",
    ],
)
def test_files_as_people_write_them(directory, text):
    (directory / "exposure.txt").write_bytes(text.encode())
    assert read_scene(directory).times == pytest.approx([1, 4, 16])


@pytest.mark.parametrize("name", ["exposures.txt", "EV.TXT", "Exposure.csv", "input_exp.txt", "exposure.txt.txt"])
def test_usual_names_and_stray_files(directory, name):
    (directory / "exposure.txt").rename(directory / name)
    for stray in ("Thumbs.db", "._1.tif", "README.txt"):
        (directory / stray).write_text("stray")
    assert read_scene(directory).times.tolist() == [1, 4, 16]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("(2)\n0\n2", "could be negative"),
        ("0\n2\n", "2 exposures for 3 frames"),
        ("", "0 exposures for 3 frames"),
        ("4\n2\n0\n", "darker"),
        ("0\ntwo\n4", "cannot read 'two'"),
        ("0\n0.01\n0.04", "stops apart"),
        ("0\n4\n16", "stops apart"),
        ("0\n2\n400", "at most 40 stops"),
    ],
)
def test_bad_lists_name_the_file_and_cause(directory, text, cause):
    (directory / "exposure.txt").write_text(text)
    with pytest.raises(InputError, match=f"exposure.txt: .*{cause}"):
        read_scene(directory)


def test_frames_pair_with_exposures_before_sorting(tmp_path):
    scene = read_scene(write_bracket(tmp_path, stops=(0, -2, 2), names=["img2.png", "img9.png", "IMG10.png"]))
    assert scene.times.tolist() == [1, 4, 16]
    assert scene.frames[0] == pytest.approx(expose_frame(make_radiance(0)), abs=1e-4)


@pytest.mark.parametrize("numbers", [(0.25, 1, 4), (0.5, 2, 8), (0.125, 0.5, 2), (0.0025, 0.01, 0.04), (1, 4, 16)])
def test_seconds_without_a_unit(directory, capsys, numbers):
    (directory / "exposure.txt").write_text("\n".join(map(str, numbers)))
    assert read_scene(directory).times == pytest.approx([1, 4, 16])
    assert "exposure.txt: read as exposure times" in capsys.readouterr().err
    assert read_scene(directory, stops=numbers).times == pytest.approx([1, 4, 16])


@pytest.mark.parametrize("response", RESPONSES)
@pytest.mark.parametrize("stops", [(1, 3, 5), (1, 2, 3), (1, 2, 4), (0.5, 2, 3.5), (2, 4), (8, 10, 12)])
def test_positive_stops_stay_stops(response, stops):
    times = np.exp2(np.subtract(stops, stops[0]))
    write_frames("scene", capture_bracket(make_radiance(0) * 2, response, times)[0])
    assert read_scene("scene", stops).times == pytest.approx(times)


@pytest.mark.parametrize(
    "tags",
    [
        {"ExposureTime": (1 / 100, 1 / 400, 1 / 25), "FNumber": (0, 0, 0)},
        {"ExposureTime": (1 / 100,) * 3, "ISOSpeedRatings": (400, 100, 400), "FNumber": (4, 4, 2)},
        {"ShutterSpeedValue": (6.0, 8.0, 4.0)},
        {"ExposureBiasValue": (0.0, -2.0, 2.0)},
        {"ExposureTime": (1 / 100, 1 / 400, 1 / 25), "ExposureBiasValue": (0.0, -1.0, 1.0)},
    ],
)
def test_exif(tmp_path, tags):
    for index, time in enumerate((4, 1, 16)):
        frame_tags = {name: values[index] for name, values in tags.items()}
        write_jpeg(f"{index}.jpg", expose_frame(make_radiance(0), time), **frame_tags)
    assert read_scene(tmp_path).times == pytest.approx([1, 4, 16])


def test_exif_replaces_a_list_that_contradicts_the_frames(tmp_path, capsys):
    for index, time in enumerate((4, 1, 16)):
        write_jpeg(f"{index}.jpg", expose_frame(make_radiance(0), time), ExposureTime=time / 400)
    (tmp_path / "exposure.txt").write_text("-2 0 2")
    assert read_scene(tmp_path).frames[0] == pytest.approx(expose_frame(make_radiance(0)), abs=0.02)
    assert "exposure.txt is not used" in capsys.readouterr().err


def test_no_times_says_how_to_give_them(directory):
    (directory / "exposure.txt").unlink()
    with pytest.raises(InputError, match=r"--stops.*exposure\.txt"):
        read_scene(directory)


def test_sen_and_tursun_files(shared, tmp_path):
    lists = shared / "data/brackets/exposure_files_only"
    sen = write_bracket(tmp_path / "sen", stops=(-4, -3.3, -1.7, 0, 1.7, 3.3, 5), listing=None)
    shutil.copy(lists / "sen/Scenes/BabyAtWindow/exposures.txt", sen)
    times = read_scene(sen).times
    assert np.log2(times) == pytest.approx([0, 0.7, 2.3, 4, 5.7, 7.3, 9])
    assert select_three_frames(times) == [2, 3, 4]
    for name in ("Shop2", "FastCars"):
        tursun = write_bracket(tmp_path / name, stops=range(9), listing=None)
        for path in (lists / "tursun" / name).iterdir():
            shutil.copy(path, tursun)
        times = read_scene(tursun).times
        assert np.log2(times) == pytest.approx(range(9), abs=0.15)
        assert select_three_frames(times) == [2, 4, 6]


def test_real_brackets(shared):
    brackets = shared / "data/brackets"
    assert read_scene(brackets / "memorial").times.tolist() == [2**stop for stop in range(16)]
    assert read_scene(brackets / "pingpong").times.tolist() == [1, 4, 16]
    assert read_scene(brackets / "kalantari/Test/PAPER/PeopleStanding").times.tolist() == [1, 4, 16]
    assert len(read_scene(brackets / "kalantari_8bit/002", stops=[0, 2, 4]).frames) == 3

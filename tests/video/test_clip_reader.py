import os
import socket
import threading
from fractions import Fraction
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import av
import numpy as np
import pytest
from video_helpers import make_flat_frame, make_frame, write_clip

from hdrbench import InputError
from hdrbench.video import reader
from hdrbench.video.reader import open_clip

ORANGE = (0.85, 0.45, 0.15)


def read_images(source):
    with open_clip(source) as clip:
        return [frame.image for frame in clip.read_frames()]


@pytest.mark.parametrize("bits", [8, 10])
@pytest.mark.parametrize("is_full_range", [False, True])
@pytest.mark.parametrize("matrix", [1, 6, 9])
def test_the_declared_matrix_and_range_are_honoured(matrix, is_full_range, bits):
    image = make_frame()
    image[:16], image[16:24], image[24:32] = ORANGE, 1, 0
    (decoded,) = read_images(write_clip("a.mkv", [image], matrix=matrix, is_full_range=is_full_range, bits=bits))
    assert np.abs(decoded - image).max() < 2.2 / 2**bits
    assert (decoded[16:24].min(), decoded[24:32].max()) == pytest.approx((1, 0), abs=1e-3)


@pytest.mark.parametrize(("matrix", "height", "width"), [(6, 64, 96), (1, 720, 1280)])
def test_an_undeclared_matrix_follows_from_the_size(matrix, height, width):
    clip = write_clip("a.mp4", [make_flat_frame(ORANGE, height, width)], matrix=matrix, tags={"colorspace": 2})
    assert read_images(clip)[0][0, 0] == pytest.approx(ORANGE, abs=2 / 255)


def test_wide_primaries_are_converted():
    display_p3_codes_of_srgb_red = np.array([234, 51, 35]) / 255
    clip = write_clip("a.mp4", [make_flat_frame(display_p3_codes_of_srgb_red)], tags={"color_primaries": 12})
    assert read_images(clip)[0][0, 0] == pytest.approx([1, 0, 0], abs=0.04)


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("quarter_turns", range(4))
def test_frames_are_upright(quarter_turns, is_mirrored):
    clip = write_clip("a.mp4", [make_frame()], rotation=(90 * quarter_turns, is_mirrored))
    expected = np.rot90(make_frame(), quarter_turns)[:, :: -1 if is_mirrored else 1]
    with open_clip(clip) as opened:
        assert (opened.format.height, opened.format.width) == expected.shape[:2]
        assert np.abs(next(opened.read_frames()).image - expected).max() < 0.01


def test_a_raw_bitstream_gets_timestamps():
    with open_clip(write_clip("a.h264", [make_frame()] * 3)) as clip:
        times = [frame.timestamp * clip.format.time_base for frame in clip.read_frames()]
        assert times == [Fraction(index) / clip.format.frame_rate for index in range(3)]


@pytest.mark.parametrize("name", ["cam1:0800.mp4", os.fsdecode(b"caf\xe9.mp4")])
def test_unusual_file_names(name):
    write_clip("a.mp4", [make_frame()])
    assert len(read_images(Path("a.mp4").rename(name))) == 1


@pytest.mark.parametrize(("transfer_code", "name"), [(16, "PQ"), (18, "HLG")])
def test_hdr_video_is_refused(transfer_code, name):
    with pytest.raises(InputError, match=rf"a.mp4: already HDR video \({name}\)"):
        read_images(write_clip("a.mp4", [make_frame()], tags={"color_trc": transfer_code}))


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
@pytest.mark.parametrize("extra_bytes", [0, 100], ids=["between packets", "inside a packet"])
def test_a_truncated_clip_gets_its_time(name, extra_bytes):
    options = {"movflags": "faststart"} if name == "a.mp4" else None
    path = Path(write_clip(name, [make_frame(seed) for seed in range(25)], container_options=options))
    with av.open(name) as container:
        cut = [packet.pos for packet in container.demux()][13] + extra_bytes
    path.write_bytes(path.read_bytes()[:cut])
    with pytest.raises(InputError, match=rf"{name}: damaged or truncated at 0\.(4|5)\d s"):
        read_images(path)


def test_overwritten_bytes_get_their_time():
    path = Path(write_clip("a.mp4", [make_frame(seed) for seed in range(25)]))
    with av.open("a.mp4") as container:
        start = [packet.pos for packet in container.demux()][13] + 200
    content = bytearray(path.read_bytes())
    content[start : start + 2000] = bytes(2000)
    path.write_bytes(content)
    with pytest.raises(InputError, match=r"a.mp4: damaged or truncated at 0\.(4|5)\d s"):
        read_images(path)


@pytest.mark.parametrize(
    ("content", "cause"), [(None, "No such file"), (b"", "not a video"), (b"<html>", "not a video")]
)
def test_other_files_are_refused(content, cause):
    if content is not None:
        Path("a.mp4").write_bytes(content)
    with pytest.raises(InputError, match=f"a.mp4: .*{cause}"):
        read_images("a.mp4")


def test_a_stream_that_is_joined_between_keyframes(tmp_path):
    images = [make_frame(seed) for seed in range(10)]
    path = Path(write_clip("live.ts", images))
    with av.open("live.ts") as container:
        start = [packet.pos for packet in container.demux()][2]
    path.write_bytes(path.read_bytes()[start:])
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            decoded = read_images(f"http://127.0.0.1:{server.server_port}/live.ts")
            with pytest.raises(InputError) as raised:
                read_images(f"http://user:secret@127.0.0.1:{server.server_port}/missing.ts?token=secret")
        finally:
            server.shutdown()
    assert np.abs(np.subtract(decoded, images[5:])).max() < 0.01
    assert "missing.ts: cannot be opened" in str(raised.value)
    assert "secret" not in str(raised.value)


def test_a_silent_stream_times_out(monkeypatch):
    monkeypatch.setattr(reader, "NETWORK_TIMEOUT_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as server, pytest.raises(InputError, match=r"no data within 0\.2 s"):
        read_images(f"tcp://127.0.0.1:{server.getsockname()[1]}")

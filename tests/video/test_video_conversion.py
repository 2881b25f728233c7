import json
import shutil
import subprocess
import tracemalloc
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from helpers import read_csv
from video_helpers import FAST, convert_to_signal, decode_signals, make_flat_frame, make_frame, write_clip

import hdrbench
from hdrbench.images import transfer
from hdrbench.video.conversion import convert_video
from hdrbench.video.predictor import start_clip
from hdrbench.video.settings import EncoderSettings
from hdrbench.video.ycbcr import convert_to_ycbcr

BT709_TO_BT2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])  # BT.2087
STATEFUL_MODEL = """
class Counter:
    count = None

    def start_clip(self):
        self.count = 0

    def predict(self, frames):
        self.count = 100 if self.count is None else self.count + 1
        return frames[0] * 0 + self.count
"""


@pytest.fixture
def clip():
    return Path(write_clip("clip.mp4", [make_frame()] * 4))


def list_outputs():
    return sorted(str(path) for path in Path().rglob("*") if path.parts[0] != "home" and path.stem != "clip")


def encode_hlg_reference(nits):
    """ITU-R BT.2100's inverse EOTF for a display of 1000 cd/m2."""
    scene = nits / 1000 * (nits @ [0.2627, 0.678, 0.0593] / 1000) ** (-0.2 / 1.2)
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), 0.17883277 * np.log(abs(12 * scene - 0.28466892)) + 0.55991073)


@pytest.mark.parametrize(
    ("options", "output", "codec", "transfer_name", "white_signal"),
    [
        (FAST, "out.mp4", "hevc", "smpte2084", 0.58),  # The signals of diffuse white are those of ITU-R BT.2408.
        (f"{FAST} --transfer hlg", "out.mov", "hevc", "arib-std-b67", 0.75),
        ("--codec av1 --preset 11", "out.mkv", "av1", "smpte2084", 0.58),
    ],
)
def test_ffprobe_and_decoding_confirm_the_output(cli, options, output, codec, transfer_name, white_signal):
    write_clip("clip.mp4", [make_flat_frame((1, 1, 1))] * 2)
    assert cli(f"infer input clip.mp4 -o {output} {options}").out == f"{output}\n"
    assert np.array(decode_signals(output)) == pytest.approx(white_signal, abs=0.003)
    if not shutil.which("ffprobe"):
        pytest.skip("needs ffprobe")
    command = ["ffprobe", "-of", "json", "-show_streams", "-show_frames", output]
    report = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    keys = ("codec_name", "pix_fmt", "color_range", "color_space", "color_primaries", "color_transfer")
    assert [report["streams"][0][key] for key in keys] == [
        codec,
        "yuv420p10le",
        "tv",
        "bt2020nc",
        "bt2020",
        transfer_name,
    ]
    metadata = {key: value for item in report["frames"][0].get("side_data_list", []) for key, value in item.items()}
    if transfer_name == "smpte2084":
        assert (Fraction(metadata["max_luminance"]), metadata["max_content"]) == (1000, 1000)
        assert float(Fraction(metadata["red_x"])) == pytest.approx(0.708, abs=1e-4)
    else:
        assert "max_luminance" not in metadata


@pytest.mark.parametrize("transfer_function", ["pq", "hlg"])
def test_ycbcr_is_within_rounding_of_the_standard(transfer_function):
    for colour in 2 ** np.random.default_rng(0).uniform(-8, 9, (100, 3)):
        frame = convert_to_ycbcr(make_flat_frame(colour, 2, 2), EncoderSettings(transfer=transfer_function))
        nits = BT709_TO_BT2020 @ colour
        expected = transfer.encode_pq(nits) if transfer_function == "pq" else encode_hlg_reference(nits)
        assert convert_to_signal(frame)[0, 0] == pytest.approx(expected, abs=1.7 / 876)


def test_highlights_are_clipped_at_the_peak():
    nits = np.float32([[[-1] * 3, [np.nan] * 3, [2000] * 3, [np.inf] * 3]])
    signal = convert_to_signal(convert_to_ycbcr(nits, EncoderSettings(peak_nits=4000)))
    assert transfer.decode_pq(signal[0, :, 1]) == pytest.approx([0, 0, 2000, 4000], rel=0.01, abs=1e-4)


def test_texture_survives_and_an_odd_size_is_padded(cli):
    image = make_frame(height=65, width=95)
    write_clip("clip.mkv", [image], tags={"sample_aspect_ratio": Fraction(4, 3)})
    cli(f"infer input clip.mkv -o out.mp4 --crf 1 {FAST}")
    (signal,) = decode_signals("out.mp4")
    assert signal.shape == (66, 96, 3)
    luminance = transfer.decode_pq(signal[:65, :95]) @ [0.2627, 0.678, 0.0593]
    assert np.abs(np.log2(luminance / (203 * image**2.2 @ [0.2126, 0.7152, 0.0722]))).mean() < 0.05
    with av.open("out.mp4") as container:
        assert container.streams.video[0].codec_context.sample_aspect_ratio == Fraction(4, 3)


@pytest.mark.parametrize("options", [FAST, "--codec av1 --preset 11"])
def test_variable_timestamps_and_audio_are_kept(cli, options):
    write_clip("clip.mp4", [make_frame()] * 5, timestamps_ms=[0, 40, 55, 300, 1001], audio_codec="aac")
    cli(f"infer input clip.mp4 -o out.mp4 {options}")
    with av.open("out.mp4") as container:
        assert [frame.time for frame in container.decode(video=0)] == pytest.approx([0, 0.04, 0.055, 0.3, 1.001])
    with av.open("clip.mp4") as source, av.open("out.mp4") as output:
        expected, actual = ([(bytes(item), item.pts) for item in file.demux(audio=0)] for file in (source, output))
    assert actual == expected
    assert len(actual) > 2


def test_g711_audio_becomes_aac_in_mp4(cli):
    write_clip("clip.mov", [make_frame()] * 10, audio_codec="pcm_mulaw")
    cli(f"infer input clip.mov -o out.mp4 {FAST}")
    with av.open("out.mp4") as container:
        assert container.streams.audio[0].codec_context.name == "aac"
        samples = np.concatenate([frame.to_ndarray()[0] for frame in container.decode(audio=0)])
    assert len(samples) / 48_000 == pytest.approx(0.4, abs=0.03)
    assert np.abs(np.fft.rfft(samples)).argmax() * 48_000 / len(samples) == pytest.approx(440, abs=3)


def test_a_directory_gets_frames_in_nits_and_replaces_only_its_own(cli, clip):
    cli("infer input clip.mp4 -o frames")
    Path("frames/notes.txt").write_text("mine")
    cli("infer input clip.mp4 -o frames --duration 0.08")
    names = ["frame_000000.exr", "frame_000001.exr", "notes.txt", "timestamps.csv"]
    assert sorted(path.name for path in Path("frames").iterdir()) == names
    assert [float(row["seconds"]) for row in read_csv("frames/timestamps.csv")] == [0, 0.04]
    assert np.median(hdrbench.read_image("frames/frame_000001.exr") / make_frame() ** 2.2) == pytest.approx(
        203, rel=0.02
    )
    hdrbench.write_image("frames/frame_000001.exr", np.ones((2, 2)))
    assert "frame_000001.exr was not written by hdrbench" in cli("infer input clip.mp4 -o frames", status=2).err
    assert hdrbench.read_image("frames/frame_000001.exr").shape == (2, 2, 3)


@pytest.mark.parametrize("output", ["out.mp4", "out.mkv", "frames"])
def test_an_interrupted_conversion_leaves_nothing(clip, output):
    remaining_frames = [make_frame()] * 2

    def predict_until_interrupted(frames, times):
        if not remaining_frames:
            raise KeyboardInterrupt
        return remaining_frames.pop()

    with pytest.raises(KeyboardInterrupt):
        convert_video(replace(hdrbench.load_model("input"), method=predict_until_interrupted), clip, output)
    assert list_outputs() == []


def test_a_damaged_clip_keeps_the_previous_output(cli):
    path = Path(write_clip("clip.mkv", [make_frame(seed) for seed in range(25)]))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    Path("out.mp4").write_text("previous")
    assert "clip.mkv: damaged or truncated at 0." in cli(f"infer input clip.mkv -o out.mp4 {FAST}", status=2).err
    assert (list_outputs(), Path("out.mp4").read_text()) == (["out.mp4"], "previous")


def test_memory_does_not_grow_with_the_clip():
    def measure_peak_bytes(frame_count):
        write_clip("clip.mp4", [make_frame()] * frame_count)
        tracemalloc.start()
        try:
            convert_video(hdrbench.load_model("input"), "clip.mp4", "out.mp4", EncoderSettings(preset="ultrafast"))
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    measure_peak_bytes(1)  # imports and compiles
    assert measure_peak_bytes(40) < measure_peak_bytes(4) + 4 * make_frame().nbytes


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("input clip.mp4 -o clip.mp4", "is the input"),
        ("input clip.mp4 -o out.gif", "cannot be written as .gif"),
        ("input clip.mp4 -o out --format avif", "cannot be written as .avif"),
        ("input clip.mp4 clip.mp4 -o out.mp4", "the only input"),
        ("input clip.mp4 -o out.mp4 --stops 0", "--stops does not apply to video"),
        ("input photo.jpg -o out.exr --crf 20", "--crf does not apply to photos"),
        ("input clip.mp4 -o out.mp4 --crf 60", "between 1 and 51"),
        ("input clip.mp4 -o out.mp4 --preset 8", "preset must be one of ultrafast"),
        ("input clip.mp4 -o out.mp4 --peak 0", "between 203 and 10000"),
        ("input clip.mp4 -o out.mp4 --transfer hlg --peak 4000", "use PQ"),
        ("input clip.mp4 -o out.mp4 --duration 0", "duration must be > 0"),
        ("input clip.mp4 -o out.mov --codec av1", "out.mov: "),
        ("ahdrnet.cc0 clip.mp4 -o out.mp4", "single-image model"),
    ],
)
def test_invalid_arguments(cli, clip, arguments, cause):
    content = clip.read_bytes()
    assert cause in cli(f"infer {arguments}", status=2).err
    assert (list_outputs(), clip.read_bytes()) == ([], content)


def test_a_model_with_start_clip_keeps_state_within_each_clip():
    Path("counter.py").write_text(STATEFUL_MODEL)
    Path("counter.toml").write_text('kind = "model"\nentry = "counter:Counter"\nframes = 1\n')
    model = hdrbench.load_model("counter.toml")
    first_clip, second_clip = start_clip(model), start_clip(model)
    calls = [first_clip, first_clip, second_clip, model.predict, first_clip, model.predict]
    assert [predict(make_frame()).max() for predict in calls] == [1, 2, 1, 100, 3, 100]


def test_a_module_with_start_clip_is_reset():
    model, calls = hdrbench.load_model("hdrcnn.cc0", device="cpu"), []
    model.module.start_clip = lambda: calls.append("reset")
    start_clip(model)(make_frame())
    assert calls == ["reset"]


def test_a_real_clip(cli, shared):
    cli(f"infer input -o out.mp4 --duration 0.3 {FAST}", shared / "data/video/car-detection.mp4")
    with av.open("out.mp4") as container:
        assert [stream.codec_context.name for stream in container.streams] == ["hevc", "aac"]
        assert [frame.time for frame in container.decode(video=0)] == pytest.approx([0, 0.08, 0.16, 0.24])
        assert container.streams.audio[0].duration / 48_000 == pytest.approx(0.3, abs=0.03)

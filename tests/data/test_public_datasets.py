"""Each public dataset, from a small archive in its real layout on a loopback server, to a leaderboard or images."""

import io
import itertools
import shutil
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from helpers import expose_frame, make_radiance, read_csv, serve_files, write_bracket, write_pair

from hdrbench import read_image, read_scene, write_image
from hdrbench.catalog import download
from hdrbench.catalog.cards import Download
from hdrbench.catalog.dataset_card import DatasetCard
from hdrbench.catalog.registry import find_card


def write_published_files(root):
    """The published files, by the last part of their addresses."""
    seeds = itertools.count()
    for name in ("S0010", "S0020", "S0030", "S0030_CC", "preview"):
        write_image(root / f"HDR.zip/HDR/{name}.hdr", make_radiance(next(seeds)))
    (root / "Filelist_hdr.txt").write_text("HDR\\S0010.hdr\r\nS0020.hdr\r\nS0030.hdr\r\n")
    for name in ("office3", "OfficeLightOnPerson", "tree1", "tree1_p", "pool"):
        write_image(root / f"hdrStanfordData.zip/hdrStanfordData/{name}.hdr", make_radiance(next(seeds)))
    for name in ("00000", "00001"):
        train = root / "SingleHDR_training_data.zip/SingleHDR_training_data"
        write_pair(train / f"HDR-Real/LDR_in/{name}.jpg", train / f"HDR-Real/HDR_gt/{name}.hdr", next(seeds))
        write_image(train / f"HDR-Synth/funt/hdr/{name}.hdr", make_radiance(0))
    for archive, count in (("HDR-Real", 3), ("HDR-Eye", 6)):
        for directory in (root / f"{archive}.zip/{archive}/{index:05}" for index in range(count)):
            write_pair(directory / "input.jpg", directory / "gt.hdr", next(seeds))
            write_image(directory / "HDRCNN.hdr", make_radiance(0))
    for name in ("001", "003"):
        seed = next(seeds)
        for clip in ("clip_95", "clip_97"):
            write_pair(
                root / f"input.zip/sihdr/input/{clip}/{name}.png",
                root / f"reference.zip/sihdr/reference/{name}.exr",
                seed,
            )
    frames = ["262A2615.tif", "262A2616.tif", "262A2617.tif"]
    for name in (
        "Trainingset.zip/Training/001",
        "Trainingset.zip/Training/002",
        "Testset.zip/Test/EXTRA/001",
        "Testset.zip/Test/PAPER/BarbequeDay",
    ):
        write_bracket(root / f"SIGGRAPH17_HDR_{name}", next(seeds), names=frames)
    (root / "SIGGRAPH17_HDR_Testset.zip/Test/README.txt").write_text("about")
    sen = [f"Img{index}.tif" for index in range(1, 8)]
    write_bracket(
        root / "Scenes.zip/Scenes/BabyAtWindow", 0, (-4, -3.3, -1.7, 0, 1.7, 3.3, 5), sen, "exposures.txt", None
    )
    tursun = write_bracket(
        root / "dataset.zip/dataset/Shop2", 0, range(9), [f"{i}.tiff" for i in range(1, 10)], None, None
    )
    for index in range(9):
        (tursun / f"{index + 1}.txt").write_text(f"ExposureTime: 1/{4096 >> index}\r\nISO: 1600\r\nFNumber: 5.0\r\n")
    for name in ("ward", "fairchild", "polyhaven"):
        for file in find_card(DatasetCard, name).files:
            write_image(root / file, make_radiance(next(seeds), 24, 32))


def read_as_archive(path):
    if path.is_file():
        return path.read_bytes()
    with zipfile.ZipFile(out := io.BytesIO(), "w") as archive:
        for file in sorted(path.rglob("*")):
            archive.write(file, file.relative_to(path))
    return out.getvalue()


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    write_published_files(root := tmp_path_factory.mktemp("published"))
    return root


@pytest.fixture(autouse=True)
def mirror(published, monkeypatch):
    """Sends each card's downloads to the loopback server, without the hashes of the real files."""
    files, fetch = {}, download.fetch_download
    with serve_files(files) as (address, _):

        def fetch_from_mirror(item, directory, validate):
            name = item.file_name
            files[path := f"/{len(files)}"] = read_as_archive(published / name)
            return fetch(Download(url=address + path, file=name), directory, validate)

        monkeypatch.setattr(download, "fetch_download", fetch_from_mirror)
        yield


@pytest.mark.parametrize(
    ("name", "train", "test", "protocol"),
    [
        ("funt", 2, 1, "hdrformer"),
        ("stanford", 4, 1, "hdrformer"),
        ("ward", 12, 3, "hdrformer"),
        ("fairchild", 84, 21, "hdrformer"),
        ("polyhaven", 70, 17, "standard"),
        ("hdr-real", 2, 3, "hdrformer"),
        ("hdr-eye", 0, 2, "hdrformer"),
        ("si-hdr-simulated", 0, 2, "standard"),
        ("kalantari", 2, 2, "kalantari"),
        ("hdr-synth-real", 104, 29, "hdrformer"),
    ],
)
def test_from_download_to_leaderboard(cli, home, name, train, test, protocol):
    cli(f"prepare {name} --crops 1 --tone-mappers drago --jobs 1")
    rows = read_csv(home / name / "manifest.csv")
    counts = Counter(row["split"] for row in rows)
    assert (counts["train"], counts["test"]) == pytest.approx(
        (train, test), abs=name in ("stanford", "fairchild", "hdr-synth-real")
    )
    assert len(rows) == train + test
    assert len({(row["group"], row["split"]) for row in rows}) == len({row["group"] for row in rows})
    assert read_image(home / name / "contact-sheet.jpg").std() > 0.05
    result = cli(f"run --models rtmo --datasets {name} --jobs 1")
    leaderboard = read_csv("reports/leaderboard.csv")
    assert {"standard", protocol} <= {row["protocol"] for row in leaderboard}
    assert {row["status"] for row in leaderboard} == {"complete"}
    assert ("quoted" in result.out) == (name in ("kalantari", "hdr-eye", "hdr-synth-real"))
    assert ("holds " in result.out) == (name not in ("ward", "fairchild", "polyhaven"))
    assert not [row for row in leaderboard if (row["protocol"], row["model"]) == ("kalantari", "rtmo")]


@pytest.mark.parametrize(("name", "scene"), [("sen", "BabyAtWindow"), ("tursun", "Shop2")])
def test_datasets_without_a_truth_give_images(cli, name, scene):
    cli(f"prepare {name}")
    cli("run --models merge")
    assert read_image(f"reports/images/{name}/merge/{scene}.exr") == pytest.approx(make_radiance(0), rel=0.02)
    assert Path(f"reports/images/{name}/merge/{scene}.jpg").is_file()
    assert read_csv("reports/leaderboard.csv") == []


def test_si_hdr_from_a_directory_of_archives(cli, published, home):
    Path("downloaded").mkdir()
    for name in ("input.zip", "reference.zip"):
        Path("downloaded", name).write_bytes(read_as_archive(published / name))
    cli("prepare si-hdr --from downloaded")
    rows = read_csv(home / "si-hdr/manifest.csv")
    assert [row["scene"] for row in rows] == ["001_clip_95", "003_clip_95", "001_clip_97", "003_clip_97"]
    assert len({row["group"] for row in rows}) == 2
    assert "protocol standard" in cli("run --models input --jobs 1").out


def test_from_takes_an_unpacked_tree_at_any_nesting(cli, published, home, tmp_path):
    for name in ("Trainingset", "Testset"):
        shutil.copytree(published / f"SIGGRAPH17_HDR_{name}.zip", tmp_path / "downloaded/deep", dirs_exist_ok=True)
    cli("prepare kalantari --from downloaded")
    rows = read_csv(home / "kalantari/manifest.csv")
    assert [row["scene"] for row in rows if row["split"] == "test"] == ["001", "BarbequeDay"]
    assert "already split" in cli("prepare kalantari --from downloaded --test-share 0.5", status=2).err


def test_funt_without_its_file_list_leaves_out_the_colour_charts(cli, published, home):
    cli("prepare funt --crops 1 --tone-mappers drago --from", published / "HDR.zip/HDR")
    assert not [row for row in read_csv(home / "funt/manifest.csv") if "_CC" in row["scene"]]


def test_tel_keeps_its_split_and_groups_the_takes_of_a_scene(cli, home):
    names = [f"input_{index}.tif" for index in (1, 2, 3)]
    for seed, scene in enumerate(["Training/scene_0001_1", "Test/scene_0007_1", "Test/scene_0007_2"]):
        write_bracket(Path("tel", scene), seed, names=names)
    cli("prepare tel --from", shutil.make_archive("tel", "zip", "tel"))
    rows = [(row["split"], row["group"]) for row in read_csv(home / "tel/manifest.csv")]
    assert rows == [("test", "scene_0007_1"), ("test", "scene_0007_1"), ("train", "scene_0001_1")]


@pytest.mark.parametrize("card", ["challenge123", "brackets-folder --response gamma"])
def test_a_challenge123_scene_takes_each_frame_from_another_pose(cli, home, card):
    names = [f"ldr_img_{index}.tif" for index in (1, 2, 3)]
    for first_seed, scene in ((0, "Test/001"), (3, "Training/001")):
        for pose in range(3):
            write_bracket(Path(f"data/{scene}_{pose + 1}"), first_seed + pose, (0, 3, 6), names, truth="hdr_img.hdr")
    cli(f"prepare {card} --as joined --from", shutil.make_archive("data", "zip", "data"))
    assert [row["split"] for row in read_csv(home / "joined/manifest.csv")] == ["test", "train"]
    scene = read_scene(home / "joined/test/001")
    expected_frames = [expose_frame(make_radiance(pose), 8**pose) for pose in range(3)]
    assert scene.frames == pytest.approx(np.stack(expected_frames), abs=1e-4)
    assert (scene.truth == read_image("data/Test/001_2/hdr_img.hdr")).all()


@pytest.mark.parametrize("card", ["ntire2021", "brackets-folder"])
def test_ntire_truths_are_decoded_to_the_shortest_frames_scale(cli, home, card):
    for seed in range(2):
        radiance, prefix = make_radiance(seed), f"data/{seed:04}"
        for role, time in {"short": 1, "medium": 4, "long": 16}.items():
            write_image(f"{prefix}_{role}.png", np.minimum(radiance * time, 1) ** (1 / 2.24), bits=8)
        encoded = (4 * radiance) ** (1 / 2.24)
        write_image(f"{prefix}_gt.png", encoded / encoded.max())
        np.save(f"{prefix}_alignratio.npy", 65535 / encoded.max())
        np.save(f"{prefix}_exposures.npy", [-1.0, 1.0, 3.0])
    cli(f"prepare {card} --as ntire --from", shutil.make_archive("data", "zip", "data"))
    scene = read_scene(home / "ntire/test/0001")
    assert scene.times == pytest.approx([1, 4, 16])
    assert scene.truth == pytest.approx(make_radiance(1), rel=2e-3)
    Path("data/0001_alignratio.npy").write_text("corrupt")
    assert "0001_alignratio.npy: expected" in cli(f"prepare {card} --as ntire --from data", status=2).err


def test_a_published_dataset_is_never_recalibrated(cli):
    assert "never recalibrated" in cli("prepare kalantari --response auto", status=2).err

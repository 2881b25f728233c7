import copy
import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
from helpers import write_model_card, write_pair

from hdrbench import prepare, read_image, write_image
from hdrbench.regression import runner


@pytest.fixture
def predict(cli, singles):
    """Writes a directory of outputs whose error is `loss` dB larger, in all scenes or one."""

    def write_predictions(loss=0.0, scene="*", directory="mine"):
        for path in (singles / "test/HDR_gt").glob(f"{scene}.exr"):
            image = read_image(path)
            image[::2, :, 0] *= 1 + 0.01 * 10 ** (loss / 20)
            write_image(f"{directory}/{path.name}", image)

    write_predictions()
    cli("check --baseline base.json --update --predictions mine=mine --jobs 1")
    return write_predictions


CHECK = "check --baseline base.json --jobs 1"


def test_noise_passes_and_a_tenth_of_a_decibel_fails(cli, predict):
    assert sum("place0_camera_00" in line and "[" in line for line in Path("base.json").read_text().splitlines()) == 2
    predict(loss=0.005)
    assert "Gate passed" in cli(CHECK).out
    predict(loss=0.1)
    assert all(word in cli(CHECK, status=1).out for word in ("mine", "psnr_mu", "place"))
    suite = ElementTree.parse("reports/check.xml").find("testsuite")
    assert "mine: psnr_mu" in [case.get("name") for case in suite if case.find("failure") is not None]
    assert int(suite.get("failures")) == len(suite.findall("*/failure"))
    assert "Gate failed" in Path("reports/check.md").read_text()
    cli(CHECK, "--tolerance", "psnr_mu=0.2,pu21_psnr=0.2,hdr_vdp2=1")


def test_one_scene_fails_though_the_mean_rose(cli, predict):
    predict(loss=-1)
    predict(loss=0.11, scene="place3*")
    out = cli(CHECK, status=1).out
    assert ("place3" in out, "place2" in out, "the mean" in out) == (True, False, False)


def test_a_missing_scene_fails_and_is_never_recorded(cli, predict):
    recorded = Path("base.json").read_text()
    Path("mine/place4_camera_00.exr").unlink()
    assert "place4" in cli(CHECK, status=1).out
    cli(CHECK, "--update", status=1)
    assert Path("base.json").read_text() == recorded


def test_other_data_is_not_comparable(cli, predict):
    options = "--crop 40 --crops 1 --tone-mappers camera --test-share 1 --seed 1"
    cli(f"prepare radiance-folder --from sources --as singles {options}")
    result = cli(CHECK, status=1)
    assert all(part in result.out for part in ("not comparable", "seed is 1", "hdrbench prepare radiance-folder"))
    assert "scoring" not in result.err


def test_another_protocol_is_not_comparable(cli, singles):
    Path("near.toml").write_text('extends = "standard"\nppd = 20')
    cli(CHECK, "--update", "--models", "meo", "--protocol", "near.toml")
    cli(CHECK)
    Path("near.toml").write_text('extends = "standard"\nppd = 21')
    assert "the protocol has changed" in cli(CHECK, status=1).out


def test_a_new_model_needs_a_record_or_a_rival(cli, predict):
    predict(loss=-1, directory="better")
    assert "not in the baseline" in cli(CHECK, "--predictions", "new=better", status=1).out
    cli(CHECK, "--predictions", "new=better", "--rival", "mine")
    assert "worse than mine" in cli(CHECK, "--models", "meo", "--rival", "mine", status=1).out
    assert (
        "worse than input"
        in cli(
            f"check --rival input --jobs 1 --models {write_model_card('flat', 'return frames[0] * 0 + 1')}", status=1
        ).out
    )


def test_an_update_keeps_other_rows(cli, predict):
    cli(CHECK, "--update", "--models", "meo")
    assert [row["model"] for row in json.loads(Path("base.json").read_text())["rows"]] == ["input", "meo", "mine"]


def test_a_file_that_is_no_baseline_is_left_alone(cli, singles):
    assert "--update" in cli(CHECK, status=2).err
    Path("base.json").write_text('{"mine": 1}')
    assert "base.json: not a baseline" in cli(CHECK, "--update", status=2).err
    assert Path("base.json").read_text() == '{"mine": 1}'


@pytest.fixture
def two_datasets():
    """The datasets `one` and `two`, with equal scene names, and the protocols `quick` and `cropped`."""
    for first_seed, name in ((0, "one"), (3, "two")):
        for index, scene in enumerate(["a", "b", "to Infinity, and"]):
            write_pair(f"{name}/LDR_in/{scene}.png", f"{name}/HDR_gt/{scene}.exr", first_seed + index)
        prepare("pairs-folder", name, name)
    Path("quick.toml").write_text('extends = "standard"\nmetrics = ["psnr_mu"]')
    Path("cropped.toml").write_text('extends = "standard"\nmetrics = ["psnr_mu"]\nborder = 2')


def read_row_keys():
    return {(row["dataset"], row["model"]) for row in json.loads(Path("base.json").read_text())["rows"]}


def test_a_baseline_of_several_updates_passes_with_and_without_their_options(cli, two_datasets):
    updates = [
        "--models meo --datasets one --protocol quick.toml",
        "--models rtmo --datasets two --protocol quick.toml",
        "--predictions exact=one/HDR_gt --datasets one --protocol cropped.toml",
    ]
    for options in updates:
        cli(f"{CHECK} --update {options}")
    for options in ["", "--models rtmo", "--protocol cropped.toml", *updates]:
        assert "Gate passed" in cli(f"{CHECK} {options}").out


def test_an_update_records_the_other_rows_of_a_changed_dataset_again(cli, two_datasets):
    cli(f"{CHECK} --update --models meo --datasets one --protocol quick.toml")
    prepare("pairs-folder", "two", "one")
    assert "meo must be recorded again" in cli(f"{CHECK} --update --models input").err
    cli(CHECK)


def test_a_named_dataset_or_model_that_was_not_compared_fails(cli, two_datasets):
    shutil.copytree("one/HDR_gt", "outputs/one")
    options = "--predictions net=outputs --datasets one,two --protocol quick.toml --jobs 1"
    assert "no predictions for two" in cli(f"check --rival input {options}", status=1).out
    assert "no predictions for two" in cli(f"{CHECK} --update {options}", status=2).err
    shutil.copytree("two/HDR_gt", "outputs/two")
    cli(f"{CHECK} --update {options}")
    assert "merge" in cli(f"{CHECK} --models merge", status=1).out
    shutil.rmtree("outputs/two")
    assert "not scored in this run" in cli(CHECK, status=1).out


def test_an_exact_scene_does_not_hide_a_loss_in_the_others(cli, two_datasets):
    shutil.copytree("one/HDR_gt", "outputs")
    for scene in ("a", "b"):
        write_image(f"outputs/{scene}.exr", read_image(f"outputs/{scene}.exr") * 0 + 1)
    options = "--predictions flat=outputs --rival input --datasets one --protocol quick.toml --jobs 1"
    assert "to Infinity, and, where the prediction equals the truth" in cli(f"check {options}", status=1).out


def test_a_fresh_home_gets_the_recorded_dataset(cli, two_datasets, home):
    cli("prepare pairs-folder --from one --as one --crop 20 --crops 2 --seed 3")
    cli(f"{CHECK} --update --models input --datasets one --protocol quick.toml")
    shutil.rmtree(home)
    assert "Gate passed" in cli(CHECK).out
    shutil.rmtree(home)
    shutil.rmtree("one")
    command = "hdrbench prepare pairs-folder --from one --as one --crop 20 --crops 2 --seed 3"
    assert command in cli(CHECK, status=2).err
    assert not list(Path("reports").glob("check.*"))


@pytest.mark.parametrize(("scale", "status"), [("shortest", 1), ("own", 0)])
def test_a_change_of_a_declared_scale_fails(cli, two_datasets, scale, status):
    card = write_model_card("net", "return frames[0] ** 2.2", f'scale = "{scale}"')
    cli(f"{CHECK} --update --models {card} --datasets one --protocol quick.toml")
    write_model_card("net", "return 1000 * frames[0] ** 2.2", f'scale = "{scale}"')
    assert ("x1000" in cli(CHECK, status=status).out) == bool(status)


def test_concurrent_updates_through_a_symbolic_link_keep_all_rows(cli, two_datasets, monkeypatch):
    Path("base.json").symlink_to("target.json")
    evaluate = runner.evaluate

    def evaluate_after_another_update(config):
        monkeypatch.setattr(runner, "evaluate", evaluate)
        runner.update_baseline(copy.replace(config, datasets=["two"]), Path("target.json"))
        return evaluate(config)

    monkeypatch.setattr(runner, "evaluate", evaluate_after_another_update)
    cli(f"{CHECK} --update --models input --datasets one --protocol quick.toml")
    assert read_row_keys() == {("one", "input"), ("two", "input")}
    assert Path("base.json").is_symlink()


@pytest.mark.parametrize(
    "text", ["[" * 200_000, '{"format":' + "1" * 5000, '{"format": 3}'], ids=["nested", "digits", "newer"]
)
def test_an_unreadable_baseline_gives_status_2(cli, text):
    Path("base.json").write_text(text)
    assert "base.json" in cli(CHECK, status=2).err

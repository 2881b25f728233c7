"""The compared methods of the two papers give their official code's output, from files in their authors' formats."""

import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import tomli_w
import torch
from helpers import ROOT, ensure_weights, read_csv, write_bracket
from parity import load_parity_case
from published_formats import write_bundle, write_inverse_emor, write_matconvnet

from hdrbench import InputError, load_model, read_scene
from hdrbench.catalog.model_card import ModelCard
from hdrbench.catalog.model_groups import MODEL_GROUPS, find_group_cards
from hdrbench.catalog.registry import find_card
from hdrbench.testing import check_model
from hdrbench.zoo.singlehdr.linearization import InverseEmor

SINGLE_IMAGE_TOLERANCE = {"rtol": 5e-5, "atol": 5e-5}
BRACKET_TOLERANCE = {"rtol": 1e-5, "atol": 1e-5}
TRAINING_STATE = {"beta1_power": np.array(0.9, np.float32), "PatchDiscriminator/kernel": np.ones(2, np.float32)}


def assert_matches_case(model, case):
    tolerance = SINGLE_IMAGE_TOLERANCE if case.times is None else BRACKET_TOLERANCE
    np.testing.assert_allclose(model.predict(case.frames, case.times), case.arrays["hdr"], **tolerance)


@pytest.mark.parametrize("name", ["kunet", "kunet-mask", "hdrunet", "afunet", "swinir", "nhdrrnet"])
def test_torch_network_equals_the_official_code(name):
    case = load_parity_case(name)
    assert_matches_case(load_model(name, case.write_torch_checkpoint("weights.pth")), case)


def test_maskhdr_equals_the_official_code():
    case = load_parity_case("maskhdr")
    prediction = load_model("maskhdr", case.write_torch_checkpoint("weights.pth")).predict(case.frames)
    np.testing.assert_allclose(prediction[::3, ::3], case.arrays["hdr_stride3"], **SINGLE_IMAGE_TOLERANCE)


def test_deephdr_from_its_archive_equals_the_official_code(cli):
    case = load_parity_case("deephdr")
    write_bundle(Path("pretrained_ckp"), case.generate_weights() | TRAINING_STATE, "model-1000")
    Path("pretrained_ckp/checkpoint").write_text('model_checkpoint_path: "model-1000"\n')
    cli("prepare deephdr --from", shutil.make_archive("pretrained_ckp", "tar", base_dir="pretrained_ckp"))
    assert_matches_case(load_model("deephdr"), case)


def test_hdr_gan_equals_the_official_code_from_a_bundle_and_from_safetensors():
    case = load_parity_case("hdr-gan")
    weights = case.generate_weights()
    safetensors.numpy.save_file(weights, "weights.safetensors")
    for path in (write_bundle(Path("pretrained"), weights | TRAINING_STATE), "weights.safetensors"):
        assert_matches_case(load_model("hdr-gan", path), case)


def test_hdr_gan_refuses_a_kernel_that_it_cannot_normalize():
    weights = load_parity_case("hdr-gan").generate_weights()
    del weights["UnetppGeneratorS/output_2/u"]
    with pytest.raises(InputError, match=r"missing.*output_2\.weight"):
        load_model("hdr-gan", write_bundle(Path("pretrained"), weights))


def test_kalantari_with_its_flow_equals_the_official_code():
    case = load_parity_case("kalantari")
    weights = case.generate_weights()
    safetensors.numpy.save_file(weights, "weights.safetensors")
    for path in (write_matconvnet(Path("Net.mat"), weights), "weights.safetensors"):
        prediction = load_model("kalantari2017", path).predict(case.frames, case.times)
        np.testing.assert_allclose(prediction[6:-6, 6:-6], case.arrays["hdr"], **BRACKET_TOLERANCE)


def record_outputs(module):
    outputs = []
    module.register_forward_hook(lambda module, inputs, output: outputs.append(output.clone().numpy()))
    return outputs


@pytest.mark.parametrize(("name", "case_name"), [("singlehdr", "real"), ("singlehdr-synthetic", "synthetic")])
def test_singlehdr_equals_the_official_code(name, case_name):
    """The inverse EMoR basis may not be redistributed, so this one has the case's curve as its mean."""
    case = load_parity_case(f"singlehdr-{case_name}")
    weights, checkpoints = case.generate_weights(), {}
    for entry in case.layout["tensors"]:
        checkpoints.setdefault(entry.get("checkpoint", "ckpt_deq_lin_hal_ref"), {})[entry["name"]] = weights[
            entry["name"]
        ]
    other_variant = {"Dequantization_Net/conv2d/bias": np.ones(16, np.float32)}
    for directory, arrays in ({"ckpt_deq": other_variant, "ckpt_deq_lin_hal_ref": other_variant} | checkpoints).items():
        write_bundle(Path("download", directory), arrays | TRAINING_STATE)
    write_inverse_emor(Path("download/invemor.txt"), case.arrays["inverse_crf"], np.zeros((1024, 11)))

    model = load_model(name, "download")
    features, hallucinations = record_outputs(model.module.curve_features), record_outputs(model.module.hallucination)
    assert_matches_case(model, case)
    np.testing.assert_allclose(features[0][0], case.arrays["feature"], **SINGLE_IMAGE_TOLERANCE)
    expected = case.arrays["hallucination_stride5"]
    np.testing.assert_allclose(hallucinations[0][..., ::5, ::5], expected, **SINGLE_IMAGE_TOLERANCE)


def test_singlehdr_with_the_published_basis_equals_the_official_code(shared, cli):
    case = load_parity_case("singlehdr-real")
    write_bundle(Path("SingleHDR/ckpt_deq_lin_hal_ref"), case.generate_weights())
    shutil.copy(shared / "models/reference/singlehdr_synthetic/invemor.txt", "SingleHDR")
    cli("prepare singlehdr --from SingleHDR")
    assert_matches_case(load_model("singlehdr"), case)


def test_inverse_response_curve_is_shifted_until_it_is_monotonic():
    model, positions = InverseEmor(), torch.linspace(0, 1, 1024)
    model.hinv[:, 0] = positions**2
    curve = model(-torch.eye(11)[:1])[0]  # x - x^2 has the slope 1 - 2x; adding 1 and normalizing gives 2x - x^2.
    np.testing.assert_allclose(curve, 2 * positions - positions**2, atol=5e-4)


@pytest.mark.parametrize(
    ("name", "checkpoint"),
    [("kunet", "kunet/kunet.pth"), ("kunet-mask", "kunet/kunet_mask.pth"), ("hdrunet", "hdrunet/pretrained_model.pth")],
)
def test_published_weights_give_the_official_output(shared, cli, name, checkpoint):
    cli(f"prepare {name} --from", shared / "models/checkpoints" / checkpoint)
    case = np.load(shared / "models/reference" / name.replace("-", "_") / "case_trained.npz")
    np.testing.assert_allclose(load_model(name).predict(case["ldr"]), case["hdr"], **SINGLE_IMAGE_TOLERANCE)


@pytest.mark.parametrize(
    "name",
    [
        *("kunet", "kunet-mask", "hdrunet", "maskhdr", "singlehdr", "singlehdr-synthetic"),
        *("afunet", "deephdr", "hdr-gan", "kalantari2017", "nhdrrnet", "swinir"),
    ],
)
def test_contract_and_declared_parameter_count(name):
    card = find_card(ModelCard, name)
    model = load_model(ensure_weights(card.name))
    assert model.parameters == card.parameters
    check_model(model, sizes=((1, 1), (7, 33)))


@pytest.mark.parametrize("name", ["swinir", "nhdrrnet"])
def test_recipe_trains_a_model_that_can_be_loaded(name, cli):
    for index, split in enumerate(["Training", "Training", "Training", "Test"]):
        write_bracket(Path("download", split, f"scene{index}"), seed=index)
    cli("prepare brackets-folder --as small --from download")
    recipe = tomllib.loads((ROOT / f"models/recipes/{name}-kalantari.toml").read_text())
    recipe |= {"data": "small", "budget": {"steps": 3}, "sampling": recipe["sampling"] | {"batch": 2, "patch": 16}}
    Path("recipe.toml").write_text(tomli_w.dumps(recipe))
    cli("train recipe.toml")
    scene = read_scene("download/Test/scene3")
    assert load_model(f"{name}.kalantari").predict(scene.frames, scene.times).std(axis=(0, 1)).min() > 0
    assert f"{name}.kalantari" in [card.name for card in find_group_cards("hdt-hdr-table")]


@pytest.mark.parametrize(("group", "dataset"), [("hdrformer-table", "hdr-eye"), ("hdt-hdr-table", "kalantari")])
def test_every_row_of_a_table_is_a_model(group, dataset):
    quoted_models = [row["model"] for row in read_csv(ROOT / "baselines/published.csv") if row["dataset"] == dataset]
    assert quoted_models == list(MODEL_GROUPS[group])
    assert {card.name.partition(".")[0] for card in find_group_cards(group)} == set(quoted_models)

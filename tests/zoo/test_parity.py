"""Each published network gives its official code's output, from a checkpoint in its authors' format."""

from pathlib import Path

import numpy as np
import pytest
import torch
from parity import CASE_DIRECTORY, load_parity_case

from hdrbench import load_model
from hdrbench.inference.checkpoints import load_weights
from hdrbench.inference.tiling import predict
from hdrbench.zoo.hdrformer import apply_guided_filter
from hdrbench.zoo.hdt_hdr import HdtHdr

TORCH_NETWORKS = ["ahdrnet", "hdr-transformer", "sctnet", "expandnet", "fhdr", "safnet", "safnet-s"]


@pytest.mark.parametrize("name", TORCH_NETWORKS)
def test_network_equals_the_official_code(name):
    case = load_parity_case(name)
    model = load_model(name, case.write_torch_checkpoint("weights.pth"))
    for _ in range(2):  # FHDR's official code differs on a second call
        np.testing.assert_allclose(model.predict(case.frames, case.times), case.arrays["hdr"], rtol=1e-5, atol=1e-5)


def test_hdrcnn_equals_the_official_code():
    case = load_parity_case("hdrcnn")
    np.savez("params.npz", params=np.fromiter(case.generate_weights().values(), object))
    prediction = load_model("hdrcnn", "params.npz").predict(case.frames)
    np.testing.assert_allclose(prediction, case.arrays["hdr"], rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(("name", "tolerance"), [("hdr-transformer", 1e-5), ("sctnet", 1e-3)])
def test_authors_tiling_equals_the_official_test_script(name, tolerance):
    case = load_parity_case(name)
    model = load_model(name, case.write_torch_checkpoint("weights.pth"), tile="authors")
    prediction = model.predict(case.frames, case.times)
    np.testing.assert_allclose(prediction, case.arrays["hdr_tiled"], rtol=tolerance, atol=tolerance)


def test_expandnet_with_its_published_weights(shared, cli):
    cli("prepare expandnet --from", shared / "models/checkpoints/expandnet/weights.pth")
    case = np.load(shared / "models/reference/expandnet/case_trained.npz")
    np.testing.assert_allclose(load_model("expandnet").predict(case["ldr"]), case["hdr"], rtol=1e-5, atol=1e-5)


def test_hdt_hdr_without_its_additions_is_hdr_transformer():
    case = load_parity_case("hdr-transformer")
    network = HdtHdr(sar=False, dt=False, dilated="per-group")
    load_weights(network, case.write_torch_checkpoint(Path("weights.pth")), "baseline")
    bgr_prediction = predict(network, case.frames[..., ::-1] * np.float32(65535 / 65536), case.times)
    np.testing.assert_allclose(bgr_prediction[..., ::-1], case.arrays["hdr"], rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(("key", "epsilon"), [("eps_1e_minus4", 1e-4), ("eps_1e4", 1e4)])
def test_guided_filter_equals_opencv(key, epsilon):
    case = np.load(CASE_DIRECTORY / "guided_filter.npz")
    result = apply_guided_filter(torch.tensor(case["features"])[None], torch.tensor(case["guide"])[None, None], epsilon)
    np.testing.assert_allclose(result[0, :, 4:-4, 4:-4], case[key][:, 4:-4, 4:-4], atol=1e-4)

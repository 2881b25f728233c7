"""Every built-in card meets the model contract, and the reimplemented networks have their papers' sizes."""

import numpy as np
import pytest
import torch
from helpers import ROOT, ensure_weights

from hdrbench import InputError, load_model
from hdrbench.catalog.model_card import ModelCard
from hdrbench.catalog.registry import find_card
from hdrbench.testing import check_model
from hdrbench.zoo.hdrformer import HDRFormer
from hdrbench.zoo.hdt_hdr import HdtHdr

CLASSICAL = ["input", "rtmo", "meo", "merge", "deghost"]
SHIPPED = sorted(path.stem for path in ROOT.glob("[bm]*/*.cc0.toml"))
PUBLISHED = ["ahdrnet", "expandnet", "fhdr", "hdr-transformer", "hdrcnn", "safnet", "safnet-s", "sctnet"]


def count_parameters(network):
    return sum(parameter.numel() for parameter in network.parameters())


@pytest.mark.parametrize("name", CLASSICAL + SHIPPED + PUBLISHED)
def test_card_meets_the_contract(name):
    card = find_card(ModelCard, name)
    model_id = ensure_weights(card.name)
    check_model(model_id, sizes=((1, 1), (7, 33), (24, 19)))
    assert load_model(model_id).parameters == card.parameters


def test_bare_names_resolve_to_their_default_tags():
    names = [find_card(ModelCard, name).name for name in ("ahdrnet", "hdrcnn", "hdrformer", "hdt-hdr")]
    assert names == ["ahdrnet.official", "hdrcnn.official", "hdrformer.cc0", "hdt-hdr.cc0"]
    with pytest.raises(InputError, match=r"hdrbench prepare ahdrnet\.official"):
        load_model("ahdrnet")


def test_hdrformer_ablations_run_and_differ_in_size():
    table_2 = [(0, 0, 0), (1, 0, 0), (1, 1, 0), (1, 0, 1), (1, 1, 1)]
    networks = [HDRFormer(*map(bool, row)) for row in table_2] + [HDRFormer(position="absolute")]
    for network in networks:
        assert network(torch.rand(1, 1, 3, 32, 32), torch.ones(1, 1)).shape == (1, 3, 32, 32)
    sizes = [count_parameters(network) for network in networks]
    assert (sizes[4], len(set(sizes))) == (5_050_290, 6)


def test_hdt_hdr_ablations_run_and_differ_in_size():
    networks = [HdtHdr(sar, dt, "once" if dt else "per-group") for dt in (False, True) for sar in (False, True)]
    for network in networks:
        assert network(torch.rand(1, 3, 3, 8, 16), torch.tensor([[1.0, 4, 16]])).shape == (1, 3, 8, 16)
    sizes = [count_parameters(network) for network in networks]
    assert (sizes[0], sizes[3], len(set(sizes))) == (1_222_113, 1_353_555, 4)


def test_initialized_hdrformer_returns_its_linearized_input():
    network = HDRFormer()
    network.initialize_weights()
    codes = torch.linspace(0.1, 1, 32).expand(1, 1, 3, 32, 32)
    with torch.no_grad():
        np.testing.assert_allclose(network(codes, torch.ones(1, 1)), codes[0] ** 2.2 / 32, rtol=0.1)

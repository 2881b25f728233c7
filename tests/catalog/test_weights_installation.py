import hashlib
import shutil
import zipfile
from pathlib import Path

import pytest
import torch
from helpers import serve_files

from hdrbench import InputError, load_model
from hdrbench.catalog.cards import WeightsCard
from hdrbench.catalog.weights import list_weights_files, require_weights
from hdrbench.catalog.weights_installation import install_weights
from hdrbench.zoo.fhdr import FHDR

FHDR_PARAMETER_COUNT = 571_267


@pytest.fixture
def checkpoint(home):
    (home / "cards").mkdir(parents=True)
    torch.save(FHDR().state_dict(), "fhdr.pth")
    return Path("fhdr.pth").read_bytes()


def test_weights_are_verified_when_installed_and_when_loaded(cli, home, checkpoint):
    blob_id = hashlib.sha1(b"blob %d\0%s" % (len(checkpoint), checkpoint)).hexdigest()
    with serve_files({"/w.pth": checkpoint}) as (address, _):
        for declared_id, status in (("0" * 40, 2), (blob_id, 0)):
            download = f'{{ url = "{address}/w.pth", git_blob = "{declared_id}" }}'
            (home / "cards/mirror.toml").write_text(f'extends = "fhdr.official"\nweights.download = {download}')
            cli("prepare mirror", status=status)
    shutil.copy(home / "cards/mirror.toml", "renamed.toml")
    assert load_model("renamed.toml").parameters == FHDR_PARAMETER_COUNT
    torch.save(FHDR().state_dict(), home / f"weights/{blob_id}.pth")
    with pytest.raises(InputError, match="not the published file"):
        load_model("mirror")


def test_a_card_that_extends_another_uses_its_installed_weights(cli, checkpoint):
    cli("prepare fhdr --from fhdr.pth")
    Path("longer.toml").write_text('extends = "fhdr.official"\noptions.iterations = 3')
    assert load_model("longer.toml").parameters == FHDR_PARAMETER_COUNT


def test_weights_in_several_files_come_from_an_archive_and_a_download():
    with zipfile.ZipFile("all.zip", "w") as archive:
        for name in ("top/first/model.index", "top/first/model.data", "top/other/model.index"):
            archive.writestr(name, name)
    with serve_files({"/basis.txt": b"basis"}) as (address, _):
        basis = {"url": f"{address}/basis.txt", "sha256": hashlib.sha256(b"basis").hexdigest()}
        card = WeightsCard(name="several", weights={"downloads": [basis], "members": ["first/model.*"]})
        with pytest.raises(InputError, match="--from FILE"):
            install_weights(card, [], Path.exists)
        directory = install_weights(card, [Path("all.zip")], Path.exists)
    names = [path.relative_to(directory).as_posix() for path in list_weights_files(require_weights(card))]
    assert names == ["basis.txt", "first/model.data", "first/model.index"]

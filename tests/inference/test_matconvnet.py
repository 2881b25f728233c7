"""Reading MatConvNet networks from MAT-files."""

import numpy as np
import pytest
import scipy.io
from published_formats import write_matconvnet

from hdrbench import InputError
from hdrbench.inference.matconvnet import read_matconvnet

ARRAYS = {
    "layers.0.weight": np.arange(6, dtype=np.float32).reshape(1, 1, 2, 3),
    "layers.0.bias": np.ones(3, np.float32),
}


def test_singleton_axes_and_axis_order_are_kept(tmp_path):
    tensors = read_matconvnet(write_matconvnet(tmp_path / "Net.mat", ARRAYS))
    assert {name: tensor.tolist() for name, tensor in tensors.items()} == {
        name: array.tolist() for name, array in ARRAYS.items()
    }


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"image": np.ones(3)}, "no variable named `net`"),
        ({"net": np.ones(3)}, "not a MatConvNet network"),
        ({"net": {"params": np.ones(3)}}, "not a MatConvNet network"),
        ({"net": {"layers": np.array([{"weights": np.array([{"a": 1}, {"b": 2}])}])}}, "gpuArray"),
    ],
)
def test_other_content_is_refused(tmp_path, variables, message):
    scipy.io.savemat(tmp_path / "Net.mat", variables)
    with pytest.raises(InputError, match=rf"Net\.mat.*{message}"):
        read_matconvnet(tmp_path / "Net.mat")


def test_version_7_3_is_refused_with_the_remedy(tmp_path):
    (tmp_path / "Net.mat").write_bytes(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    with pytest.raises(InputError, match="-v7"):
        read_matconvnet(tmp_path / "Net.mat")


def test_truncated_file_is_refused(tmp_path):
    path = write_matconvnet(tmp_path / "Net.mat", ARRAYS)
    content = path.read_bytes()
    for size in range(0, len(content) - 8, 7):
        path.write_bytes(content[:size])
        with pytest.raises(InputError, match=r"Net\.mat"):
            read_matconvnet(path)

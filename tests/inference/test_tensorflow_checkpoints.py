"""The bundle reader against files that TensorFlow 1.15.5 wrote. FUZZ_ROUNDS=200000 makes the fuzz tests long runs."""

import os
import random
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from published_formats import encode_entry, encode_index, encode_message, write_bundle, write_inverse_emor

from hdrbench import InputError
from hdrbench.inference import tensorflow_bundle
from hdrbench.inference.tensorflow_bundle import compute_masked_crc, read_bundle
from hdrbench.inference.tensorflow_checkpoint import read_inverse_emor, read_tensorflow_checkpoint

FIXTURES = Path(__file__).parents[1] / "fixtures" / "tensorflow"
FUZZ_ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 600))
HEADER = (b"", encode_message((1, 1)))
ARRAY = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture
def bundles(tmp_path):
    return shutil.copytree(FIXTURES, tmp_path / "bundles")


def test_masked_crc_of_the_standard_check_string():
    assert compute_masked_crc(b"123456789") == 0xC78AB0E5


@pytest.mark.parametrize("name", ["model", "sharded"])
def test_arrays_equal_those_that_tensorflow_saved(name):
    arrays, expected = read_bundle(FIXTURES / f"{name}.ckpt.index"), np.load(FIXTURES / f"{name}_expected.npz")
    assert arrays.keys() == set(expected)
    for key, array in arrays.items():
        np.testing.assert_array_equal(array, expected[key], strict=True)


def test_index_with_several_data_blocks(shared):
    arrays = read_bundle(shared / "models/reference/tf_checkpoint/multi_block.ckpt.index")
    expected = {f"{index:02}/{'x' * 4000}": [index, -index / 8] for index in range(72)}
    assert {name: array.tolist() for name, array in arrays.items()} == expected


def test_partitioned_variable_is_refused():
    with pytest.raises(InputError, match=r"partitioned\.ckpt\.index.*'kernel' is a partitioned variable"):
        read_bundle(FIXTURES / "partitioned.ckpt.index")


@pytest.mark.parametrize("file_name", ["sharded.ckpt.index", "sharded.ckpt.data-00001-of-00002"])
def test_no_flipped_bit_or_truncation_changes_a_result(bundles, file_name):
    index_path, path = bundles / "sharded.ckpt.index", bundles / file_name
    original, expected = path.read_bytes(), read_bundle(index_path)
    for offset in range(len(original)):
        path.write_bytes(original[:offset] + bytes([original[offset] ^ 1 << offset % 8]) + original[offset + 1 :])
        with suppress(InputError):  # The footer's padding and the metaindex block are never read.
            np.testing.assert_equal(read_bundle(index_path), expected)
        path.write_bytes(original[:offset])
        with pytest.raises(InputError, match="truncated"):
            read_bundle(index_path)


def test_missing_shard_is_named(bundles):
    (bundles / "sharded.ckpt.data-00001-of-00002").unlink()
    with pytest.raises(InputError, match="data-00001-of-00002: No such file"):
        read_bundle(bundles / "sharded.ckpt.index")


@pytest.mark.parametrize(
    ("index", "message"),
    [
        (encode_index([HEADER], compression=b"\1"), "compressed"),
        (encode_index([(b"", encode_message((1, 1), (2, 1)))]), "big-endian"),
        (encode_index([(b"a", encode_entry(ARRAY, 0))]), "no header"),
        (encode_index([HEADER, (b"a", encode_entry(ARRAY, 0)), (b"b", encode_entry(ARRAY, 0))]), "overlaps"),
        (encode_index([HEADER, (b"a", encode_entry(ARRAY, 0) + encode_message((5, 1 << 60)))]), "has the shape"),
        (encode_index([HEADER, (b"a", encode_entry(ARRAY, 1 << 62))]), "truncated"),
        (encode_index([HEADER, (b"a", encode_entry(ARRAY, 0) + encode_message((3, 1)))]), "shard count is 1"),
        (encode_index([HEADER, (b"a" * 5000, encode_entry(ARRAY, 0))]), "longer than 4096"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_index_is_refused(tmp_path, index, message):
    index_path = write_bundle(tmp_path, {"a": ARRAY})
    index_path.write_bytes(index)
    with pytest.raises(InputError, match=message):
        read_bundle(index_path)


@pytest.mark.filterwarnings("error")
def test_mutated_index_parses_or_raises_input_error(bundles, monkeypatch):
    monkeypatch.setattr(tensorflow_bundle, "_verify_crc", lambda *arguments: None)  # Mutants must reach the parser.
    rng, parsed_count = random.Random(0), 0
    originals = {path: path.read_bytes() for path in sorted(bundles.glob("*.index"))}
    for _ in range(FUZZ_ROUNDS):
        path, content = rng.choice(list(originals.items()))
        for _ in range(rng.randint(1, 3)):
            token = rng.choice([rng.randbytes(1), b"\0", b"\x7f", b"\xff" * 9 + b"\1", b"\xff\xff\xff\x7f"])
            offset = rng.randrange(len(content))
            content = content[:offset] + token + content[offset + len(token) :]
        path.write_bytes(content)
        with suppress(InputError):
            assert sum(array.nbytes for array in read_bundle(path).values()) < 20_000  # the size of the largest shard
            parsed_count += 1
    assert 0 < parsed_count < FUZZ_ROUNDS


def test_checkpoint_is_found_by_directory_index_or_prefix(tmp_path):
    index_path = write_bundle(tmp_path / "top" / "run", {"a/w": ARRAY, "a/w/Adam": ARRAY, "a/w/Adam_1": ARRAY})
    for path in (tmp_path / "top", index_path, index_path.with_suffix("")):
        assert list(read_tensorflow_checkpoint(path)) == ["a/w"]


def test_state_file_chooses_among_several_checkpoints(tmp_path):
    for step in (9, 10):
        write_bundle(tmp_path, {"step": np.array(step)}, prefix=f"model-{step}")
    with pytest.raises(InputError, match="several checkpoints"):
        read_tensorflow_checkpoint(tmp_path)
    (tmp_path / "checkpoint").write_text('model_checkpoint_path: "/another/machine/model-10"\n')
    assert read_tensorflow_checkpoint(tmp_path)["step"] == 10


def test_directory_without_a_checkpoint_is_refused(tmp_path):
    with pytest.raises(InputError, match="holds no TensorFlow checkpoint"):
        read_tensorflow_checkpoint(tmp_path)


def test_published_inverse_emor_basis(shared):
    directory = shared / "models/reference/singlehdr_synthetic"
    basis, expected = read_inverse_emor(directory / "invemor.txt"), np.load(directory / "inverse_emor.npz")
    for name in ("g0", "hinv"):
        np.testing.assert_array_equal(basis[f"inverse_emor.{name}"], expected[name])


def test_truncated_inverse_emor_basis_is_refused(tmp_path):
    write_inverse_emor(path := tmp_path / "invemor.txt", np.zeros(1024), np.zeros((1024, 11)))
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match=r"invemor\.txt.*hinv\(11\)"):
        read_inverse_emor(path)

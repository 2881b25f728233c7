"""Writers of the TensorFlow 1 and MatConvNet files in which authors publish their weights."""

import numpy as np
import scipy.io

from hdrbench.inference.tensorflow_bundle import compute_masked_crc

DTYPE_CODES = {"float32": 1, "float64": 2, "int32": 3, "int64": 9, "float16": 19}


def encode_varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + encode_varint(value >> 7)


def encode_message(*fields):
    """Encode (field number, integer or bytes) pairs as a protocol buffer."""
    return b"".join(
        encode_varint(8 * number + 2) + encode_varint(len(value)) + value
        if isinstance(value, bytes)
        else encode_varint(8 * number) + encode_varint(value)
        for number, value in fields
    )


def encode_block(records, compression=b"\0"):
    """Return a table block with its trailer, and its size without the trailer."""
    block = b"".join(
        b"\0" + encode_varint(len(key)) + encode_varint(len(value)) + key + value for key, value in records
    )
    block += bytes(4) + (1).to_bytes(4, "little")
    return block + compression + compute_masked_crc(block + compression).to_bytes(4, "little"), len(block)


def encode_index(records, compression=b"\0"):
    data_block, data_size = encode_block(records, compression)
    index_block, index_size = encode_block([(b"~", encode_varint(0) + encode_varint(data_size))])
    handles = b"".join(map(encode_varint, (0, 0, len(data_block), index_size)))
    return data_block + index_block + handles.ljust(40, b"\0") + bytes.fromhex("57fb808b247547db")


def encode_entry(array, offset):
    shape = encode_message(*((2, encode_message((1, length))) for length in array.shape))
    crc = compute_masked_crc(array.tobytes())
    return encode_message((1, DTYPE_CODES[array.dtype.name]), (2, shape), (4, offset), (5, array.nbytes), (6, crc))


def write_bundle(directory, arrays, prefix="model.ckpt"):
    """Write `arrays` as a bundle with one shard and return the path of its index."""
    directory.mkdir(parents=True, exist_ok=True)
    records = [(b"", encode_message((1, 1)))]
    with (directory / f"{prefix}.data-00000-of-00001").open("wb") as shard:
        for name, array in sorted(arrays.items()):
            records.append((name.encode(), encode_entry(array, shard.tell())))
            shard.write(array.tobytes())
    index_path = directory / f"{prefix}.index"
    index_path.write_bytes(encode_index(records))
    return index_path


def write_inverse_emor(path, mean_curve, components):
    sections = {"B ": np.linspace(0, 1, 1024), "g0 ": mean_curve}
    sections |= {f"hinv({index + 1})": component for index, component in enumerate(components.T)}
    with path.open("w", newline="\r\n") as file:
        for heading, values in sections.items():
            file.write(f"{heading}= \n")
            np.savetxt(file, values.reshape(256, 4), "%.9e")


def write_matconvnet(path, arrays):
    """Write `layers.INDEX.weight` and `.bias` as convolutions, each followed by a layer without weights."""
    layers = []
    for index in range(0, len(arrays), 2):
        weights = np.fromiter([arrays[f"layers.{index}.weight"], arrays[f"layers.{index}.bias"]], object)
        layers += [{"type": "conv", "weights": weights}, {"type": "relu"}]
    scipy.io.savemat(path, {"net": {"layers": np.fromiter(layers, object)}})
    return path

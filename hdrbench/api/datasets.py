"""`hdrbench.load_dataset`."""

from typing import Literal

from hdrbench.data.preparation.pipeline import open_verified_dataset
from hdrbench.errors import InputError
from hdrbench.training.patch_dataset import PatchDataset, SceneDataset
from hdrbench.training.patches import SamplingSettings
from hdrbench.training.training_data import select_training_rows


def load_dataset(
    name: str,
    split: Literal["train", "test"] = "train",
    patch_size: int | None = None,
    seed: int = 0,
    *,
    augment: bool | None = None,
) -> SceneDataset | PatchDataset:
    """Return a split of a prepared dataset as a torch `Dataset`.

    Each item is a dict with `frames` (F, 3, H, W; display-encoded, in [0, 1]), `times` (F; the shortest is 1),
    `truth` (3, H, W; linear RGB) and `scene` (its name). Scenes without a truth are left out, and so are training
    scenes that show the location of a test scene.

    Args:
        name: The prepared dataset. The two samples are prepared on first use.
        split: "train" or "test".
        patch_size: The side of a random square patch, which is new on every access. None gives complete scenes.
        seed: Determines all patches, whatever the number of DataLoader workers.
        augment: Whether patches are flipped and rotated at random. By default, those of "train" are.

    Returns:
        A dataset with one item per scene.

    Raises:
        InputError: The dataset is not prepared, the split has no scene with a truth, or a scene is smaller than
            `patch_size`.

    Example:
        >>> import hdrbench
        >>> item = hdrbench.load_dataset("sample-brackets", "test", patch_size=64)[0]
        >>> tuple(item["frames"].shape), tuple(item["truth"].shape)
        ((3, 3, 64, 64), (3, 64, 64))
    """
    if split not in ("train", "test"):
        raise InputError(f'split must be "train" or "test", got {split!r}')
    if patch_size is not None and not (isinstance(patch_size, int) and patch_size > 0):
        raise InputError(f"patch_size must be a positive integer or None, got {patch_size!r}")
    if not (isinstance(seed, int) and seed >= 0):
        raise InputError(f"seed must be a non-negative integer, got {seed!r}")
    if augment and patch_size is None:
        raise InputError("augment needs patch_size; complete scenes are returned unchanged")

    dataset = open_verified_dataset(name, split)
    rows = (
        select_training_rows(dataset) if split == "train" else [row for row in dataset.select_split(split) if row.truth]
    )
    if not rows:
        raise InputError(f"the split {split!r} of {name} has no scene with a truth; see prepare's --test-share")
    if patch_size is None:
        return SceneDataset(dataset.directory, rows)
    augment = split == "train" if augment is None else augment
    sampling = SamplingSettings(patch=patch_size, flips=augment, rotations=augment)
    return PatchDataset(dataset.directory, rows, sampling, seed)

"""Reading scenes and prediction files, with proof that their bytes are the ones that the keys were computed from."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from hdrbench.data.scene import Scene
from hdrbench.errors import InputError
from hdrbench.evaluation.jobs import SceneContext
from hdrbench.images import read_hdr_image
from hdrbench.images.diagnostics import describe_size_mismatch
from hdrbench.images.types import Image
from hdrbench.inference.cache_keys import compute_prediction_key
from hdrbench.inference.dependencies import get_file_signature
from hdrbench.inference.dependency_observer import UNOBSERVED_THREAD_PREFIX


class VerifiedFiles:
    """Files whose content `verify` has checked, and that are watched for any later write or replacement."""

    def __init__(self, paths: Sequence[Path], verify: Callable[[], None]) -> None:
        self._signatures = {path: get_file_signature(path) for path in paths}
        verify()

    def read[T](self, read: Callable[[], T], paths: Sequence[Path] | None = None) -> T:
        """Return `read()`, which reads `paths`, by default all. Raises InputError if one has changed by then."""
        content = read()
        for path in paths or self._signatures:
            if get_file_signature(path) != self._signatures[path]:
                raise InputError(f"{path} has changed since the run started; run again")
        return content


def verify_scene(scene: SceneContext) -> None:
    """Raise InputError if the scene's files differ from the manifest that the run was planned with."""
    try:
        scene.row.verify_files(scene.directory)
    except InputError as error:
        raise InputError(f"{error} since the run started; run again") from None


def read_verified_scene(scene: SceneContext) -> Scene:
    """Decode a scene. Raises as `verify_scene` does."""
    files = VerifiedFiles(scene.row.list_paths(scene.directory), lambda: verify_scene(scene))
    return files.read(lambda: scene.row.load_scene(scene.directory))


def read_verified_prediction_file(path: Path, expected_key: str, scene: SceneContext) -> Image:
    """Decode the prediction (H, W, 3) of `scene`.

    Raises:
        InputError: The file cannot be decoded, holds NaN or infinity, has another size than the scene, or no longer
            has `expected_key`.
    """

    def verify() -> None:
        if compute_prediction_key([path]) != expected_key:
            raise InputError(f"{path} has changed since the run started; run again")

    return require_scene_size(VerifiedFiles([path], verify).read(lambda: read_hdr_image(path)), path, scene)


def require_scene_size(image: Image, path: Path, scene: SceneContext) -> Image:
    """Return `image`, which was read from `path`. Raises InputError unless it has the size of `scene`."""
    if image.shape != (expected_shape := (scene.row.height, scene.row.width, 3)):
        raise InputError(f"{path} is {describe_size_mismatch(image.shape, expected_shape)}")
    return image


class SceneLoader:
    """Keeps the current scene, or batch of scenes, for all models, and can decode the next in a background thread."""

    def __init__(self) -> None:
        self._current: tuple[SceneContext, Scene] | None = None
        self._prefetched: dict[SceneContext, Future[Scene]] = {}
        self._batch: dict[SceneContext, Scene] = {}
        self._executor = ThreadPoolExecutor(1, UNOBSERVED_THREAD_PREFIX)

    def load_batch(self, scenes: Sequence[SceneContext]) -> list[Scene]:
        """Return the decoded `scenes`, and keep them until the next batch. Raises as `read_verified_scene` does."""
        self._batch = {scene: self._batch.get(scene) or read_verified_scene(scene) for scene in scenes}
        return [self._batch[scene] for scene in scenes]

    def load(self, scene: SceneContext, next_scene: SceneContext | None = None) -> Scene:
        """Return the decoded `scene`, and start to decode `next_scene`. Raises as `read_verified_scene` does."""
        if scene in self._batch:
            return self._batch[scene]
        if self._current is None or self._current[0] != scene:
            future, self._prefetched, self._current = self._prefetched.get(scene), {}, None
            self._current = scene, future.result() if future else read_verified_scene(scene)
        if next_scene and next_scene not in self._prefetched:
            self._prefetched = {next_scene: self._executor.submit(read_verified_scene, next_scene)}
        return self._current[1]

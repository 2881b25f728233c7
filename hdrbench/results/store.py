"""Results on disk: a small checksummed file for each, so that runs can share a home and corruption costs one row."""

import json
import os
import re
import time
import zipfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic import TypeAdapter

from hdrbench.errors import InputError
from hdrbench.files import compute_digest, write_atomically, write_file
from hdrbench.images.types import Image
from hdrbench.inference.dependencies import Dependency, DependencyKind
from hdrbench.paths import get_home_subdirectory
from hdrbench.results.schema import FORMAT, EvaluationRecord, PredictionMetadata, SceneResult

DEFAULT_KEEP_GB = 4.0
_PREDICTION_PATH = re.compile(r"([0-9a-f]{2})/\1[0-9a-f]{30}\.npz")
_PARTIAL_PREDICTION_PATH = re.compile(r"[0-9a-f]{2}/\.[0-9a-f]{32}\.part\.npz")
_PARTIAL_FILE_LIFETIME_SECONDS = 3600  # a younger one may belong to a run that is still writing it
_NPZ_ERRORS = (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile, RuntimeError)


class Prediction(NamedTuple):
    image: Image
    metadata: PredictionMetadata


class _CachedFile(NamedTuple):
    """Sorts in the order of eviction."""

    is_pinned: bool
    modification_time: float
    size: int
    path: Path


@dataclass(frozen=True)
class ResultStore:
    """The `results` directory. A file that is missing or corrupt reads as None, and its content is computed again.

    Every method that reads raises InputError for a file from a newer hdrbench.
    """

    root: Path

    def read_result(self, key: str) -> SceneResult | None:
        content = self._read_json(self._get_path("rows", key))
        return None if content is None else SceneResult(**content)

    def write_result(self, key: str, result: SceneResult) -> None:
        self._write_json(self._get_path("rows", key), asdict(result))

    def read_records(self) -> Iterator[EvaluationRecord]:
        """Yield the latest record of each combination of dataset, protocol and model."""
        adapter = TypeAdapter(EvaluationRecord)
        for path in sorted(self.root.glob("entries/*/[!.]*.json")):
            if content := self._read_json(path):
                yield adapter.validate_python({"format": 1} | content)

    def write_record(self, record: EvaluationRecord) -> None:
        key = compute_digest(record.dataset.name, record.protocol and record.protocol["name"], record.model.name)
        # Unlike asdict, this does not copy the entry of every scene.
        content = vars(record) | {"dataset": vars(record.dataset), "model": vars(record.model)}
        self._write_json(self._get_path("entries", key), content)

    def read_pinned_keys(self) -> set[str]:
        """Return the keys of the predictions that the latest viewer of each dataset shows."""
        contents = map(self._read_json, self.root.glob("shown/*/[!.]*.json"))
        return {key for content in contents if content for key in content["predictions"]}

    def write_pinned_keys(self, dataset_name: str, keys: Collection[str]) -> None:
        self._write_json(self._get_path("shown", compute_digest(dataset_name)), {"predictions": sorted(keys)})

    def list_revisions(self, model_key: str) -> list[str]:
        """Return the revisions of a model that have dependencies stored, the newest first."""
        return sorted((path.name for path in (self.root / "dependencies" / model_key).glob("[0-9]*")), reverse=True)

    def read_dependencies(self, model_key: str, revision: str) -> list[Dependency] | None:
        """Return all that was appended to a revision; None if nothing was, or if any part is corrupt."""
        dependencies = []
        for path in (self.root / "dependencies" / model_key / revision).glob("[!.]*.json"):
            if (content := self._read_json(path)) is None:
                return None
            dependencies += [Dependency(DependencyKind(kind), *fields) for kind, *fields in content["dependencies"]]
        return dependencies or None

    def append_dependencies(self, model_key: str, revision: str, dependencies: Sequence[Dependency]) -> None:
        """Add to a revision. Each call writes a file of its own, so concurrent workers need no lock."""
        content = {"dependencies": sorted(dependencies)}
        self._write_json(self.root / "dependencies" / model_key / revision / f"{compute_digest(content)}.json", content)

    def read_operation_count(self, key: str) -> float | None:
        """Return the multiply-accumulates per pixel that were stored under `key`."""
        content = self._read_json(self._get_path("operations", key))
        return content["macs_per_pixel"] if content else None

    def write_operation_count(self, key: str, macs_per_pixel: float) -> None:
        self._write_json(self._get_path("operations", key), {"macs_per_pixel": macs_per_pixel})

    def has_prediction(self, key: str) -> bool:
        return self._get_path("predictions", key, ".npz").is_file()

    def read_prediction(self, key: str) -> Prediction | None:
        path = self._get_path("predictions", key, ".npz")
        with suppress(*_NPZ_ERRORS), path.open("rb") as file, np.load(file) as arrays:
            return Prediction(arrays["image"], PredictionMetadata(**json.loads(str(arrays["facts"]))))
        return None

    def write_prediction(self, key: str, prediction: Prediction) -> int:
        """Cache a prediction, and return the size of its file in bytes."""
        with write_atomically(self._get_path("predictions", key, ".npz")) as path, path.open("wb") as file:
            np.savez(file, image=prediction.image, facts=json.dumps(asdict(prediction.metadata)))
            return file.tell()

    def evict_predictions(self, max_bytes: float, pinned_keys: Collection[str]) -> int:
        """Delete cached predictions until they take at most `max_bytes`, and return the bytes that they take.

        The oldest go first, and `pinned_keys` go last. A file that is not named by a key is never touched.
        """
        files = []
        for path in self.root.glob("predictions/*/*.npz"):
            relative_path = f"{path.parent.name}/{path.name}"
            with suppress(FileNotFoundError):  # another run may be evicting too
                status = path.stat()
                if _PREDICTION_PATH.fullmatch(relative_path):
                    files.append(_CachedFile(path.stem in pinned_keys, status.st_mtime, status.st_size, path))
                is_old = time.time() - status.st_mtime > _PARTIAL_FILE_LIFETIME_SECONDS
                if is_old and _PARTIAL_PREDICTION_PATH.fullmatch(relative_path):
                    path.unlink()
        total_bytes = sum(file.size for file in files)
        for file in sorted(files):
            if total_bytes <= max_bytes:
                break
            file.path.unlink(missing_ok=True)
            total_bytes -= file.size
        return total_bytes

    def _get_path(self, subdirectory: str, key: str, suffix: str = ".json") -> Path:
        return Path(self.root, subdirectory, key[:2], key + suffix)

    def _read_json(self, path: Path) -> dict[str, Any] | None:
        try:
            document = json.loads(path.read_bytes())
            file_format, content = int(document["format"]), dict(document["content"])
            is_intact = document["digest"] == compute_digest(file_format, content)
        except OSError, ValueError, KeyError, TypeError, OverflowError, RecursionError:
            return None
        if is_intact and file_format > FORMAT:
            raise InputError(f"{path} has format {file_format}, from a newer hdrbench; upgrade to open it")
        return content if is_intact else None

    def _write_json(self, path: Path, content: dict[str, Any]) -> None:
        write_file(path, json.dumps({"format": FORMAT, "content": content, "digest": compute_digest(FORMAT, content)}))


def open_store() -> ResultStore:
    """Return the store of the home directory."""
    return ResultStore(get_home_subdirectory("results"))


def get_prediction_cache_limit() -> float:
    """Return how many bytes cached predictions may take. Raises InputError if `HDRBENCH_KEEP_GB` is invalid."""
    value = os.environ.get("HDRBENCH_KEEP_GB") or str(DEFAULT_KEEP_GB)
    with suppress(ValueError):
        if float(value) >= 0:
            return float(value) * 1e9
    raise InputError(f"HDRBENCH_KEEP_GB must be a number of gigabytes, got {value!r}")

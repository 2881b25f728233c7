"""The `--out` directory, in which hdrbench replaces or deletes only files that it wrote."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from hdrbench.console import format_names, print_message
from hdrbench.errors import InputError
from hdrbench.files import compute_file_digest, write_file

MANIFEST_NAME = ".hdrbench-manifest.jsonl"
REPORT_FILE_NAMES = (
    "leaderboard.md",
    "leaderboard.tex",
    "leaderboard.csv",
    "scenes.csv",
    "conditions.csv",
    "index.html",
)
ANY_DIGEST = "*"
SIGNATURE_SIZE = 4096

# The start of each generated file. It identifies a file that the manifest does not list: one that was checked out
# from version control, copied without hidden files, or written by hdrbench 0.1.
_SIGNATURES = {
    "leaderboard.md": rb"# Leaderboard\r?\n\r?\n## (?:Notes\r?\n|[^\n]*, (?:protocol |no truth))",
    "leaderboard.tex": rb"% Needs \\usepackage\{booktabs\}\r?\n",
    "leaderboard.csv": rb"dataset,protocol,model,[^\n]*rank,status,scenes,scored,overlap,",
    "scenes.csv": rb"dataset,protocol,model,scene,group,[^\n]*failure,trained_on,",
    "conditions.csv": rb"condition,dataset,protocol,model,[^\n]*rank,status,scenes,scored,overlap,",
    "index.html": rb"<!doctype html>.{0,300}<title>hdrbench report</title>",
    "run.json": rb'\{\s*"generator": "hdrbench',
    "check.md": rb"# Gate (?:passed|failed)\r?\n\r?\n(?:All )?[0-9]",
    "check.xml": rb'<\?xml .{0,300}<testsuite [^>]*name="hdrbench check"',
    "crops-*.png": rb"\x89PNG.{0,200}tEXtSoftware\0hdrbench",
    "viewer/*.js": rb'receive(?:Image|Picture)\("[0-9a-f]{32}", ',
}


def get_figure_name(dataset_name: str, *, has_truth: bool = True) -> str:
    """Return the file name of a dataset's comparison figure."""
    return f"crops-{dataset_name}{'' if has_truth else '-no-truth'}.png"


class OutputDirectory:
    """A directory of reports, with an append-only manifest of the files that hdrbench wrote to it.

    File names are relative to `path`, with forward slashes. A manifest line is appended before its file is written,
    so neither an interrupted run nor a concurrent one leaves a file unlisted.

    Args:
        path: The directory. It is created if it does not exist.

    Raises:
        InputError: `path` is a file.
    """

    def __init__(self, path: Path) -> None:
        if path.exists() and not path.is_dir():
            raise InputError(f"{path} is a file; --out takes a directory")
        path.mkdir(parents=True, exist_ok=True)
        self.path = path
        self._digests: dict[str, set[str]] = defaultdict(set)
        self._read_manifest()
        self._unlisted_images = set() if self._digests else self._find_unlisted_images()

    def check_writable(self, names: Iterable[str]) -> None:
        """Verify that each of `names` is absent or was written by hdrbench. Nothing is changed.

        Raises:
            InputError: Writing one of `names` would replace another program's file.
        """
        self._read_manifest()
        if conflicts := dict.fromkeys(path for name in names if (path := self._find_conflict(name))):
            raise InputError(
                f"{format_names(conflicts)}: not written by hdrbench, and would be replaced; "
                "move or delete it, or pass another --out"
            )

    def check_reports_writable(self, dataset_names: Iterable[str] = ()) -> None:
        """Call `check_writable` with every file that `write_reports` may write for `dataset_names`."""
        figures = [get_figure_name(name, has_truth=flag) for name in dataset_names for flag in (True, False)]
        self.check_writable([*REPORT_FILE_NAMES, *figures, "viewer/image.js"])

    def reserve(self, names: Iterable[str]) -> None:
        """Check `names` and list them as hdrbench's, for files that worker processes will write."""
        names = list(names)
        self.check_writable(names)
        self._record((name, ANY_DIGEST) for name in names)

    def write(self, name: str, content: str | bytes) -> None:
        """Write a file atomically. If a generated file has been edited, the edited version is kept in `edited/`.

        Raises:
            InputError: `name` exists and was not written by hdrbench.
        """
        self.check_writable([name])
        path = self.path / name
        data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
        if path.is_file():
            old_digest = compute_file_digest(path)
            if self._digests[name] and self._digests[name].isdisjoint({old_digest, ANY_DIGEST}):
                backup = self.path / "edited" / f"{path.stem}-{old_digest[:8]}{path.suffix}"
                write_file(backup, path.read_bytes())
                print_message(f"{path} was changed after hdrbench wrote it; that version is kept as {backup}")
            self._record([(name, old_digest)])
        self._record([(name, hashlib.sha256(data).hexdigest())])
        write_file(path, data)

    def remove(self, name: str) -> None:
        """Delete a file if hdrbench wrote it and it is unedited. Any other file is left unchanged."""
        path = self.path / name
        with suppress(FileNotFoundError):  # a concurrent run may delete it first
            if path.is_file() and (self._is_listed(name) if self._digests[name] else self._has_signature(name)):
                path.unlink()

    def _find_conflict(self, name: str) -> Path | None:
        path = self.path / name
        for parent in Path(name).parents:
            if (self.path / parent).is_file():
                return self.path / parent
        if not path.exists() or (path.is_file() and (self._has_signature(name) or self._is_listed(name))):
            return None
        return path

    def _is_listed(self, name: str) -> bool:
        digests = self._digests[name]
        if ANY_DIGEST in digests or name in self._unlisted_images:
            return True
        return bool(digests) and compute_file_digest(self.path / name) in digests

    def _has_signature(self, name: str) -> bool:
        path = self.path / name
        signature = next((value for pattern, value in _SIGNATURES.items() if Path(name).full_match(pattern)), None)
        if signature is None or not path.is_file():
            return False
        with path.open("rb") as file:
            if re.match(signature, file.read(SIGNATURE_SIZE), re.DOTALL):
                return True
        # hdrbench 0.1 did not sign its figures, but kept a copy of each in `viewer/`.
        copies = self.path.glob("viewer/*.png") if path.suffix == ".png" else ()
        return any(copy.read_bytes() == path.read_bytes() for copy in copies)

    def _find_unlisted_images(self) -> set[str]:
        """Return the predictions and previews in `images/` of a report that has no manifest."""
        if not self._has_signature("index.html"):
            return set()
        pairs = ((path, path.with_suffix(".jpg")) for path in self.path.glob("images/*/*/**/*.exr"))
        return {path.relative_to(self.path).as_posix() for pair in pairs if pair[1].is_file() for path in pair}

    def _read_manifest(self) -> None:
        with suppress(FileNotFoundError):
            for line in (self.path / MANIFEST_NAME).read_bytes().splitlines():
                with suppress(ValueError, TypeError):  # a line that a full disk truncated
                    name, digest = json.loads(line)
                    self._digests[name].add(digest)

    def _record(self, entries: Iterable[tuple[str, str]]) -> None:
        entries = [*entries, *((name, ANY_DIGEST) for name in self._unlisted_images)]
        self._unlisted_images = set()
        with (self.path / MANIFEST_NAME).open("ab", buffering=0) as manifest:
            for name, digest in entries:
                if digest not in self._digests[name]:
                    self._digests[name].add(digest)
                    manifest.write(b"\n" + json.dumps([name, digest]).encode())

"""Downloads that resume and retry, and that are kept only after their content has been validated."""

import errno
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path

import requests
from filelock import FileLock
from rich.filesize import decimal as format_bytes
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from hdrbench.catalog.cards import Download
from hdrbench.console import track_progress
from hdrbench.errors import InputError
from hdrbench.files import compute_file_digest, write_file
from hdrbench.version import __version__

MAX_ATTEMPTS = 4
INITIAL_RETRY_SECONDS = 1.0
MAX_RETRY_SECONDS = 300
_TIMEOUT_SECONDS = (15, 60)  # to connect, and between bytes
_CHUNK_BYTES = 2**16
_RETRYABLE_CLIENT_ERRORS = (
    HTTPStatus.REQUEST_TIMEOUT,
    HTTPStatus.RANGE_NOT_SATISFIABLE,
    HTTPStatus.TOO_MANY_REQUESTS,
)


def require_disk_space(directory: Path, byte_count: int, purpose: str) -> None:
    """Raise OSError with ENOSPC unless the disk of `directory` has `byte_count` bytes free."""
    free_bytes = shutil.disk_usage(directory).free
    if byte_count > free_bytes:
        message = f"{purpose} needs {format_bytes(byte_count)}, but {directory} has {format_bytes(free_bytes)} free"
        raise OSError(errno.ENOSPC, message)


def fetch_download(download: Download, directory: Path, validate: Callable[[Path], object] | None = None) -> Path:
    """Download a file into `directory`, unless a valid copy is there.

    Args:
        download: The URL and any hashes.
        directory: Where the file and its bookkeeping files are kept.
        validate: Opens a new file as its consumer will, and raises InputError if that fails.

    Returns:
        The path of the file.

    Raises:
        InputError: The transfer failed or the content is invalid. Invalid content is deleted.
    """
    path = directory / download.file_name
    partial_path, record_path = (path.with_name(f".{path.name}.{suffix}") for suffix in ("partial", "validated"))

    def accept_or_delete() -> Path:
        try:
            _reject_error_page(path)
            download.verify_hashes(path)
            sha256 = compute_file_digest(path)
            if record_path.is_file() and record_path.read_bytes() != sha256.encode():
                raise InputError("it has changed since it was downloaded")
            if validate and not record_path.is_file():
                validate(path)
        except InputError:
            path.unlink()
            raise
        write_file(record_path, sha256)
        return path

    directory.mkdir(parents=True, exist_ok=True)
    with FileLock(directory / ".lock"):
        if path.is_file():
            with suppress(InputError):
                return accept_or_delete()
        record_path.unlink(missing_ok=True)
        _transfer_with_retries(download, partial_path)
        partial_path.replace(path)
        try:
            return accept_or_delete()
        except InputError as error:
            cause = str(error).removeprefix(f"{path}: ")
            raise InputError(f"{download.url} did not give the expected file: {cause}") from None


def _reject_error_page(path: Path) -> None:
    with path.open("rb") as file:
        prefix = file.read(512).lstrip(b"\xef\xbb\xbf \t\r\n")
    if not prefix:
        raise InputError("it is empty")
    if prefix.startswith((b"<", b"{")) and b"\0" not in prefix:
        raise InputError("it is a web page or an error message, perhaps a login")


def _transfer_with_retries(download: Download, partial_path: Path) -> None:
    """Retry with exponential backoff. An attempt that received new bytes resets the count of failures."""
    failure_count, max_size = 0, 0
    while True:
        try:
            return _transfer(download, partial_path)
        except requests.RequestException as error:
            size = partial_path.stat().st_size if partial_path.exists() else 0
            failure_count = 1 if size > max_size else failure_count + 1
            max_size = max(max_size, size)
            delay = max(INITIAL_RETRY_SECONDS * 2 ** (failure_count - 1), _get_requested_delay(error))
            if failure_count == MAX_ATTEMPTS or delay > MAX_RETRY_SECONDS or not _is_retryable(error):
                raise InputError(f"{download.url} could not be downloaded: {_describe_failure(error)}") from None
            time.sleep(delay)


def _get_requested_delay(error: requests.RequestException) -> float:
    """Return the seconds that the response's Retry-After header asks for, or 0."""
    if error.response is not None:
        with suppress(InvalidHeader):
            return Retry().parse_retry_after(error.response.headers.get("Retry-After", "0"))
    return 0


def _is_retryable(error: requests.RequestException) -> bool:
    if error.response is None:
        return not isinstance(error, requests.exceptions.SSLError) or "CERTIFICATE" not in str(error)
    status = error.response.status_code
    return status >= HTTPStatus.INTERNAL_SERVER_ERROR or status in _RETRYABLE_CLIENT_ERRORS


def _describe_failure(error: requests.RequestException) -> str:
    if error.response is not None:
        delay = _get_requested_delay(error)
        return f"the server answered {error.response.status_code}" + (f"; retry in {delay:.0f} s" if delay else "")
    if isinstance(error, requests.exceptions.SSLError):
        return "TLS failed or its certificate is not trusted; REQUESTS_CA_BUNDLE can name a file of trusted ones"
    if isinstance(error, requests.exceptions.ProxyError):
        return "the proxy refused the connection; check HTTP_PROXY and HTTPS_PROXY"
    return "the host is unreachable or closed the connection"


def _transfer(download: Download, partial_path: Path) -> None:
    """Make one request, which resumes `partial_path` if the file on the server is unchanged."""
    validator_path = partial_path.with_suffix(".version")
    offset = partial_path.stat().st_size if partial_path.exists() else 0
    headers = {"User-Agent": f"hdrbench/{__version__}", "Accept-Encoding": "identity"}
    if offset:
        headers["Range"] = f"bytes={offset}-"
        if validator_path.exists() and (validator := validator_path.read_text()):
            headers["If-Range"] = validator
    with requests.get(download.url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS) as response:
        if response.status_code == HTTPStatus.RANGE_NOT_SATISFIABLE:
            if response.headers.get("Content-Range") == f"bytes */{offset}":  # the partial file is complete
                return
            partial_path.unlink(missing_ok=True)
        if response.status_code not in (HTTPStatus.OK, HTTPStatus.PARTIAL_CONTENT):
            raise requests.HTTPError(response=response)
        content_length = response.headers.get("Content-Length", "")
        byte_count = int(content_length) if content_length.isdecimal() else 0
        require_disk_space(partial_path.parent, byte_count, f"downloading {download.file_name}")
        with partial_path.open("ab" if response.status_code == HTTPStatus.PARTIAL_CONTENT else "wb") as file:
            write_file(validator_path, _select_range_validator(response))
            label = f"{download.file_name} ({format_bytes(byte_count)})"
            chunks = response.iter_content(_CHUNK_BYTES)
            file.writelines(track_progress(chunks, label, byte_count / _CHUNK_BYTES or None))
    validator_path.unlink(missing_ok=True)


def _select_range_validator(response: requests.Response) -> str:
    """Return the value for If-Range, which must not be a weak ETag (RFC 9110, section 13.1.5)."""
    etag = response.headers.get("ETag", "")
    return etag if etag and not etag.startswith("W/") else response.headers.get("Last-Modified", "")

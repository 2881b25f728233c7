import hashlib
import io
import shutil
import socket
import ssl
import subprocess
import tarfile
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import Reply, make_radiance, serve_files, write_pair

from hdrbench import InputError, write_image
from hdrbench.catalog import archives, download
from hdrbench.catalog.cards import Download

CONTENT = bytes(range(256)) * 2048


@pytest.fixture(autouse=True)
def delays(monkeypatch):
    """The seconds that the downloader would have slept."""
    recorded = []
    monkeypatch.setattr(download, "time", SimpleNamespace(sleep=recorded.append))
    return recorded


@pytest.fixture
def pairs_archive():
    for seed in range(2):
        write_pair(f"pairs/LDR_in/s{seed}.png", f"pairs/HDR_gt/s{seed}.exr", seed)
    return Path(shutil.make_archive("pairs", "zip", "pairs")).read_bytes()


def write_dataset_card(url, source="pairs"):
    Path("web.toml").write_text(f'kind = "dataset"\nsource = "{source}"\ndownloads = [{{ url = "{url}" }}]')


def test_a_download_resumes_retries_and_is_not_repeated(tmp_path):
    with serve_files({"/a.bin": CONTENT}, faults=[503, "cut"]) as (address, requests):
        item = Download(url=f"{address}/a.bin", sha256=hashlib.sha256(CONTENT).hexdigest())
        assert download.fetch_download(item, tmp_path).read_bytes() == CONTENT
        assert download.fetch_download(item, tmp_path).read_bytes() == CONTENT
    assert [headers["Range"] for _, headers in requests] == [None, None, f"bytes={len(CONTENT) // 2}-"]


def test_a_file_that_changes_on_disk_is_downloaded_again(tmp_path):
    with serve_files({"/a.bin": CONTENT}) as (address, _):
        download.fetch_download(Download(url=f"{address}/a.bin"), tmp_path).write_bytes(b"corrupt")
        assert download.fetch_download(Download(url=f"{address}/a.bin"), tmp_path).read_bytes() == CONTENT


@pytest.mark.parametrize("fault", ["truncated", "empty", "json", "script", "accepted", "corrupt"])
def test_a_bad_download_is_never_kept(cli, pairs_archive, fault):
    reply = {
        "truncated": Reply(body=pairs_archive[:5000]),
        "empty": Reply(),
        "json": Reply(body=b'{"error":"quota exceeded"}'),
        "script": Reply(body=b"<script>login()</script>"),
        "accepted": Reply(202),
        "corrupt": Reply(body=pairs_archive[:500] + bytes(50) + pairs_archive[550:]),
    }[fault]
    with serve_files({"/set.zip": pairs_archive}, faults=[reply]) as (address, requests):
        write_dataset_card(f"{address}/set.zip")
        assert f"{address}/set.zip" in cli("prepare web.toml", status=2).err
        assert "2 test scenes" in cli("prepare web.toml").out
    assert len(requests) == 2


def test_a_truncated_image_is_never_kept(cli):
    write_image("a.hdr", make_radiance(0))
    content = Path("a.hdr").read_bytes()
    with serve_files({"/a.hdr": content}, faults=[Reply(body=content[:900])]) as (address, _):
        write_dataset_card(f"{address}/a.hdr", "radiance")
        cli("prepare web.toml --crops 1", status=2)
        cli("prepare web.toml --crops 1")


def test_retry_after_is_honoured_up_to_a_limit(tmp_path, delays):
    faults = [Reply(429, {"Retry-After": "3600"}), Reply(429, {"Retry-After": "20"})]
    with serve_files({"/a.bin": CONTENT}, faults) as (address, _):
        with pytest.raises(InputError, match="retry in 3600 s"):
            download.fetch_download(Download(url=f"{address}/a.bin"), tmp_path)
        assert download.fetch_download(Download(url=f"{address}/a.bin"), tmp_path).read_bytes() == CONTENT
    assert delays == [20]


def test_a_weak_etag_is_not_sent_as_if_range(tmp_path):
    date = "Wed, 01 Jan 2025 00:00:00 GMT"
    headers = {"Content-Length": len(CONTENT), "ETag": 'W/"1"', "Last-Modified": date}
    with serve_files({"/a.bin": CONTENT}, [Reply(200, headers, CONTENT[: 2**17])]) as (address, requests):
        assert download.fetch_download(Download(url=f"{address}/a.bin"), tmp_path).read_bytes() == CONTENT
    assert requests[1][1]["If-Range"] == date


def test_a_complete_partial_file_is_kept(tmp_path):
    (tmp_path / ".a.bin.partial").write_bytes(CONTENT)
    with serve_files({}, [Reply(416, {"Content-Range": f"bytes */{len(CONTENT)}"})]) as (address, _):
        assert download.fetch_download(Download(url=f"{address}/a.bin"), tmp_path).read_bytes() == CONTENT


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to create a certificate")
def test_an_untrusted_certificate_is_named(tmp_path):
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=127.0.0.1 -keyout key.pem -out certificate.pem"
    subprocess.run(command.split(), check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("certificate.pem", "key.pem")
    with serve_files({}, tls_context=context) as (address, _), pytest.raises(InputError, match="REQUESTS_CA_BUNDLE"):
        download.fetch_download(Download(url=f"{address}/a.bin"), tmp_path)


@pytest.mark.parametrize(
    ("path", "extra_keys", "cause"),
    [
        ("absent", "", "answered 404"),
        ("login", "", "web page"),
        ("a.bin", ', sha256 = "00"', "SHA-256"),
        ("", "", "unreachable"),
    ],
)
def test_a_failure_names_the_homepage_and_the_from_option(cli, path, extra_keys, cause):
    files = {"/a.bin": CONTENT, "/login": b"\n<!DOCTYPE html><form>"}
    with serve_files(files) as (address, _), socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        url = f"{address}/{path}" if path else f"http://127.0.0.1:{closed_socket.getsockname()[1]}/a.zip"
        Path("mine.toml").write_text(f'extends = "sen"\ndownloads = [{{ url = "{url}"{extra_keys} }}]')
        message = cli("prepare mine.toml", status=2).err
    assert message.startswith("mine: licence:")
    assert all(part in message for part in (cause, "web.ece.ucsb.edu", "--from"))


def test_a_full_disk_is_detected_first_and_gives_status_1(cli, pairs_archive, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with serve_files({"/set.zip": pairs_archive}) as (address, _):
        write_dataset_card(f"{address}/set.zip")
        assert "has 1.0 kB free" in cli("prepare web.toml", status=1).err
    assert "has 1.0 kB free" in cli("prepare pairs-folder --from pairs.zip --as mine", status=1).err


def test_an_archive_of_archives_is_extracted(cli, pairs_archive):
    with zipfile.ZipFile("outer.zip", "w") as archive:
        archive.writestr("drive/pairs.zip", pairs_archive)
    assert "2 test scenes" in cli("prepare pairs-folder --from outer.zip --as mine").out


@pytest.mark.parametrize("name", ["../out", "a/../../out", "..\\out", "{}/out"])
def test_no_member_is_written_outside_its_directory(tmp_path, name):
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr(zipfile.ZipInfo(name.format(tmp_path)), b"x")
    with pytest.raises(InputError, match="outside"):
        archives.extract_archive(Path("a.zip"))
    assert not list(tmp_path.rglob("out"))


def test_symbolic_links_are_not_extracted(tmp_path):
    with tarfile.open("a.tar.gz", "w:gz") as archive:
        link = tarfile.TarInfo("link")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
        archive.addfile(link)
        archive.addfile(tarfile.TarInfo("link/out"), io.BytesIO())
    assert (archives.extract_archive(Path("a.tar.gz")) / "link/out").is_file()
    assert not (tmp_path / "out").exists()


def test_truncated_and_oversized_archives_are_refused(monkeypatch, pairs_archive):
    Path("truncated.zip").write_bytes(pairs_archive[:999])
    with pytest.raises(InputError, match=r"truncated\.zip: not a complete"):
        archives.extract_archive(Path("truncated.zip"))
    monkeypatch.setattr(archives, "MAX_BYTES", 1000)
    with pytest.raises(InputError, match="past the limit"):
        archives.extract_archive(Path("pairs.zip"))

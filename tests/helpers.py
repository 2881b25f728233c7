"""Small images, directories and servers for the tests."""

import csv
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import safetensors.torch
import torch

import hdrbench
from hdrbench.catalog.model_card import ModelCard
from hdrbench.catalog.registry import find_card
from hdrbench.catalog.weights import has_weights
from hdrbench.inference.loading import construct_entry

ROOT = Path(__file__).resolve().parents[1]
COMMAND = [sys.executable, "-m", "hdrbench"]


def make_radiance(seed, height=48, width=64):
    """A textured image of about ten stops, with its maximum at 1."""
    rng = np.random.default_rng(seed)
    stops = cv2.resize(rng.normal(0, 1.6, (8, 8)), (width, height), interpolation=cv2.INTER_CUBIC)[..., None]
    image = 2 ** (stops + rng.normal(0, 0.1, (height, width, 3)))
    return (image / image.max()).astype(np.float32)


def expose_frame(image, time=1):
    return np.minimum(image * np.float32(time), 1) ** np.float32(1 / 2.2)


def write_bracket(directory, seed=0, stops=(0, 2, 4), names=None, listing="exposure.txt", truth="HDRImg.hdr"):
    image = make_radiance(seed)
    for index, stop in enumerate(stops):
        name = names[index] if names else f"{index + 1}.tif"
        hdrbench.write_image(directory / name, expose_frame(image, 2.0 ** (stop - min(stops))))
    if listing:
        (directory / listing).write_text("".join(f"{stop}\n" for stop in stops))
    if truth:
        hdrbench.write_image(directory / truth, image)
    return directory


def write_pair(frame, truth, seed=0):
    hdrbench.write_image(frame, expose_frame(make_radiance(seed), 4), bits=8)
    hdrbench.write_image(truth, make_radiance(seed))


def read_csv(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def read_leaderboard(out="reports"):
    return {row["model"]: row for row in read_csv(Path(out, "leaderboard.csv"))}


def read_tree_bytes(directory, skip=("set.json", ".set.json")):
    return {
        p.relative_to(directory): p.read_bytes() for p in directory.rglob("*") if p.is_file() and p.name not in skip
    }


def write_model_card(name, body, extra=""):
    """A user's card and class in the working directory. `body` is that of predict(self, frames, times)."""
    source = f"import os, time\nimport numpy as np\nclass Net:\n  def predict(self, frames, times):\n    {body}\n"
    Path(f"{name}.py").write_text(source)
    Path(f"{name}.toml").write_text(f'kind = "model"\nentry = "{name}.py:Net"\n{extra}')
    return f"{name}.toml"


def wait_until(condition, process=None):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline and (process is None or process.poll() is None)
        time.sleep(0.01)


def start_command(line):
    return subprocess.Popen(
        [*COMMAND, *line.split()],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits "ignore"
    )


class Reply(NamedTuple):
    """A literal response. Without a Content-Length header, the end of the connection ends its body."""

    status: int = 200
    headers: dict | None = None
    body: bytes = b""


@contextmanager
def serve_files(files, faults=(), tls_context=None):
    """Serve `files` (path to bytes) on loopback, with Range. Yields the address and each request's path and headers.

    Each of `faults` replaces one response: a `Reply`, a status code, or "cut" to close the connection halfway.
    """
    requests, pending_faults = [], list(faults)

    def build_reply(path, range_header):
        fault, content = pending_faults.pop(0) if pending_faults else None, files.get(path)
        if isinstance(fault, Reply):
            return fault
        if content is None or isinstance(fault, int):
            return Reply(fault or 404)
        offset = int((range_header or "bytes=0-").removeprefix("bytes=").removesuffix("-"))
        body = content[offset : len(content) // 2 if fault == "cut" else None]
        return Reply(206 if offset else 200, {"Content-Length": len(content) - offset}, body)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append((self.path, self.headers))
            reply = build_reply(self.path, self.headers["Range"])
            self.send_response(reply.status)
            for name, value in (reply.headers or {}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(reply.body)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls_context:
            server.socket = tls_context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"{'https' if tls_context else 'http'}://127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()


def ensure_weights(name):
    """Return the id or, if its weights are not installed, a card with random ones and a scale of its own."""
    card = find_card(ModelCard, name)
    if has_weights(card):
        return name
    torch.manual_seed(0)
    safetensors.torch.save_file(construct_entry(card, card.options).state_dict(), f"{name}.safetensors")
    path = Path(f"{name}-stand-in.toml")
    path.write_text(
        f'extends = "{name}"\nscale = "own"\nrun_options.tile = "auto"\nweights.file = "{name}.safetensors"'
    )
    return str(path)

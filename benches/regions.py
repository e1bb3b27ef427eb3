#!/usr/bin/env python3
"""Reads patches and extracts regions beside pyvips, OpenSlide, libvips and GDAL, and prints each.

usage: regions.py [RUNS]

Needs `vips` and `gdal_translate`, and the Python packages pyvips and openslide-python. Each figure is
the best of RUNS, 3 by default.
"""

import http.server
import importlib
import json
import os
import random
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import ClassVar

ROOT = Path(__file__).resolve().parent.parent
WIDTH, HEIGHT, SIDE, PATCHES, LATENCY = 32400, 24300, 224, 4096, 0.05


def measure(command: list[str]) -> tuple[float, float, str]:
    """Seconds, peak MB, and what it printed."""
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        printed = child.stdout.read() if child.stdout else ""
        _, status, usage = os.wait4(child.pid, 0)
    if status != 0:
        sys.exit(f"{command} failed")
    return time.perf_counter() - started, usage.ru_maxrss / 1e3, printed


def read_patches(peer: str, path: str) -> None:
    """Runs in a process of its own, and prints what `patches.rs` does."""
    library = importlib.import_module(peer)
    slide = library.Image.new_from_file(path) if peer == "pyvips" else library.OpenSlide(path)
    region = library.Region.new(slide) if peer == "pyvips" else None
    started, used = time.perf_counter(), time.process_time()
    for _ in range(PATCHES):
        x, y = random.randrange(WIDTH - SIDE), random.randrange(HEIGHT - SIDE)
        if region:
            region.fetch(x, y, SIDE, SIDE)
        else:
            slide.read_region((x, y), 0, (SIDE, SIDE)).convert("RGB")
    print(PATCHES / (time.perf_counter() - started), PATCHES / (time.process_time() - used))


class SlowFiles(http.server.SimpleHTTPRequestHandler):
    """Serves ranges of the files of the working directory, each after a delay."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    requests: ClassVar[list[str]] = []

    def do_HEAD(self) -> None:
        self.requests.append(self.path)
        time.sleep(LATENCY)
        super().do_HEAD()

    def do_GET(self) -> None:
        self.requests.append(self.path)
        time.sleep(LATENCY)
        path = Path(self.path[1:])
        if not path.is_file():
            return self.send_error(404)
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        with path.open("rb") as file:
            body = os.pread(file.fileno(), last + 1 - first, first)
        self.send_response(206)
        self.send_header(
            "Content-Range", f"bytes {first}-{first + len(body) - 1}/{path.stat().st_size}"
        )
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 128


def build() -> dict[str, str]:
    """Where each program is."""
    targets = "--bin miptail --bench patches --features remote --message-format json"
    command = ["cargo", "build", "--quiet", "--release", *targets.split()]
    lines = subprocess.run(
        command, cwd=ROOT, check=True, stdout=subprocess.PIPE
    ).stdout.splitlines()
    built = (message for message in map(json.loads, lines) if message.get("executable"))
    return {message["target"]["name"]: message["executable"] for message in built}


def main(runs: int) -> None:
    programs = build()
    tiles = "tile,tile-width=256,tile-height=256,pyramid,compression=jpeg,Q=85"
    for line in [
        f"vips replicate {ROOT}/assets/bmng.jpg slide.tif[{tiles}] 6 9",
        f"vips crop slide.tif level.tif[{tiles}] 0 0 7770 5934",
        "gdal_translate -q -of COG -co COMPRESS=JPEG -srcwin 0 0 21600 10800 -a_srs EPSG:4326 slide.tif cog.tif",
    ]:
        subprocess.run(line.split(), check=True)

    readers = {"miptail": [programs["patches"], "slide.tif"]}
    readers |= {
        peer: [sys.executable, __file__, peer, "slide.tif"] for peer in ["pyvips", "openslide"]
    }
    for name, command in readers.items():
        results = [measure(command) for _ in range(runs)]
        rate, peak = max((float(printed.split()[1]), peak) for _, peak, printed in results)
        print(f"patches   {name:16}{rate:6.0f} a CPU second {peak:5.0f} MB")

    server = Server(("127.0.0.1", 0), SlowFiles)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url, ours = (
        f"http://127.0.0.1:{server.server_port}/cog.tif",
        f"{programs['miptail']} extract -q",
    )
    os.environ["GDAL_DISABLE_READDIR_ON_OPEN"] = "EMPTY_DIR"
    for work, name, line in [
        ("level", "miptail", f"{ours} level.tif -o out.tif"),
        ("level", "vips, deflate", "vips copy level.tif out.tif[tile,compression=deflate]"),
        ("level", "miptail, none", f"{ours} level.tif -o out.tif --compression none"),
        ("level", "vips, none", "vips copy level.tif out.tif"),
        ("COG", "miptail", f"{ours} {url} --region 9000,3000,4096,4096 -o out.tif"),
        (
            "COG",
            "gdal_translate",
            f"gdal_translate -q -srcwin 9000 3000 4096 4096 /vsicurl/{url} out.tif",
        ),
    ]:
        SlowFiles.requests.clear()
        seconds, peak, _ = min(measure(line.split()) for _ in range(runs))
        size, requests = Path("out.tif").stat().st_size / 1e6, len(SlowFiles.requests) // runs
        print(
            f"{work:10}{name:16}{seconds:6.2f} s {peak:5.0f} MB, {size:4.0f} MB written, {requests} requests"
        )


if __name__ == "__main__":
    if len(sys.argv) == 3:
        read_patches(*sys.argv[1:])
    else:
        with tempfile.TemporaryDirectory() as scratch:
            os.chdir(scratch)
            main(int(sys.argv[1]) if sys.argv[1:] else 3)

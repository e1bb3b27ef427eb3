#!/usr/bin/env python3
"""Reads and bakes a 21600x10800 picture beside OpenSlide and libvips, and prints both.

usage: peers.py [RUNS]

Needs `vips` and libopenslide. Each figure is the best of RUNS, 2 by default.
"""

import ctypes
import ctypes.util
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
WIDTH, HEIGHT, TILE = 21600, 10800, 256


def measure(command: list[str], output: Path) -> tuple[float, float, float]:
    """Seconds, peak MiB, and MB written."""
    started = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawnp(command[0], command, os.environ), 0)
    if status != 0:
        sys.exit(f"{command} failed")
    return time.perf_counter() - started, usage.ru_maxrss / 1024, output.stat().st_size / 1e6


def openslide_rate(path: Path) -> float:
    """Mtexel/s, tile by tile on one thread."""
    library = ctypes.CDLL(ctypes.util.find_library("openslide"))
    library.openslide_open.restype = ctypes.c_void_p
    library.openslide_get_error.restype = ctypes.c_char_p
    started, wide = time.perf_counter(), ctypes.c_int64
    slide = ctypes.c_void_p(library.openslide_open(bytes(path)))
    texels = ctypes.create_string_buffer(4 * TILE * TILE)
    for y in range(0, HEIGHT, TILE):
        for x in range(0, WIDTH, TILE):
            size = wide(min(TILE, WIDTH - x)), wide(min(TILE, HEIGHT - y))
            library.openslide_read_region(slide, texels, wide(x), wide(y), 0, *size)
    if error := library.openslide_get_error(slide):
        sys.exit(error.decode())
    library.openslide_close(slide)
    return WIDTH * HEIGHT / (time.perf_counter() - started) / 1e6


def main(folder: Path, runs: int) -> None:
    subprocess.run(["cargo", "build", "--quiet", "--release"], cwd=ROOT, check=True)
    miptail, picture = str(ROOT / "target/release/miptail"), str(folder / "in.png")
    earth = str(ROOT / "assets/bmng.jpg")
    subprocess.run(["vips", "replicate", earth, picture, "4", "4"], check=True)
    for method, quality in [("deflate", []), ("jpeg", ["--Q", "85"])]:
        theirs, ours = folder / "vips.tif", folder / "miptail.tif"
        tiles = ["--tile", "--tile-width", str(TILE), "--tile-height", str(TILE), "--pyramid"]
        vips = ["vips", "tiffsave", picture, str(theirs), *tiles, *quality]
        for command, output in [(vips, theirs), ([miptail, "bake", picture, str(ours)], ours)]:
            command += ["--compression", method]
            seconds, peak, size = min(measure(command, output) for _ in range(runs))
            print(
                f"PNG to {method:8}{output.stem:10}{seconds:6.2f} s {peak:4.0f} MiB {size:6.1f} MB"
            )
    read = ["cargo", "bench", "--quiet", "--bench", "read_level", "--", str(theirs)]
    rate = float(subprocess.run(read, cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout)
    print(
        f"read JPEG      OpenSlide {max(openslide_rate(theirs) for _ in range(runs)):6.0f} Mtexel/s"
    )
    print(f"read JPEG      miptail   {rate:6.0f} Mtexel/s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 2)

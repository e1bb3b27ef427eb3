#!/usr/bin/env python3
"""Reads random patches of a JPEG slide from Python, through miptail and its peers, and prints the rates.

usage: python_patches.py SLIDE [--gpu]

It needs the packages miptail, pyvips and openslide-python. With --gpu it needs PyTorch instead of
the last two, and measures cuCIM if that is installed. Each reader has a process of its own, and each
figure is the median of three runs that take turns.
"""

import importlib
import importlib.util
import random
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import miptail
import numpy as np

SIDE, BATCH, WORKERS, RUNS = 224, 256, 4, 3
SIZE = (SIDE, SIDE)
Corners = list[tuple[int, int]]
# It reads one batch.
Read = Callable[[Corners], object]


def each(read: Callable[[int, int], object]) -> Read:
    """One patch at a time, as a dataset reads them."""
    return lambda corners: all(read(x, y) is not None for x, y in corners)


def miptail_patches(path: str) -> Read:
    slide = miptail.open(path)
    return each(lambda x, y: slide.read_region((x, y), 0, SIZE))


def miptail_batches(path: str) -> Read:
    slide = miptail.open(path)
    return lambda corners: slide.read_regions(corners, 0, SIZE)


def pyvips_fetch(path: str) -> Read:
    pyvips = importlib.import_module("pyvips")
    region = pyvips.Region.new(pyvips.Image.tiffload(path))
    return each(lambda x, y: np.frombuffer(region.fetch(x, y, SIDE, SIDE), np.uint8))


def openslide_patches(path: str) -> Read:
    slide = importlib.import_module("openslide").OpenSlide(path)
    return each(lambda x, y: np.asarray(slide.read_region((x, y), 0, SIZE).convert("RGB")))


def miptail_on_gpu(path: str) -> Read:
    slide, torch = miptail.open(path, threads=WORKERS), importlib.import_module("torch")
    return lambda corners: torch.from_dlpack(slide.read_regions(corners, 0, SIZE, device="cuda"))


def cucim_on(path: str, device: str) -> Read:
    slide = importlib.import_module("cucim.clara").CuImage(path)
    options = {"batch_size": BATCH, "num_workers": WORKERS, "device": device}
    return lambda corners: list(slide.read_region(corners, SIZE, 0, **options))


def cucim_on_gpu(path: str) -> Read:
    return cucim_on(path, "cuda")


def cucim_on_cpu(path: str) -> Read:
    return cucim_on(path, "cpu")


def measure(reader: Callable[[str], Read], path: str, count: int) -> tuple[float, float]:
    """Patches for each second, and for each second of CPU, after one batch to warm up."""
    (width, height), rng, read = miptail.open(path).dimensions, random.Random(0), reader(path)
    batches = [
        [(rng.randrange(width - SIDE), rng.randrange(height - SIDE)) for _ in range(BATCH)]
        for _ in range(count + 1)
    ]
    read(batches.pop())
    started, used = time.perf_counter(), time.process_time()
    for batch in batches:
        read(batch)
    return count * BATCH / (time.perf_counter() - started), count * BATCH / (
        time.process_time() - used
    )


def main(path: str, is_on_gpu: bool) -> None:
    counts = dict.fromkeys([miptail_patches, miptail_batches, pyvips_fetch, openslide_patches], 16)
    if is_on_gpu:
        peers = [cucim_on_gpu, cucim_on_cpu] if importlib.util.find_spec("cucim") else []
        counts = {miptail_on_gpu: 256} | dict.fromkeys(peers, 16)
    rates: dict[str, list[tuple[float, float]]] = {reader.__name__: [] for reader in counts}
    for reader in [*counts] * RUNS:
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            rates[reader.__name__].append(
                process.submit(measure, reader, path, counts[reader]).result()
            )
    for name, runs in rates.items():
        by_clock, by_cpu = map(statistics.median, zip(*runs))
        print(f"{name:20}{by_clock:7.0f} patches a second, {by_cpu:7.0f} a CPU second")


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[2:] not in ([], ["--gpu"]):
        sys.exit(__doc__)
    main(sys.argv[1], "--gpu" in sys.argv)

"""Textures that are larger than the memory that they are sampled from."""

import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._image import Image, Size, sides
from ._options import Name, Opening, Wrap, as_text, both_axes, count_of_threads, gpu_number, whole


class Sampling(NamedTuple):
    """A texture's sampler, as the native module reads it."""

    filter: str
    anisotropy: int
    wrap: tuple[str, str] | None
    v_up: bool | None
    raw: bool


class Frame:
    """The span in which kernels sample. All its samples see the same tiles."""

    __module__ = "miptail"

    def __init__(self, argument: bytes) -> None:
        self._argument: bytes | None = argument

    @property
    def textures(self) -> NDArray[np.void]:
        """The kernel argument of the type `miptail::Textures`. It is good only within the frame."""
        if self._argument is None:
            raise RuntimeError("the frame is finished")
        return np.frombuffer(self._argument, [("words", np.uint64, len(self._argument) // 8)])


class Streamer:
    """Keeps the tiles that are sampled in a fixed amount of memory, and loads those that are missed.

    A sample whose tile is missing comes from a coarser level, and says that it is not exact.

    Args:
        backend: "atlas" and "sparse" are on a GPU. "auto" takes "atlas", or "cpu" if there is no
            GPU and `device` names none.
        device: "cuda" or "cuda:N", for the backends that are on a GPU.
        budget_bytes: The memory for tiles and tables.
        workers: How many threads read tiles.
    """

    __module__ = "miptail"

    def __init__(
        self,
        backend: Literal["auto", "atlas", "sparse", "cpu"] = "auto",
        *,
        device: object = None,
        budget_bytes: int = 512 << 20,
        workers: int | None = None,
    ) -> None:
        backend = "atlas" if backend == "auto" and device is not None else backend
        gpu = 0 if backend == "cpu" else gpu_number("cuda" if device is None else device)
        if gpu is None:
            raise ValueError('a streamer is put on the CPU with backend="cpu"')
        budget_bytes = whole("budget_bytes", budget_bytes, 0, 2**62)
        self._native = _native.Streamer(backend, gpu, budget_bytes, count_of_threads(workers))

    @property
    def backend(self) -> str:
        """The backend that it is on."""
        return self._native.backend

    def add(
        self,
        source: Name | Image,
        *,
        filter: Literal["point", "bilinear", "trilinear"] = "trilinear",
        anisotropy: int = 1,
        wrap: Wrap | None = None,
        v_up: bool | None = None,
        raw: bool = False,
    ) -> np.uint32:
        """Adds a texture. Returns its id, which a kernel takes as a `miptail::TextureId`.

        Args:
            source: A path, an address, a pattern with `<UDIM>`, or an open image.
            filter: How texels and levels are blended.
            anisotropy: 1, 2, 4, 8 or 16.
            wrap: What lies beyond the edges: what the file asks for by default, or else "clamp".
            v_up: Whether v runs up from the bottom. By default it does only in a UDIM set.
            raw: Leaves sRGB values as they are stored, rather than making them linear.
        """
        sampling = Sampling(filter, whole("anisotropy", anisotropy), both_axes(wrap), v_up, raw)
        if isinstance(source, Image):
            return np.uint32(self._native.add_open(source._reader(), sampling))
        return np.uint32(self._native.add_named(as_text(source), Opening(), sampling))

    def remove(self, texture: SupportsIndex) -> None:
        """Removes a texture, and frees its tiles."""
        self._native.remove(whole("a texture", texture))

    @contextmanager
    def frame(self, stream: Any = None) -> Iterator[Frame]:
        """A frame on a GPU, for a `with` block. Launch its kernels in that block, on its stream.

        Neither entering nor leaving waits for the GPU.

        Args:
            stream: One of CuPy's or PyTorch's. By default it is CuPy's current stream, on which a
                `RawKernel` is launched, or the default stream if CuPy has not been imported.
        """
        if stream is None and "cupy" in sys.modules:
            stream = sys.modules["cupy"].cuda.get_current_stream()
        frame = Frame(self._native.begin_frame(handle_of(stream)))
        try:
            yield frame
        finally:
            frame._argument = None
            self._native.finish_frame()

    def wait(
        self, timeout: float = math.inf
    ) -> Literal["resident", "over budget", "failed", "timed out"]:
        """Waits until the tiles that have been missed or requested are resident, or cannot be.

        After "failed", `take_errors` says why.
        """
        return self._native.wait(timeout)

    def request(
        self, texture: SupportsIndex, level: int, location: Size, size: Size, *, plane: int = 0
    ) -> None:
        """Loads a region ahead of time. A texture's levels halve, and the numbers are in that one's."""
        region = (*sides(location, 0), *sides(size, 1))
        self._native.request(texture, whole("the level", level), region, whole("the plane", plane))

    def sample(
        self, texture: SupportsIndex, uv: ArrayLike, level: ArrayLike = 0, *, plane: int = 0
    ) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
        """Samples in a frame of its own. Returns linear RGBA colours, and which of them are exact.

        Args:
            uv: Coordinates from 0 to 1, with u and v along the last axis.
            level: One level of detail for all, or one for each.
        """
        places = np.asarray(uv, np.float32)
        if places.shape[-1:] != (2,):
            raise ValueError("the last axis of `uv` holds u and v")
        shape = places.shape[:-1]
        lookups = np.empty((*shape, 3), np.float32)
        lookups[..., :2], lookups[..., 2] = places, level
        colors, exact = self._native.sample(
            texture, lookups.reshape(-1, 3), whole("the plane", plane)
        )
        return colors.reshape(*shape, 4), exact.reshape(shape)

    def draw(
        self,
        texture: SupportsIndex,
        size: Size,
        *,
        corner: Sequence[float] = (0, 0),
        downsample: float = 1,
        plane: int = 0,
    ) -> tuple[NDArray[np.uint8], bool]:
        """Draws a view in a frame of its own. Returns sRGB pixels with alpha, and whether all are exact.

        Args:
            size: The width and height of the view.
            corner: The x and y of its top left corner, in texels of level 0.
            downsample: How many of those a pixel spans.
        """
        (width, height), plane = sides(size, 0), whole("the plane", plane)
        pixels, is_exact = self._native.draw(texture, (width, height), corner, downsample, plane)
        return pixels.reshape(height, width, 4), is_exact

    def stats(self) -> dict[str, int]:
        """Counts of tiles, and the bytes of memory that are in use."""
        return dict(self._native.stats())

    def summary(self) -> str:
        """A table of the textures, with those that fail or thrash first."""
        return self._native.summary()

    def take_errors(self) -> list[Exception]:
        """Why tiles have failed to load since the last call."""
        return self._native.take_errors()

    def close(self) -> None:
        """Stops its threads, and frees its memory."""
        self._native.close()

    def __enter__(self) -> "Streamer":  # noqa: PYI034 (Python 3.10 has no `Self`)
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def handle_of(stream: Any) -> int:
    """The `cudaStream_t` of a library's stream."""
    if stream is None:
        return 0
    for name in ("cuda_stream", "ptr"):
        if hasattr(stream, name):
            return int(getattr(stream, name))
    raise TypeError(f"a stream is one of CuPy's or PyTorch's, not {type(stream).__name__}")

from collections.abc import Callable, Sequence
from typing import Any, Literal, SupportsIndex, final

import numpy as np
from numpy.typing import NDArray

from ._bake import Baking
from ._image import Batch
from ._options import Opening
from ._streamer import Sampling

__all__ = [
    "HEADER",
    "VERSION",
    "DeviceArray",
    "Reader",
    "Streamer",
    "bake",
    "encode_png",
    "release_device_memory",
]

HEADER: str
VERSION: str

@final
class DeviceArray:
    """A batch in a GPU's memory. `torch.from_dlpack` and `cupy.from_dlpack` take it with no copy."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    @property
    def decoded_on_gpu(self) -> int: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...
    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any: ...

@final
class Reader:
    def __new__(
        cls, path: str, opening: Opening, cache_bytes: int, threads: int | None
    ) -> Reader: ...
    def bands(self, mode: str) -> tuple[int, str]: ...
    def describe(self) -> dict[str, Any]: ...
    def read(self, batch: Batch) -> NDArray[np.uint8]: ...
    def read_to_device(self, batch: Batch, shape: list[int], ordinal: int) -> DeviceArray: ...
    def read_into(self, batch: Batch, shape: list[int], out: object) -> None: ...

@final
class Streamer:
    def __new__(cls, backend: str, ordinal: int, budget: int, workers: int | None) -> Streamer: ...
    @property
    def backend(self) -> str: ...
    def add_open(self, reader: Reader, sampling: Sampling) -> int: ...
    def add_named(self, name: str, opening: Opening, sampling: Sampling) -> int: ...
    def remove(self, id: SupportsIndex) -> None: ...
    def request(self, id: SupportsIndex, level: int, region: Sequence[int], layer: int) -> None: ...
    def begin_frame(self, stream: int) -> bytes: ...
    def finish_frame(self) -> None: ...
    def wait(self, seconds: float) -> Literal["resident", "over budget", "failed", "timed out"]: ...
    def sample(
        self, id: SupportsIndex, lookups: NDArray[np.float32], layer: int
    ) -> tuple[NDArray[np.float32], NDArray[np.bool_]]: ...
    def draw(
        self,
        id: SupportsIndex,
        size: Sequence[int],
        corner: Sequence[float],
        scale: float,
        layer: int,
    ) -> tuple[NDArray[np.uint8], bool]: ...
    def stats(self) -> list[tuple[str, int]]: ...
    def summary(self) -> str: ...
    def take_errors(self) -> list[Exception]: ...
    def close(self) -> None: ...

def bake(
    input: str,
    opening: Opening,
    output: str,
    baking: Baking,
    progress: Callable[[int, int], object] | None,
) -> tuple[bool, list[str]]: ...
def encode_png(pixels: bytes, width: int, height: int) -> bytes: ...
def release_device_memory() -> None:
    """Gives back the GPU memory that `read_regions` keeps between calls."""

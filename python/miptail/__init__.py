"""Slides, maps and film textures into NumPy, PyTorch and CuPy.

`open` gives an `Image`, which reads regions into host or GPU memory. A `Streamer` lets kernels
sample textures that are larger than the GPU's memory. `bake` writes files that read quickly.
"""

from ._bake import bake
from ._errors import FileError, GpuError
from ._facts import Axis, Georeference, Picture
from ._image import Image, open
from ._level import Level
from ._native import HEADER, DeviceArray, release_device_memory
from ._native import VERSION as __version__
from ._options import Remote
from ._streamer import Frame, Streamer

__all__ = [
    "HEADER",
    "Axis",
    "DeviceArray",
    "FileError",
    "Frame",
    "Georeference",
    "GpuError",
    "Image",
    "Level",
    "Picture",
    "Remote",
    "Streamer",
    "__version__",
    "bake",
    "open",
    "release_device_memory",
]

"""Writing files that read quickly."""

import warnings
from collections.abc import Callable
from typing import Literal, NamedTuple

from . import _native
from ._image import Image
from ._options import Name, Opening, Wrap, as_text, both_axes, count_of_threads, whole

ENDINGS = (".tif", ".tiff", ".btf", ".tx", ".dds", ".ktx2")


class Baking(NamedTuple):
    """The settings of a bake, as the native module reads them."""

    compression: str
    quality: int
    tile: int | None
    wrap: tuple[str, str] | None
    threads: int | None
    force: bool


def bake(
    source: Name | Image,
    output: Name,
    *,
    compression: Literal[
        "deflate", "zstd", "jpeg", "none", "bc1", "bc3", "bc4", "bc5", "bc6h", "bc7"
    ] = "deflate",
    quality: int | None = None,
    tile: int | None = None,
    wrap: Wrap | None = None,
    threads: int | None = None,
    force: bool = False,
    progress: Callable[[int, int], object] | None = None,
) -> bool:
    """Writes a picture with all its levels. The output is replaced only by a complete file.

    Whatever the output will lack is reported as a warning.

    Args:
        source: A path, an address, or an image with the choices that it was opened with.
        output: A `.tif` or a `.tx`, or for the "bc" compressions a `.dds` or a `.ktx2`.
        compression: That of the tiles or the blocks.
        quality: For "jpeg", from 1 to 100. It is 85 by default.
        tile: The side of a TIFF's tiles, a multiple of 16.
        wrap: How a TIFF asks to be sampled beyond its edges: one mode, or one each for u and v.
        threads: How many threads work. There is one for each core by default.
        force: Bakes even if the output is up to date.
        progress: Called now and then with the tiles that are done and their total. If it raises
            an exception, the bake stops.

    Returns:
        False if the output was up to date, and was left alone.
    """
    if quality is not None and compression != "jpeg":
        raise ValueError('`quality` needs compression="jpeg"')
    if progress is not None and not callable(progress):
        raise TypeError("`progress` is a function of two numbers")
    output = as_text(output)
    if "://" in output or not output.lower().endswith(ENDINGS):
        raise ValueError("the output is a local file that is named .tif, .tx, .dds or .ktx2")
    baking = Baking(
        compression,
        85 if quality is None else whole("quality", quality, 1, 100),
        None if tile is None else whole("tile", tile),
        both_axes(wrap),
        count_of_threads(threads),
        force,
    )
    name, opening = name_and_opening(source)
    is_written, notes = _native.bake(name, opening, output, baking, progress)
    for note in notes:
        warnings.warn(note, stacklevel=2)
    return is_written


def name_and_opening(source: Name | Image) -> tuple[str, Opening]:
    if isinstance(source, Image):
        return source._name, source._opening
    return as_text(source), Opening()

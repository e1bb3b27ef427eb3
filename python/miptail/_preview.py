"""The picture that a notebook shows."""

import math
from typing import TYPE_CHECKING

import numpy as np

from ._native import encode_png

if TYPE_CHECKING:
    from ._image import Image

SIZE = (640, 480)
# A preview reads all of the coarsest level, which nobody expects to take long.
MOST_PIXELS = 1 << 28


def preview(image: "Image") -> bytes | None:
    """A small PNG. Data that would be all black or all white is spread between the two."""
    if math.prod(image.level_dimensions[-1]) > MOST_PIXELS:
        return None
    pixels = image.get_thumbnail(SIZE, mode="rgba")
    if image.dtype != np.uint8 and (image.bands < 3 or image.dtype.kind != "f"):
        colors = image.get_thumbnail(SIZE, mode="float")[..., :3]
        shown = colors[(pixels[..., 3] > 0) & np.isfinite(colors).all(axis=-1)]
        low, high = np.percentile(shown, [0.05, 99.95]) if shown.size else (0, 0)
        if high > low and not (low >= 0 and 0.25 < high <= 1.5):
            pixels[..., :3] = np.nan_to_num((colors - low) / (high - low)).clip(0, 1) * 255 + 0.5
    return encode_png(pixels.tobytes(), pixels.shape[1], pixels.shape[0])

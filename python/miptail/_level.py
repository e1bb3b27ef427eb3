"""A level of a picture, as an array that is read when it is sliced."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

if TYPE_CHECKING:
    from ._image import Image

# Rows and columns that are not adjacent are picked out of blocks of at most this side.
BLOCK = 2048
# A chunk is whole tiles, up to about this side.
CHUNK = 1024


class Level:
    """One of `Image.levels`. Any NumPy index reads what it needs, and gives a NumPy array.

    Its axes are the picture's `axes`, then rows and columns, and then bands if there are several.

    Attributes:
        shape: The size along each axis.
        dtype: The file's own type of sample.
        chunks: A shape that is quick to read, which dask builds its own from.
    """

    __module__ = "miptail"

    def __init__(self, image: "Image", index: int) -> None:
        self._image, self._index = image, index
        width, height, depth, tile = image._facts["levels"][index]
        planes = tuple(axis.size for axis in image.axes)
        # The levels of a volume have fewer and fewer slices.
        if math.prod(planes) != depth:
            planes = (depth,)
        self._plane_axes = len(planes)
        bands = (image.bands,) if image.bands > 1 else ()
        self.shape: tuple[int, ...] = (*planes, height, width, *bands)
        self.dtype = image.dtype
        across, down = (side * max(CHUNK // side, 1) for side in tile or (CHUNK, CHUNK))
        self.chunks = (*(1 for _ in planes), min(down, height), min(across, width), *bands)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of samples."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The memory that all of it would take."""
        return self.size * self.dtype.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<miptail.Level {self._index} of {self._image.name!r}: {self.shape}, {self.dtype}>"

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a level cannot become an array without being read")
        return np.asarray(self[...], dtype)

    def __getitem__(self, key: Any) -> Any:
        picked, rest = split_index(key, self.shape)
        count = self._plane_axes + 2
        if len(rest) >= count and all(np.asarray(part).dtype.kind == "i" for part in rest[:count]):
            # Scattered points would otherwise read every crossing of their rows and columns.
            try:
                points = np.broadcast(*rest[:count])
            except ValueError as error:
                raise IndexError(str(error)) from None
            if 0 < 16 * points.size < math.prod(map(len, picked[:count])):
                places = [each[part] for each, part in zip(picked[:count], rest)]
                pixels = self._read_points(np.broadcast_arrays(*places))
                pixels = pixels.take(picked[count], axis=1) if picked[count:] else pixels
                return pixels[(np.arange(points.size).reshape(points.shape), *rest[count:])]
        return self._read(picked)[rest]

    def _read_points(self, places: Sequence[NDArray[np.intp]]) -> NDArray[Any]:
        """A row for each pixel, from its position along each axis but the bands."""
        *on_axes, ys, xs = map(np.ravel, places)
        sides = self.shape[: self._plane_axes]
        planes = np.ravel_multi_index(on_axes, sides) if sides else np.zeros_like(xs)
        return self._image._read_places(self._index, np.stack([xs, ys, planes], 1), (1, 1))[:, 0, 0]

    def _read(self, picked: list[NDArray[np.intp]]) -> NDArray[Any]:
        """The samples at every combination of some rising positions along each axis."""
        shape, count = tuple(map(len, picked)), self._plane_axes
        if 0 in shape:
            return np.empty(shape, self.dtype)
        (rows, columns), bands = picked[count : count + 2], picked[count + 2 :]
        numbers = np.arange(math.prod(self.shape[:count])).reshape(self.shape[:count])
        planes = numbers[np.ix_(*picked[:count])].ravel()

        def read_box(
            planes: NDArray[Any], rows: NDArray[Any], columns: NDArray[Any]
        ) -> NDArray[Any]:
            left, top = int(columns[0]), int(rows[0])
            size = int(columns[-1]) + 1 - left, int(rows[-1]) + 1 - top
            places = [(left, top, plane) for plane in planes]
            return self._image._read_places(self._index, places, size)

        is_box = all(each[-1] - each[0] == len(each) - 1 for each in (rows, columns))
        if is_box and shape[count + 2 :] == self.shape[count + 2 :]:
            return read_box(planes, rows, columns).reshape(shape)
        out = np.empty((len(planes), *shape[count:]), self.dtype)
        for plane, down, across in itertools.product(range(len(planes)), runs(rows), runs(columns)):
            ys, xs = rows[down], columns[across]
            box = read_box(planes[plane : plane + 1], ys, xs)[0]
            box = box.take(ys - ys[0], axis=0).take(xs - xs[0], axis=1)
            out[plane, down, across] = box.take(bands[0], axis=2) if bands else box
        return out.reshape(shape)


def runs(positions: NDArray[np.intp]) -> Iterator[slice]:
    """Cuts rising positions into those of each block."""
    starts = np.flatnonzero(np.diff(positions // BLOCK, prepend=-1))
    return itertools.starmap(slice, itertools.pairwise([*starts, len(positions)]))


def split_index(key: Any, shape: tuple[int, ...]) -> tuple[list[NDArray[np.intp]], tuple[Any, ...]]:
    """The positions that an index takes on each axis, and an index into those that has its effect."""
    parts = [as_part(part) for part in (key if isinstance(key, tuple) else (key,))]
    unnamed = len(shape) - sum(map(axes_taken, parts))
    if unnamed < 0 or sum(part is Ellipsis for part in parts) > 1:
        raise IndexError(f"too many indices for an array of {len(shape)} dimensions")
    picked: list[NDArray[np.intp]] = []
    rest: list[Any] = []
    for part in parts:
        sides = shape[len(picked) :][: unnamed if part is Ellipsis else axes_taken(part)]
        if part is Ellipsis or not sides:
            picked += map(np.arange, sides)
            rest.append(part)
        elif isinstance(part, slice):
            start, stop, step = part.indices(sides[0])
            direction = 1 if step > 0 else -1
            picked.append(np.arange(start, stop, step)[::direction])
            rest.append(slice(None, None, direction))
        elif part.dtype == bool and part.shape != sides:
            raise IndexError(f"a mask of the shape {part.shape} does not fit axes of {sides}")
        else:
            for side, each in zip(sides, part.nonzero() if part.dtype == bool else [part]):
                if ((each < -side) | (each >= side)).any():
                    raise IndexError(
                        f"an index is out of bounds for axis {len(picked)} of size {side}"
                    )
                positions, places = np.unique(each.astype(np.intp) % side, return_inverse=True)
                picked.append(positions)
                rest.append(places.reshape(each.shape) if each.ndim else 0)
    return picked + [np.arange(side) for side in shape[len(picked) :]], tuple(rest)


def as_part(part: Any) -> Any:
    """One part of an index, with any numbers as an array."""
    if part is None or part is Ellipsis or isinstance(part, slice):
        return part
    array = np.asarray(part)
    if array.size and array.dtype.kind not in "biu":
        raise IndexError("an index is whole numbers, slices, masks, `...` and `None`")
    if array.dtype == np.uint64 and array.max(initial=0) > np.iinfo(np.intp).max:
        raise IndexError("an index is out of bounds")
    return array if array.dtype == bool else array.astype(np.intp)


def axes_taken(part: Any) -> int:
    if part is None or part is Ellipsis:
        return 0
    return part.ndim if isinstance(part, np.ndarray) and part.dtype == bool else 1

"""An open picture, and reading its regions."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Protocol, SupportsIndex, TypeAlias, TypeVar, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._errors import FileError
from ._facts import Axis, Georeference, Picture
from ._files import note_use, version_of
from ._level import Level
from ._options import AxisKind, Name, Opening, Remote, count_of_threads, gpu_number, located, whole
from ._preview import preview
from ._properties import objective_power, standard_properties

Mode: TypeAlias = Literal["native", "rgb", "rgba", "float"]
Plane: TypeAlias = int | Mapping[AxisKind, int | str] | None
Size: TypeAlias = Sequence[SupportsIndex]
Fill: TypeAlias = float | Sequence[float] | None

# The region reader's own limit on how far a corner can be from the picture's.
FARTHEST = 2**40


class DLPackTensor(Protocol):
    """A tensor of PyTorch, CuPy or any other library that speaks DLPack."""

    def __dlpack_device__(self) -> Any: ...


Tensor = TypeVar("Tensor", bound=DLPackTensor)


class Batch(NamedTuple):
    """Regions of one size and one level, as the native module reads them."""

    # A row for each: x and y in pixels of the level, and the plane.
    places: NDArray[np.int64]
    level: int
    size: tuple[int, int]
    resize: tuple[int, int] | None = None
    fill: tuple[float, ...] | None = None
    mode: str = "native"


def open(
    name: Name,
    *,
    picture: str | int | None = None,
    planes: Mapping[AxisKind, int | str] | None = None,
    channels: Sequence[str | int] = (),
    color_space: Literal["linear", "srgb"] | None = None,
    alpha: Literal["straight", "premultiplied", "data"] | None = None,
    labels: bool = False,
    volume: bool = False,
    apply_icc: bool = False,
    as_stored: bool = False,
    remote: Remote | None = None,
    cache_bytes: int = 64 << 20,
    threads: int | None = None,
) -> "Image":
    """Opens a file, or an `http://`, `https://` or `s3://` address. It reads only the headers.

    Args:
        name: The path or the address. The format is found from the bytes.
        picture: Another of the file's `pictures`, by its number, its name or its role.
        planes: Keeps one plane along some axes, as in `{"channel": "DAPI", "time": 0}`.
        channels: One to four channels, of an EXR by name or of a TIFF by number.
        color_space: What the values mean, in place of what the file says.
        alpha: What the alpha channel means, in place of what the file says.
        labels: The values are classes or object numbers, which must never be averaged.
        volume: A `Streamer` filters between the planes in depth.
        apply_icc: Converts colour from the file's ICC profile, in all modes but "native".
        as_stored: Leaves out the file's orientation, masks and conversions of colour.
        remote: How to reach an address.
        cache_bytes: The memory for decoded tiles: 0, or at least 16 MiB.
        threads: How many threads work on one call. There is one for each core by default.

    Raises:
        OSError: The file cannot be read. It is a `FileError` if its contents are the cause.
    """
    if isinstance(channels, str):
        raise TypeError('`channels` is a list of names, such as ["R", "G", "B"]')
    if not isinstance(remote, Remote | None):
        raise TypeError("`remote` is a `miptail.Remote`")
    opening = Opening(
        picture=None if picture is None else str(picture),
        planes=tuple((axis, str(plane)) for axis, plane in (planes or {}).items()),
        channels=tuple(map(str, channels)),
        color_space=color_space,
        alpha=alpha,
        labels=labels,
        volume=volume,
        apply_icc=apply_icc,
        as_stored=as_stored,
        remote=remote or Remote(),
    )
    cache_bytes = whole("cache_bytes", cache_bytes, 0, 2**62)
    image = unopened(located(name), opening, cache_bytes, count_of_threads(threads))
    image._reader()
    return image


def unopened(name: str, opening: Opening, cache_bytes: int, threads: int | None) -> "Image":
    """An image that opens its file when it is first used."""
    image = object.__new__(Image)
    image._name, image._opening = name, opening
    image._cache_bytes, image._threads = cache_bytes, threads
    image._process, image._open_reader, image._known = 0, None, {}
    return image


class Image:
    """A picture that `miptail.open` has opened. Its names and conventions are OpenSlide's.

    Threads can share it. It can be pickled and forked, and opens its file again in each process.
    """

    __module__ = "miptail"

    _name: str
    _opening: Opening
    _cache_bytes: int
    _threads: int | None
    # The process that has it open. It is `None` once this is closed.
    _process: int | None
    _open_reader: _native.Reader | None
    _known: dict[str, Any]

    def __init__(self, *arguments: object, **options: object) -> None:
        raise TypeError("an image is made by `miptail.open`")

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = (self._name, self._opening, self._cache_bytes, self._threads)
        return unopened, arguments, {"_known": self._facts}

    def _reader(self) -> _native.Reader:
        if self._process is None:
            raise ValueError("the image is closed")
        reader = self._open_reader
        if reader is None or self._process != os.getpid():
            version = version_of(self._name)
            reader = _native.Reader(self._name, self._opening, self._cache_bytes, self._threads)
            facts = reader.describe() | {"bands": reader.bands("native"), "version": version}
            # As text, so that a `nodata` of NaN equals itself.
            if self._known and repr(facts) != repr(self._known):
                raise FileError(f"{facts['name']}: the file has changed since it was opened")
            self._open_reader, self._known, self._process = reader, facts, os.getpid()
        note_use(self)
        return reader

    def _release(self) -> None:
        reader = self._open_reader
        if reader is not None and self._process == os.getpid():
            reader.release()

    @property
    def _facts(self) -> dict[str, Any]:
        if not self._known:
            self._reader()
        return self._known

    def close(self) -> None:
        """Closes the file and frees the cache, once any reads on other threads have ended."""
        self._process = self._open_reader = None

    def __enter__(self) -> "Image":  # noqa: PYI034 (Python 3.10 has no `Self`)
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def name(self) -> str:
        """Its path, or its address without any password or query."""
        return str(self._facts["name"])

    @property
    def format(self) -> str:
        """The kind of file, such as "Aperio TIFF" or "OpenEXR"."""
        return f"{self._facts['dialect']} {self._facts['container']}".strip()

    @property
    def dimensions(self) -> tuple[int, int]:
        """The width and height of level 0."""
        return self.level_dimensions[0]

    @property
    def level_count(self) -> int:
        """How many levels the file stores."""
        return len(self._facts["levels"])

    @property
    def level_dimensions(self) -> tuple[tuple[int, int], ...]:
        """The width and height of each level."""
        return tuple(level[:2] for level in self._facts["levels"])

    @property
    def level_downsamples(self) -> tuple[float, ...]:
        """How many pixels of level 0 a pixel of each level spans, as the mean of both axes."""
        sizes = self.level_dimensions
        return tuple((sizes[0][0] / width + sizes[0][1] / height) / 2 for width, height in sizes)

    @property
    def levels(self) -> list[Level]:
        """Each level as an array that is read when it is sliced. napari and dask take these."""
        return [Level(self, index) for index in range(self.level_count)]

    @property
    def bands(self) -> int:
        """How many samples a pixel has in the file."""
        return int(self._facts["bands"][0])

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of those samples."""
        return np.dtype(self._facts["bands"][1])  # type: ignore[no-any-return]

    @property
    def axes(self) -> tuple[Axis, ...]:
        """The axes along which it has several planes, the slowest first."""
        axes = self._facts["axes"]
        return tuple(Axis(kind, size, tuple(names), *rest) for kind, size, names, *rest in axes)

    @property
    def plane_count(self) -> int:
        """How many planes those span."""
        return int(self._facts["levels"][0][2])

    @property
    def channels(self) -> tuple[str, ...]:
        """The names that `open` can choose channels by."""
        return tuple(self._facts["channels"])

    @property
    def properties(self) -> dict[str, str]:
        """What the file records, such as "aperio.AppMag", and OpenSlide's "openslide.mpp-x" and the like."""
        return standard_properties(self) | dict(self._facts["properties"])

    @property
    def mpp(self) -> tuple[float, float] | None:
        """The width and height of a pixel of level 0 in micrometres, if the file says."""
        microns: tuple[float, float] | None = self._facts["microns"]
        return microns

    @property
    def objective_power(self) -> float | None:
        """The magnification of the scanner's lens, if the file says."""
        return objective_power(dict(self._facts["properties"]))

    @property
    def georeference(self) -> Georeference | None:
        """Where it lies on the Earth, if it is a map."""
        if not self._facts["georeference"]:
            return None
        crs, unit, transform = self._facts["georeference"]
        return Georeference(crs, unit, transform and tuple(transform))

    @property
    def nodata(self) -> float | None:
        """The stored value that stands for no data."""
        value: float | None = self._facts["nodata"]
        return value

    @property
    def icc_profile(self) -> bytes | None:
        """Its ICC profile, unless that has been applied."""
        profile: bytes | None = self._facts["icc_profile"]
        return profile

    @property
    def pictures(self) -> tuple[Picture, ...]:
        """All the pictures in the file, if it can hold several."""
        return tuple(Picture(*picture) for picture in self._facts["pictures"])

    @property
    def associated_images(self) -> Mapping[str, NDArray[Any]]:
        """A slide's "label", "macro" and "thumbnail". Each is read when it is looked up."""
        return AssociatedImages(self)

    def get_best_level_for_downsample(self, downsample: float) -> int:
        """The coarsest level that has at least the detail of this downsample."""
        fine_enough = (i for i, own in enumerate(self.level_downsamples) if own <= downsample)
        return max(fine_enough, default=0)

    def get_thumbnail(self, size: Size, *, plane: Plane = None, mode: Mode = "rgb") -> NDArray[Any]:
        """The whole picture, reduced to fit a width and height. As "rgb" it is laid over white."""
        most, (width, height) = sides(size, 1), self.dimensions
        scale = min(most[0] / width, most[1] / height, 1)
        resize = max(round(width * scale), 1), max(round(height * scale), 1)
        fill = 255 if mode == "rgb" else None
        return self.read_region(
            (0, 0), 0, (width, height), plane=plane, mode=mode, fill=fill, resize=resize
        )

    def read_region(
        self,
        location: ArrayLike,
        level: int,
        size: Size,
        *,
        plane: Plane = None,
        mode: Mode = "native",
        fill: Fill = None,
        resize: Size | None = None,
    ) -> NDArray[Any]:
        """Reads a rectangle as an array of (height, width, bands), or (height, width) for one band.

        Args:
            location: The x and y of its top left corner, in pixels of level 0. On other levels it
                moves to the nearest whole pixel, so the values are always the file's own.
            level: One of the file's levels. -1 is the coarsest.
            size: Its width and height, in pixels of that level. It can reach past the edges.
            plane: A plane's number, or its place on some `axes`, as in `{"channel": "DAPI"}`.
            mode: "native" gives all the file's bands in its own type. "rgb" and "rgba" give bytes,
                and "float" gives linear RGBA.
            fill: What stands past the edges, for all bands or for each of up to four. It is 0 or
                `nodata` by default. "rgb" also has it behind whatever is transparent, such as
                tiles that were not scanned, which "native" gives as 0.
            resize: A width and height to resample it to.
        """
        if np.shape(location) != (2,):
            raise ValueError("a location is an x and a y")
        batch = self._batch([location], level, size, plane, mode, fill, resize)
        region: NDArray[Any] = self._read(batch)[0]
        return region

    @overload
    def read_regions(
        self,
        locations: ArrayLike,
        level: int,
        size: Size,
        *,
        plane: Plane = None,
        mode: Mode = "native",
        fill: Fill = None,
        resize: Size | None = None,
        device: Literal["cpu"] | None = None,
    ) -> NDArray[Any]: ...

    @overload
    def read_regions(
        self,
        locations: ArrayLike,
        level: int,
        size: Size,
        *,
        plane: Plane = None,
        mode: Mode = "native",
        fill: Fill = None,
        resize: Size | None = None,
        device: Literal["cuda"],
    ) -> _native.DeviceArray: ...

    @overload
    def read_regions(
        self,
        locations: ArrayLike,
        level: int,
        size: Size,
        *,
        plane: Plane = None,
        mode: Mode = "native",
        fill: Fill = None,
        resize: Size | None = None,
        device: object,
    ) -> Any: ...

    @overload
    def read_regions(
        self,
        locations: ArrayLike,
        level: int,
        size: Size,
        *,
        plane: Plane = None,
        mode: Mode = "native",
        fill: Fill = None,
        resize: Size | None = None,
        out: Tensor,
    ) -> Tensor: ...

    def read_regions(
        self,
        locations: Any,
        level: int,
        size: Size,
        *,
        plane: Plane = None,
        mode: Mode = "native",
        fill: Fill = None,
        resize: Size | None = None,
        device: object = None,
        out: DLPackTensor | None = None,
    ) -> Any:
        """Reads rectangles of one size in parallel, as one array with their number first.

        A tile that several of them overlap is decoded once on the CPU. The other arguments are as
        for `read_region`.

        Args:
            locations: The x and y of each, in pixels of level 0.
            device: With "cuda" or "cuda:N" the GPU decodes the tiles, and the result is a
                `DeviceArray` for `torch.from_dlpack` or `cupy.from_dlpack`.
            out: A contiguous tensor on a GPU to fill and return instead. It is written after the
                work that is queued on its library's current stream.
        """
        batch = self._batch(locations, level, size, plane, mode, fill, resize)
        if out is not None:
            if device is not None or not hasattr(out, "__dlpack_device__"):
                raise TypeError("`out` takes a tensor on a GPU, in place of `device`")
            self._reader().read_into(batch, self._shape(batch)[0], out)
            return out
        gpu = gpu_number("cpu" if device is None else device)
        if gpu is None:
            return self._read(batch)
        return self._reader().read_to_device(batch, self._shape(batch)[0], gpu)

    def _batch(
        self,
        locations: Any,
        level: int,
        size: Size,
        plane: Plane,
        mode: str,
        fill: Fill,
        resize: Size | None,
    ) -> Batch:
        level = whole("the level", level, -self.level_count, self.level_count - 1)
        is_lazy = isinstance(locations, Iterator)
        corners = np.asarray(list(locations) if is_lazy else locations, np.float64)
        corners = corners.reshape(0, 2) if corners.shape == (0,) else corners
        if corners.shape[1:] != (2,) or not np.abs(corners).max(initial=0) <= FARTHEST:
            raise ValueError("each location is an x and a y, within 2**40 pixels of the picture")
        places = np.full((len(corners), 3), self._plane_number(plane), np.int64)
        places[:, :2] = np.floor(corners / self.level_downsamples[level] + 0.5)
        return Batch(
            places,
            level % self.level_count,
            sides(size, 0 if resize is None else 1),
            None if resize is None else sides(resize, 1),
            None if fill is None else four_values(fill, mode, self._reader().bands(mode)[1]),
            mode,
        )

    def _plane_number(self, plane: Plane) -> int:
        if plane is not None and not isinstance(plane, Mapping):
            return whole("the plane", plane, 0, self.plane_count - 1)
        wanted, number = dict(plane or {}), 0
        for axis in self.axes:
            place = wanted.pop(axis.kind, axis.usual)
            if isinstance(place, str):
                if place not in axis.names:
                    raise ValueError(f"there is no {axis.kind} {place!r} among {axis.names}")
                place = axis.names.index(place)
            number = number * axis.size + whole(f"the {axis.kind}", place, 0, axis.size - 1)
        if wanted:
            kinds = [axis.kind for axis in self.axes]
            raise ValueError(f"there is no axis {next(iter(wanted))!r} among {kinds}")
        return number

    def _shape(self, batch: Batch) -> tuple[list[int], str]:
        """The shape and the type of a batch's array."""
        bands, dtype = self._reader().bands(batch.mode)
        width, height = batch.resize or batch.size
        return [len(batch.places), height, width, *([bands] if bands > 1 else [])], dtype

    def _read(self, batch: Batch) -> NDArray[Any]:
        shape, dtype = self._shape(batch)
        if math.prod(shape) == 0:
            return np.empty(shape, dtype)
        return self._reader().read(batch).view(dtype).reshape(shape)

    def _read_places(self, level: int, places: ArrayLike, size: tuple[int, int]) -> NDArray[Any]:
        """Rectangles that are each given by an x and a y in pixels of their level, and a plane."""
        return self._read(Batch(np.ascontiguousarray(places, np.int64), level, size))

    def __repr__(self) -> str:
        (width, height), planes = self.dimensions, self.plane_count
        return (
            f"<miptail.Image {self.name!r}: {self.format}, {width}x{height}, "
            f"bands={self.bands}, dtype={self.dtype}, levels={self.level_count}, planes={planes}>"
        )

    def _repr_png_(self) -> bytes | None:
        return None if self._process is None else preview(self)


class AssociatedImages(Mapping[str, NDArray[Any]]):
    """The pictures of a slide that are not scans, by role, or by name where a role has several."""

    def __init__(self, slide: Image) -> None:
        self._slide, self._numbers = slide, dict[str, int]()
        for number, picture in enumerate(slide.pictures):
            if picture.role not in ("scene", "part"):
                self._numbers[picture.name if picture.role in self else picture.role] = number

    def __getitem__(self, name: str) -> NDArray[Any]:
        slide, number = self._slide, str(self._numbers[name])
        opening = Opening(picture=number, remote=slide._opening.remote)
        # That fails if the slide is closed.
        slide._reader()
        with unopened(slide._name, opening, slide._cache_bytes, slide._threads) as picture:
            return picture.read_region((0, 0), 0, picture.dimensions)

    def __contains__(self, name: object) -> bool:
        return name in self._numbers

    def __iter__(self) -> Iterator[str]:
        return iter(self._numbers)

    def __len__(self) -> int:
        return len(self._numbers)

    def __repr__(self) -> str:
        return f"<associated images {list(self)}>"


def sides(size: Size, least: int) -> tuple[int, int]:
    if len(size) != 2:
        raise ValueError("a size is a width and a height")
    return whole("a width", size[0], least), whole("a height", size[1], least)


def four_values(fill: float | Sequence[float], mode: str, dtype: str) -> tuple[float, ...]:
    """Three values are an opaque colour. Otherwise the last stands for those that are left out."""
    values = [float(value) for value in np.ravel(fill)]
    if not 1 <= len(values) <= 4:
        raise ValueError("a fill has one to four values")
    if np.dtype(dtype).kind != "f":
        limits = np.iinfo(dtype)
        if not all(limits.min <= value <= limits.max for value in values):
            raise ValueError(f"a fill of {fill} does not fit in {dtype}")
    if len(values) == 3 and mode in ("rgba", "float"):
        values.append(255 if mode == "rgba" else 1)
    return tuple(values + values[-1:] * (4 - len(values)))

"""What a file says about its picture."""

from dataclasses import dataclass
from typing import Literal

from ._options import AxisKind


@dataclass(frozen=True)
class Axis:
    """An axis along which a picture has several planes.

    Attributes:
        kind: What changes along it.
        size: How many planes it has.
        names: The name of each, or nothing.
        step: The distance between two, in metres for depth and in seconds for time.
        usual: The plane that is read if none is chosen: 0, or the one that is in focus.
    """

    kind: AxisKind
    size: int
    names: tuple[str, ...]
    step: float | None
    usual: int


@dataclass(frozen=True)
class Picture:
    """One of the pictures in a file, with its width and height. `open` takes its name or number."""

    name: str
    role: Literal["scene", "part", "label", "macro", "thumbnail"]
    dimensions: tuple[int, int]


@dataclass(frozen=True)
class Georeference:
    """Where a map lies on the Earth.

    Attributes:
        crs: A code such as "EPSG:32633", or else the name that the file gives.
        unit: That of the map's coordinates.
        transform: The six numbers of GDAL's geotransform, unless there are only control points.
    """

    crs: str | None
    unit: str | None
    transform: tuple[float, ...] | None

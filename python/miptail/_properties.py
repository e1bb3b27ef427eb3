"""The properties that OpenSlide gives every slide."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._image import Image

# Each scanner's name for the magnification of its lens.
OBJECTIVE_PROPERTIES = (
    "aperio.AppMag",
    "hamamatsu.SourceLens",
    "ventana.Magnification",
    "leica.objective",
    "dicom.ObjectiveLensPower",
)


def objective_power(recorded: dict[str, str]) -> float | None:
    texts = (recorded.get(name, "") for name in OBJECTIVE_PROPERTIES)
    try:
        return float(next(filter(None, texts), ""))
    except ValueError:
        return None


def standard_properties(image: "Image") -> dict[str, str]:
    across, down = image.mpp or (None, None)
    numbers = {
        "mpp-x": across,
        "mpp-y": down,
        "objective-power": image.objective_power,
        "level-count": image.level_count,
    }
    for index, (width, height) in enumerate(image.level_dimensions):
        own = {"width": width, "height": height, "downsample": image.level_downsamples[index]}
        numbers |= {f"level[{index}].{name}": number for name, number in own.items()}
    return {
        f"openslide.{name}": f"{number:.15g}"
        for name, number in numbers.items()
        if number is not None
    }

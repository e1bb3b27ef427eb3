"""The files that images hold open, and whether they have changed."""

import os
import weakref
from collections import OrderedDict
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._image import Image

# A dataset may have thousands of slides, and a process is often allowed only 1024 descriptors.
MOST_OPEN = 128

# The images that were read last, oldest first. Each step on it is atomic, so it needs no lock.
recent: "OrderedDict[int, weakref.ref[Image]]" = OrderedDict()


def note_use(image: "Image") -> None:
    """Has the image that was read longest ago close its file, if too many are open."""
    recent.pop(id(image), None)
    recent[id(image)] = weakref.ref(image)
    while len(recent) > MOST_OPEN:
        with suppress(KeyError):
            oldest = recent.popitem(last=False)[1]()
            if oldest is not None:
                oldest._release()


def version_of(name: str) -> tuple[int, int] | None:
    """The size and the time of a local file."""
    if not os.path.isfile(name):
        return None
    status = os.stat(name)
    return status.st_size, status.st_mtime_ns

"""The exceptions that Python has no class for."""


class FileError(OSError):
    """A file is damaged, uses something that cannot be read, or lacks what was asked for."""

    __module__ = "miptail"


class GpuError(RuntimeError):
    """There is no GPU to use, or its driver has failed."""

    __module__ = "miptail"

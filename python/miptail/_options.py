"""Settings that several calls share, and their checks."""

import numbers
import operator
import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, SupportsIndex, TypeAlias

Name: TypeAlias = str | os.PathLike[str]
AxisKind: TypeAlias = Literal["channel", "depth", "time", "page"]
WrapMode: TypeAlias = Literal["periodic", "clamp", "mirror", "black"]
Wrap: TypeAlias = WrapMode | tuple[WrapMode, WrapMode]


@dataclass(frozen=True, kw_only=True)
class Remote:
    """How to reach `http://`, `https://` and `s3://` addresses.

    For S3, what is not set here comes from the usual `AWS_` environment variables. With no keys
    from either, requests go unsigned. No message shows a header or a key, but a pickle of an
    `Image` holds them.

    Attributes:
        headers: Sent with every request, such as `Authorization`.
        timeout: The time limit of one request, in seconds.
        retries: How often a request that fails is sent again.
        endpoint: The address of an S3 server other than Amazon's.
        region: The S3 region.
        key_id: With `secret`, and perhaps `session_token`, the keys that sign S3 requests.
        cloud_credentials: Where there are no keys, gets them from the cloud's instance metadata.
    """

    headers: Mapping[str, str] = field(default_factory=dict, repr=False, hash=False)
    timeout: float = 30.0
    retries: int = 3
    endpoint: str | None = field(default=None, repr=False)
    region: str | None = None
    key_id: str | None = field(default=None, repr=False)
    secret: str | None = field(default=None, repr=False)
    session_token: str | None = field(default=None, repr=False)
    cloud_credentials: bool = False

    def __post_init__(self) -> None:
        if (self.key_id is None) != (self.secret is None) or (
            self.session_token and not self.secret
        ):
            raise ValueError("give both `key_id` and `secret`, or neither and no `session_token`")
        whole("retries", self.retries)
        if not isinstance(self.timeout, numbers.Real) or not self.timeout > 0:
            raise ValueError(f"`timeout` is a number of seconds over 0, not {self.timeout!r}")
        object.__setattr__(self, "headers", dict(self.headers))
        if not all(isinstance(text, str) for header in self.headers.items() for text in header):
            raise TypeError("the name and the value of a header are strings")


@dataclass(frozen=True)
class Opening:
    """The arguments of `open` that decide the pixels, as the native module reads them."""

    picture: str | None = None
    planes: tuple[tuple[str, str], ...] = ()
    channels: tuple[str, ...] = ()
    color_space: str | None = None
    alpha: str | None = None
    labels: bool = False
    volume: bool = False
    apply_icc: bool = False
    as_stored: bool = False
    remote: Remote = field(default_factory=Remote)


def as_text(name: Name) -> str:
    """The message shows no part of an address, whose query may be a secret."""
    text = os.fsdecode(name)
    if re.match(r"(https?|s3):[/\\](?!/)", text, re.IGNORECASE):
        raise ValueError("an address is given as a string, since a `Path` drops one of its slashes")
    return text


def located(name: Name) -> str:
    """An address as it is, or a path that stays right when the working directory changes."""
    text = as_text(name)
    return text if "://" in text or os.path.isabs(text) else os.path.join(os.getcwd(), text)


def whole(what: str, value: SupportsIndex, least: int = 0, most: int = 2**32 - 1) -> int:
    """A whole number that is within limits."""
    number = operator.index(value)
    if not least <= number <= most:
        raise ValueError(f"{what} must be from {least} to {most}, not {number}")
    return number


def count_of_threads(threads: int | None) -> int | None:
    return None if threads is None else whole("the number of threads", threads, 1, 1024)


def both_axes(wrap: Wrap | None) -> tuple[WrapMode, WrapMode] | None:
    return (wrap, wrap) if isinstance(wrap, str) else wrap


def gpu_number(device: object) -> int | None:
    """Reads "cpu", "cuda", "cuda:1" or a `torch.device`. The CPU is `None`."""
    found = re.fullmatch(r"cpu|cuda(?::(\d{1,4}))?", str(device))
    if not found:
        raise ValueError(f'a device is "cpu", "cuda" or "cuda:N", not {device!r}')
    return None if found[0] == "cpu" else int(found[1] or current_gpu())


def current_gpu() -> int:
    """The GPU that PyTorch or CuPy has been told to use, as each process of a job tells it."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch and torch.cuda.is_initialized():
        return int(torch.cuda.current_device())
    return int(cupy.cuda.runtime.getDevice()) if cupy and cupy.cuda.is_available() else 0

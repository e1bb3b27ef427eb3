#!/usr/bin/env python3
"""Compiles every `.cu` file to the `.ptx` beside it, or with --check verifies that it is current.

A driver refuses PTX from a newer toolkit than its own, so this installs the NVRTC of CUDA 12.0 into
`target/` and uses that. It needs pip, but no GPU and no toolkit.

NVRTC's output for one source can differ from run to run. So each `.ptx` starts with a hash of what it
was compiled from, and is current while that holds.
"""

import ctypes
import hashlib
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
NVRTC = "nvidia-cuda-nvrtc-cu12==12.0.140"
OPTIONS = ["--std=c++17", f"-I{ROOT / 'include'}"]
FOLDERS = ["src", "examples", "benches", "tests"]


def load_nvrtc() -> ctypes.CDLL:
    home = ROOT / "target" / "nvrtc"
    lib = home / "nvidia" / "cuda_nvrtc" / "lib"
    if not lib.exists():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--target", str(home), NVRTC]
        subprocess.run(pip, check=True)
    ctypes.CDLL(str(lib / "libnvrtc-builtins.so.12.0"))
    return ctypes.CDLL(str(lib / "libnvrtc.so.12"))


def result(nvrtc: ctypes.CDLL, program: ctypes.c_void_p, kind: str) -> str:
    size = ctypes.c_size_t()
    getattr(nvrtc, f"nvrtcGet{kind}Size")(program, ctypes.byref(size))
    text = ctypes.create_string_buffer(size.value)
    getattr(nvrtc, f"nvrtcGet{kind}")(program, text)
    return text.value.decode()


def compile_ptx(nvrtc: ctypes.CDLL, source: Path) -> str:
    program = ctypes.c_void_p()
    name = source.name.encode()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.read_bytes(), name, 0, None, None)
    arch = 90 if source.stem.endswith("_sm90") else 70
    own = [f"-I{source.parent}", f"--gpu-architecture=compute_{arch}"]
    options = [option.encode() for option in [*OPTIONS, *own]]
    array = (ctypes.c_char_p * len(options))(*options)
    status = nvrtc.nvrtcCompileProgram(program, len(options), array)
    log = result(nvrtc, program, "ProgramLog").strip()
    if status != 0 or log:
        sys.exit(f"{source.relative_to(ROOT)} does not compile cleanly:\n{log}")
    return result(nvrtc, program, "PTX")


def with_includes(source: Path) -> bytes:
    text = source.read_bytes()
    for name in re.findall(r'^#include "(.+)"', text.decode(), re.MULTILINE):
        beside = source.parent / name
        text += with_includes(beside if beside.exists() else ROOT / "include" / name)
    return text


def first_line(source: Path) -> str:
    digest = hashlib.sha256(NVRTC.encode() + with_includes(source)).hexdigest()
    return f"// Compiled by scripts/ptx.py from sources with the hash {digest[:32]}\n"


def main() -> None:
    if sys.argv[1:] not in ([], ["--check"]):
        sys.exit(__doc__)
    for source in sorted(path for folder in FOLDERS for path in (ROOT / folder).rglob("*.cu")):
        if (source.parent / "CMakeLists.txt").exists():
            continue  # A whole program, which nvcc builds.
        target, stamp = source.with_suffix(".ptx"), first_line(source)
        if target.exists() and target.read_text().startswith(stamp):
            continue
        if sys.argv[1:]:
            sys.exit(f"{target.relative_to(ROOT)} is out of date: run scripts/ptx.py")
        target.write_text(stamp + compile_ptx(load_nvrtc(), source))


if __name__ == "__main__":
    main()

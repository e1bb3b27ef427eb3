"""Files that other libraries write, and a server for them."""

import http.server
import threading
from pathlib import Path

import numpy as np
import pytest
import tifffile

DESCRIPTION = "Aperio Image Library v12\n2000x1500 (240x240) JPEG/RGB Q=85|AppMag = 20|MPP = 0.499"


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="also run the tests that need a GPU")


def pytest_runtest_setup(item):
    if "gpu" in item.keywords and not item.config.getoption("--gpu"):
        pytest.skip("it needs a GPU: pass --gpu")


def tissue(height, width):
    """Smooth colours with fine grain, in which no two places are alike."""
    y, x = np.mgrid[:height, :width]
    waves = np.stack([np.sin(x / 37 + y / 91), np.cos(y / 23), np.sin((x + y) / 53)], axis=-1)
    grain = np.random.default_rng(1).integers(-12, 13, (height, width, 1))
    return (128 + 100 * waves + grain).astype(np.uint8)


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("files")


@pytest.fixture(scope="session")
def slide_path(folder):
    """An Aperio slide whose levels are a quarter of each other, with a label and a macro picture."""
    path, pixels = folder / "slide.svs", tissue(1500, 2000)
    jpeg = {"compression": "jpeg", "metadata": None}
    with tifffile.TiffWriter(path) as file:
        file.write(pixels, tile=(240, 240), description=DESCRIPTION, **jpeg)
        file.write(pixels[::10, ::10], description=DESCRIPTION, **jpeg)
        for step in (4, 16):
            level = pixels[step // 2 :: step, step // 2 :: step]
            file.write(level, tile=(240, 240), description=DESCRIPTION, **jpeg)
        for name, kind, part in [("label", 1, pixels[:90, :80]), ("macro", 9, pixels[:60, :200])]:
            description = f"Aperio Image Library v12\n{name} {part.shape[1]}x{part.shape[0]}"
            file.write(
                part, compression="lzw", subfiletype=kind, description=description, metadata=None
            )
    return path


@pytest.fixture(scope="session")
def slide_pixels(slide_path):
    return tifffile.imread(slide_path)


@pytest.fixture(scope="session")
def stack(folder):
    """An OME-TIFF of times and channels, and its samples."""
    path = folder / "stack.ome.tif"
    samples = np.random.default_rng(2).integers(0, 4096, (2, 3, 70, 90), np.uint16)
    metadata = {"axes": "TCYX", "Channel": {"Name": ["DAPI", "FITC", "Cy5"]}}
    tifffile.imwrite(path, samples, tile=(32, 32), photometric="minisblack", metadata=metadata)
    return path, samples


class Files(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        server = self.server
        server.was_asked.set()
        server.may_answer.wait(60)
        path = server.folder / Path(self.path.partition("?")[0]).name
        if self.headers["Authorization"] != server.authorization:
            return self.send_error(403)
        if server.status or not path.is_file():
            return self.send_error(server.status or 404)
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        whole = path.read_bytes()
        body = whole[first : last + 1]
        self.send_response(206)
        self.send_header("Content-Range", f"bytes {first}-{first + len(body) - 1}/{len(whole)}")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(folder):
    """Serves the files on this machine. A test can stall it, fail it, or have it want a header."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Files) as server:
        server.folder, server.status, server.authorization = folder, None, None
        server.was_asked, server.may_answer = threading.Event(), threading.Event()
        server.may_answer.set()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.may_answer.set()
        server.shutdown()

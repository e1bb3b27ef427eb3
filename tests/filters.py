"""Filters, environment maps and baked textures, judged by OpenImageIO.

usage: filters.py PATH-OF-MIPTAIL PATH-OF-LIBMIPTAIL

Needs maketx and exrenvmap, and the Python packages that it imports.
"""

import ctypes
import os
import subprocess
import sys
import tempfile
import unittest
from ctypes import byref, c_float, c_uint32, c_uint64, c_void_p

import imagecodecs
import numpy as np
import OpenImageIO as oiio

MIPTAIL = os.path.abspath(sys.argv.pop(1))
LIBRARY = ctypes.CDLL(os.path.abspath(sys.argv.pop(1)))
LIBRARY.miptail_last_error.restype = ctypes.c_char_p
EARTH = imagecodecs.imread(f"{os.path.dirname(os.path.abspath(__file__))}/../assets/bmng.jpg")
PICTURE = EARTH[700:1212, 2600:3624].copy()
RNG = np.random.default_rng(1)
# The numbers of miptail.h.
GRADIENTS, DIRECTION, BICUBIC, SMART_BICUBIC, WRAP = 1, 0x10, 0x20, 0x40, 1
MODES = {
    0: oiio.InterpMode.Bilinear,
    BICUBIC: oiio.InterpMode.Bicubic,
    SMART_BICUBIC: oiio.InterpMode.SmartBicubic,
}


class Lookup(ctypes.Structure):
    _fields_ = [
        ("position", c_float * 3),
        ("level", c_float),
        ("ddx", c_float * 3),
        ("ddy", c_float * 3),
        ("origin_and_layer", c_uint32 * 3),
        ("flags", c_uint32),
    ]


class Sampler(ctypes.Structure):
    _fields_ = [
        ("filter", c_uint32),
        ("anisotropy", c_uint32),
        ("address", c_uint32 * 3),
        ("rest", c_uint32 * 19),
    ]


def call(name, *arguments):
    assert getattr(LIBRARY, f"miptail_{name}")(*arguments) == 0, LIBRARY.miptail_last_error()


class Both:
    """One file, in our texture cache and in OpenImageIO's texture system."""

    def __init__(self, name):
        self.name, self.system, self.options = (
            os.path.abspath(name),
            oiio.TextureSystem(False),
            oiio.TextureOpt(),
        )
        self.options.swrap = self.options.twrap = oiio.Wrap.Periodic
        self.options.anisotropic = 16
        cache, source, self.texture = c_void_p(), c_void_p(), c_void_p()
        call("cache_new", c_uint64(8 << 20), 0, byref(cache))
        call("source_open", name.encode(), None, byref(source))
        call("cache_add", cache, source, byref(Sampler(0, 16, (WRAP,) * 3)), byref(self.texture))

    def ours(self, position, ddx=(), ddy=(), flags=0):
        """Rows of the colour and its two derivatives."""
        lookup = Lookup(tuple(position), 0, tuple(ddx), tuple(ddy), flags=flags | GRADIENTS)
        result = (c_float * 13)()
        call("cached_derivatives", self.texture, byref(lookup), result)
        color = (c_float * 4)()
        call("cached_sample", self.texture, byref(lookup), color)
        return np.array([color[:3], result[4:7], result[8:11]])

    def theirs(self, uv, ddx=(0, 0), ddy=(0, 0), flags=0):
        self.options.interpmode = MODES[flags]
        return np.array(self.system.texture(self.name, self.options, *uv, *ddx, *ddy, 3))


def run(line):
    words = [MIPTAIL if word == "miptail" else word for word in line.split()]
    done = subprocess.run(words, capture_output=True, check=False)
    assert done.returncode == 0, f"{line}: {done.stderr.decode()}"


def write(name, pixels, **attributes):
    picture = oiio.ImageBuf(np.ascontiguousarray(pixels))
    for key, value in attributes.items():
        picture.specmod().attribute(key, value)
    assert picture.write(name), picture.geterror()


def read(name, level=0):
    return oiio.ImageBuf(name, 0, level).get_pixels(oiio.FLOAT)


def directions(count):
    vectors = RNG.normal(size=(count, 3))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


class Case(unittest.TestCase):
    def setUp(self):
        folder = self.enterContext(tempfile.TemporaryDirectory())
        os.chdir(folder)

    def assertNear(self, ours, theirs, largest, mean=None):
        gaps = np.abs(np.array(ours, float) - np.array(theirs, float))
        self.assertLess(gaps.max(), largest)
        self.assertLess(gaps.mean(), mean or largest)


class Filters(Case):
    def setUp(self):
        super().setUp()
        write("a.exr", PICTURE.astype(np.float32) / 255)
        run("maketx a.exr -d float -o a.tx")
        self.both = Both("a.tx")

    def test_magnified_colours_and_slopes_are_the_same(self):
        places = RNG.uniform(-1, 2, (1500, 2)).astype(np.float32).astype(float)
        for flags in MODES:
            ours = np.array([self.both.ours(uv, flags=flags) for uv in places])
            theirs = np.array([self.both.theirs(uv, flags=flags) for uv in places])
            self.assertNear(ours[:, 0], theirs, 2e-4)
        # Its Python module has no derivatives, so they are taken over an eighth of a texel.
        for axis, side in enumerate([1024, 512]):
            step = np.eye(2)[axis] / side / 16
            ahead, behind = (
                np.array([self.both.theirs(uv + way, flags=BICUBIC) for uv in places])
                for way in [step, -step]
            )
            self.assertNear(ours[:, 1 + axis] / side, 8 * (ahead - behind), 2e-3)

    def test_minified_colours_are_near_at_any_anisotropy(self):
        # It measures a footprint in u and v, and we in texels, which is the same only on a square.
        write("square.exr", PICTURE[:, :512].astype(np.float32) / 255)
        run("maketx square.exr -d float -o square.tx")
        both = Both("square.tx")
        for flags, ratio in [(0, 1), (SMART_BICUBIC, 1), (0, 4), (BICUBIC, 8), (0, 16)]:
            # It also blurs half as far again along a long footprint as a GPU does, and as we do.
            stretch, limits = (1, (0.02, 0.001)) if ratio == 1 else (1.5, (0.15, 0.01))
            ours, theirs = [], []
            for uv in RNG.uniform(0, 1, (1500, 2)):
                angle, width = RNG.uniform(0, 7), 2 ** RNG.uniform(0, 3) / 512
                ddx = ratio * width * np.array([np.cos(angle), np.sin(angle)])
                ddy = width * np.array([-np.sin(angle), np.cos(angle)])
                ours.append(both.ours(uv, stretch * ddx, ddy, flags)[0])
                theirs.append(both.theirs(uv, ddx, ddy, flags))
            self.assertNear(ours, theirs, *limits)


class Environments(Case):
    def setUp(self):
        """An OpenEXR latitude-longitude map, in which each texel is its own direction."""
        super().setUp()
        latitude, longitude = np.meshgrid(
            np.linspace(np.pi / 2, -np.pi / 2, 256), np.linspace(np.pi, -np.pi, 512), indexing="ij"
        )
        across = np.cos(latitude)
        self.compass = np.dstack(
            [np.sin(longitude) * across, np.sin(latitude), np.cos(longitude) * across]
        )
        write("compass.exr", (0.5 + 0.5 * self.compass).astype(np.float32))

    def test_maps_made_by_openexr_point_the_right_way(self):
        for flags in ["-l -o -w 256", "-l -m -w 256", "-c -o -w 64", "-c -m -w 64"]:
            run(f"exrenvmap -li {flags} compass.exr map.exr")
            both, toward = Both("map.exr"), directions(3000)
            for spread in [0, 0.06]:
                ours = [
                    both.ours(
                        d, np.cross(d, [spread, 0, 0]), np.cross(d, [0, spread, 0]), DIRECTION
                    )[0]
                    for d in toward
                ]
                self.assertNear(ours, 0.5 + 0.5 * toward, 0.004 + spread / 4)

    def test_latitude_and_longitude_are_as_in_openimageio(self):
        write("a.exr", PICTURE.astype(np.float32) / 255)
        for name in ["map.exr", "map.tx"]:
            run(f"maketx --envlatl a.exr -d float -o {name}")
            both, toward = Both(name), directions(2000)
            toward = toward[np.abs(toward[:, 1]) < 0.999]
            both.options.interpmode = oiio.InterpMode.Bilinear
            ours = [both.ours(d, flags=DIRECTION)[0] for d in toward]
            theirs = [
                both.system.environment(both.name, both.options, tuple(d), (0, 0, 0), (0, 0, 0), 3)
                for d in toward
            ]
            self.assertNear(ours, theirs, 2e-3)

    def test_a_cube_keeps_its_directions_in_every_container(self):
        s, t = np.meshgrid(*[(np.arange(64) + 0.5) / 32 - 1] * 2)
        one = np.ones_like(s)
        faces = [
            [one, -t, -s],
            [-one, -t, s],
            [s, one, t],
            [s, -one, -t],
            [s, -t, one],
            [-s, -t, -one],
        ]
        faces = [
            0.5 + 0.5 * np.dstack(face) / np.sqrt(1 + s * s + t * t)[..., None] for face in faces
        ]
        grid = np.vstack([np.hstack(faces[0::2]), np.hstack(faces[1::2])])
        write("grid.tif", grid.astype(np.float32), textureformat="CubeFace Environment")
        for name in ["a.dds", "a.ktx2"]:
            run(f"miptail bake grid.tif {name} --compression bc6h")
        run("miptail bake grid.tif a.tx")
        toward = directions(2000)
        for name, limit in [
            ("grid.tif", 0.004),
            ("a.tx", 0.004),
            ("a.dds", 0.04),
            ("a.ktx2", 0.04),
        ]:
            both = Both(name)
            self.assertNear(
                [both.ours(d, flags=DIRECTION)[0] for d in toward], 0.5 + 0.5 * toward, limit
            )
        self.assertEqual(oiio.ImageBuf("a.dds").spec()["textureformat"], "CubeFace Environment")


class Baking(Case):
    def test_it_decodes_our_blocks(self):
        write("a.png", PICTURE)
        for kind, channels, decibels in [
            ("bc1", 3, 35),
            ("bc3", 3, 35),
            ("bc4", 1, 42),
            ("bc5", 2, 42),
            ("bc7", 3, 42),
        ]:
            run(f"miptail bake a.png {kind}.dds --compression {kind}")
            error = read(f"{kind}.dds")[..., :channels] - PICTURE[..., :channels] / 255
            self.assertGreater(-10 * np.log10(np.mean(error**2)), decibels, kind)
            self.assertEqual(read(f"{kind}.dds", 10).shape[:2], (1, 1))
        bright = 100 * (PICTURE.astype(np.float32) / 255) ** 2 + 0.01
        write("a.exr", bright)
        run("miptail bake a.exr bc6h.dds --compression bc6h")
        self.assertLess(np.abs(np.log(read("bc6h.dds")[..., :3] / bright)).mean(), 0.05)

    def test_a_16_bit_map_keeps_its_values(self):
        for bands in [1, 3]:
            heights = np.dstack([np.arange(40000, 41024, dtype=np.uint16).reshape(8, 128)] * bands)
            write("a.png", heights, **{"oiio:ColorSpace": "sRGB"})
            run("miptail bake a.png a.tx --force")
            self.assertNear(read("a.tx") * 65535, heights, 0.1)
            self.assertNear(Both("a.tx").ours((0.3, 0.4)), Both("a.png").ours((0.3, 0.4)), 1e-6)

    def test_it_takes_our_tx_for_its_own(self):
        write("a.png", PICTURE[:501, :501])
        run("miptail bake a.png a.tx --linear --wrap periodic,clamp")
        both = Both("a.tx")
        for name in ["accept_untiled", "accept_unmipped"]:
            both.system.attribute(name, 0)
        spec = both.system.imagespec(both.name)
        self.assertEqual(
            (spec.tile_width, spec["textureformat"], spec["wrapmodes"]),
            (64, "Plain Texture", "periodic,clamp"),
        )
        for level in [0, 2, 5]:
            step, places = 2**level / 501, RNG.uniform(0, 1, (300, 2))
            ours = [both.ours(uv, (step, 0), (0, step))[0] for uv in places]
            self.assertNear(
                ours, [both.theirs(uv, (step, 0), (0, step)) for uv in places], 0.1, 0.01
            )


unittest.main()

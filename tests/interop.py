"""Other programs read what `bake` writes, and miptail reads what they write.

usage: interop.py PATH-OF-MIPTAIL

Needs vips, openslide-write-png, maketx, oiiotool and tiffcp, and numpy, tifffile and imagecodecs.
"""

import json
import os
import subprocess
import sys
import tempfile
import unittest

import imagecodecs
import numpy as np
import tifffile

MIPTAIL = os.path.abspath(sys.argv.pop(1))
EARTH = os.path.join(os.path.dirname(os.path.abspath(__file__)), "../assets/bmng.jpg")


def run(line):
    words = [MIPTAIL if word == "miptail" else word for word in line.split()]
    done = subprocess.run(words, capture_output=True, text=True, check=False)
    assert done.returncode == 0, f"{line}: {done.stderr}"
    return done.stdout


def ours(path, level=0):
    run(f"miptail extract {path} --level {level} --backend cpu --raw -o ours.tif")
    return tifffile.imread("ours.tif")[..., :3]


def stored_levels(path):
    return len(json.loads(run(f"miptail info {path} --json"))["stored_levels"])


class Interop(unittest.TestCase):
    def setUp(self):
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(self.enterContext(tempfile.TemporaryDirectory()))
        self.picture = imagecodecs.imread(EARTH)[500:1401, 2500:3801].copy()
        imagecodecs.imwrite("in.png", self.picture, level=1)

    def assert_near(self, one, other, mean=0.0):
        self.assertEqual(one.shape, other.shape)
        self.assertLessEqual(np.abs(one.astype(float) - other).mean(), mean)

    def test_libvips_openslide_and_tifffile_read_what_bake_writes(self):
        # OpenSlide 3.4 leaves holes in uneven levels and in those lower than a tile, vips's too.
        self.picture = self.picture[:896, :1300].copy()
        imagecodecs.imwrite("in.png", self.picture, level=1)
        for method in ["none", "deflate", "zstd", "jpeg", "jpeg --quality 95"]:
            with self.subTest(method):
                run(f"miptail bake in.png a.tif --compression {method}")
                is_lossy = method.startswith("jpeg")
                self.assert_near(ours("a.tif"), self.picture, 3 * is_lossy)
                for level in [0, 1]:
                    expected = ours("a.tif", level)
                    height, width, _ = expected.shape
                    run(f"vips tiffload a.tif vips.png[compression=0] --page {level}")
                    run(f"openslide-write-png a.tif 0 0 {level} {width} {height} slide.png")
                    theirs = [imagecodecs.imread(name) for name in ["vips.png", "slide.png"]]
                    for other in [*theirs, tifffile.imread("a.tif", key=level)]:
                        self.assert_near(other[..., :3], expected)

    def test_we_read_the_pyramids_of_libvips(self):
        for options, mean in [
            ("deflate", 0),
            ("lzw --bigtiff --subifd", 0),
            ("zstd --tile-width 240 --tile-height 112", 0),
            ("packbits", 0),
            ("webp --lossless", 0),
            ("webp", 0.5),
            ("jpeg", 0),
            ("jpeg --Q 95", 0),
            ("jp2k --lossless", 1),
            ("jp2k --Q 60", 1.5),
            ("jp2k --Q 95", 1),
        ]:
            with self.subTest(options):
                run(f"vips tiffsave in.png a.tif --tile --pyramid --compression {options}")
                self.assertGreaterEqual(stored_levels("a.tif"), 4)
                second = "--subifd 0" if "subifd" in options else "--page 1"
                for level, which in enumerate(["", second]):
                    run(f"vips tiffload a.tif vips.png[compression=0] {which}")
                    self.assert_near(ours("a.tif", level), imagecodecs.imread("vips.png"), mean)

    def test_jpeg_tiles_equal_those_of_libjpeg_turbo_bit_for_bit(self):
        noise = np.random.default_rng(1).integers(0, 256, self.picture.shape, np.uint8)
        layouts = [{"tile": (256, 256)}, {"tile": (240, 112)}, {"rowsperstrip": 48}]
        for picture, quality in [(self.picture, 30), (self.picture, 90), (noise, 100)]:
            for layout in layouts:
                for sampling in [(1, 1), (2, 1), (2, 2), None]:
                    with self.subTest(f"{quality} {layout} {sampling}"):
                        tifffile.imwrite(
                            "a.tif",
                            picture if sampling else picture[..., 1],
                            compression="jpeg",
                            compressionargs={"level": quality},
                            subsampling=sampling,
                            **layout,
                        )
                        expected = np.atleast_3d(tifffile.imread("a.tif"))
                        self.assert_near(ours("a.tif")[..., : expected.shape[2]], expected)

    def test_we_read_the_pyramids_of_maketx(self):
        exr = "--format exr -d half --compression"
        for options, mean in [("", 0), ("-d uint16", 0), ("-d float --separate", 0)] + [
            (f"{exr} {method}", 1e-3 * (method[:3] == "dwa"))
            for method in ["zip", "piz", "b44a", "dwaa", "dwab"]
        ]:
            with self.subTest(options):
                run(f"maketx {options} in.png -o a.tx")
                self.assertEqual(stored_levels("a.tx"), 11)
                for level in [0, 3]:
                    kind = "-d float" if "half" in options else ""
                    run(
                        f"oiiotool a.tx --selectmip {level} {kind} --planarconfig contig -o theirs.tif"
                    )
                    self.assert_near(ours("a.tx", level), tifffile.imread("theirs.tif"), mean)

    def test_jpeg_2000_with_alpha_or_16_bits_and_rendermans_textures_keep_their_colours(self):
        tifffile.imwrite(
            "rgba.tif",
            np.dstack([self.picture, self.picture[..., 2]])[:200, :300],
            extrasamples=[2],
        )
        tifffile.imwrite("deep.tif", self.picture[:200, :300].astype(np.uint16) * 257)
        for name in ["rgba.tif", "deep.tif"]:
            run(f"vips tiffsave {name} a.tif --tile --compression jp2k --lossless")
            self.assert_near(ours("a.tif"), tifffile.imread(name)[..., :3], 2)
        run("maketx --prman -d uint16 deep.tif -o a.tx")
        self.assert_near(255 * ours("a.tx"), self.picture[:200, :300], 0.01)

    def test_bake_keeps_the_profile_and_the_size_of_a_texel(self):
        tifffile.imwrite(
            "a.tif",
            self.picture,
            resolution=(40000, 20000),
            resolutionunit=3,
            iccprofile=b"profile",
        )
        run("miptail bake a.tif b.tif")
        with tifffile.TiffFile("b.tif") as baked:
            self.assertEqual(baked.pages[0].iccprofile, b"profile")
            self.assertEqual(baked.pages[0].get_resolution(3), (40000, 20000))

    def test_we_read_what_libtiff_and_tifffile_write(self):
        bits = self.picture[..., 0] > 100
        tifffile.imwrite("bits.tif", bits, photometric="minisblack")
        for options in ["-c g4", "-c g4 -f lsb2msb -t", "-c lzw -f lsb2msb -B"]:
            with self.subTest(options):
                run(f"tiffcp {options} bits.tif a.tif")
                self.assert_near(ours("a.tif")[..., 0], 255 * bits)
        deep = self.picture.astype(np.uint16) * 257
        tifffile.imwrite("a.tif", deep, tile=(256, 256), compression="jpeg2000")
        self.assert_near(ours("a.tif"), tifffile.imread("a.tif"))


unittest.main()

"""`miptail view` in a real window, under Xvfb, with scripted input.

usage: view.py PATH-OF-MIPTAIL [BACKEND [FOLDER-FOR-SCREENSHOTS]]

Needs Xvfb and xdotool, and numpy. On wgpu it needs Weston too, and the `mesh` example.
"""

import os
import shlex
import struct
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile

MIPTAIL = os.path.abspath(sys.argv[1])
BACKEND = sys.argv[2] if sys.argv[2:] else "cpu"
SHOTS = Path(sys.argv[3]).resolve() if sys.argv[3:] else None
EARTH = Path(__file__).resolve().parent.parent / "assets/bmng.jpg"
WIDTH, HEIGHT, BACKGROUND = 1200, 750, 48
# Only a hang takes this long.
FOREVER = 120


def write_ppm(path, pixels):
    height, width, _ = pixels.shape
    Path(path).write_bytes(b"P6 %d %d 255\n" % (width, height) + pixels.astype(np.uint8).tobytes())


class View(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        screen = ["-noreset", "-screen", "0", f"{WIDTH}x{HEIGHT}x24", "-fbdir", self.folder]
        server = self.start(
            ["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-nocursor", "-wr", *screen]
        )
        os.environ["DISPLAY"] = ":" + server.stdout.readline().strip()
        # No pixel of it is dark, and each tells where it is.
        y, x = np.mgrid[:2250, :4800]
        self.picture = np.dstack([64 + x // 26, 64 + y // 12, 64 + (x * 7 + y * 13) % 191])

    def start(self, command, **options):
        process = self.enterContext(
            subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=self.folder, **options)
        )
        self.addCleanup(process.terminate)
        return process

    def until(self, holds):
        deadline = time.monotonic() + FOREVER
        while not holds():
            self.assertIsNone(self.viewer.poll())
            self.assertLess(time.monotonic(), deadline, self.title())
            time.sleep(0.05)

    def xdotool(self, line):
        return subprocess.run(
            ["xdotool", *line.split()], capture_output=True, text=True, check=False
        ).stdout.strip()

    def title(self):
        return self.xdotool(f"search --onlyvisible --name {BACKEND} getwindowname")

    def open(self, path, *options, keys="key o"):
        self.viewer = self.start([MIPTAIL, "view", path, "--backend", BACKEND, *options])
        self.until(self.title)
        self.xdotool(f"search --onlyvisible --name {BACKEND} windowfocus --sync")
        self.xdotool(keys)

    def screen(self):
        dump = (self.folder / "Xvfb_screen0").read_bytes()
        start = struct.unpack(">I", dump[:4])[0] + 12 * struct.unpack(">I", dump[76:80])[0]
        return (
            np.frombuffer(dump, np.uint8, offset=start)
            .reshape(HEIGHT, WIDTH, 4)[..., 2::-1]
            .astype(int)
        )

    def settle(self, line, title, holds=lambda screen: True):
        """Sends input, and waits until the picture is exact and `holds`. No frame on the way may go black.

        A GPU presents a frame after its title is set, so what the screen must show belongs in `holds`.
        """
        self.xdotool(line)

        def has_settled():
            now, screen = self.title(), self.screen()
            self.assertLess((screen.max(axis=2) == 0).mean(), 0.01)
            return now.endswith(f"{title}, {BACKEND}") and holds(screen)

        self.until(has_settled)
        return self.screen()

    def shows(self, left, top):
        return lambda screen: np.abs(screen - self.picture[top:, left:][:HEIGHT, :WIDTH]).max() <= 1

    def cpu_times(self):
        tasks = Path(f"/proc/{self.viewer.pid}/task").iterdir()
        ours = [task for task in tasks if (task / "comm").read_text().startswith("miptail")]
        return [(task / "stat").read_text().split()[13:15] for task in sorted(ours)]

    def test_it_pans_zooms_and_sleeps(self):
        write_ppm(self.folder / "a.ppm", self.picture)
        subprocess.run([MIPTAIL, "bake", "a.ppm", "a.tif"], cwd=self.folder, check=True)
        self.open(self.folder / "a.tif", "--budget-mib", "16")

        def is_fitted(screen):
            error = np.abs(screen[94:656, :, :2] - self.picture[2::4, 2::4, :2][:562]).max()
            return (
                error <= 2
                and (screen[:93] == BACKGROUND).all()
                and (screen[657:] == BACKGROUND).all()
            )

        # By the second move, the first exact frame has been presented.
        self.settle("mousemove 310 300", "25%", is_fitted)
        fitted = self.settle("mousemove 300 300", "25%", is_fitted)

        # The texel under the cursor, 1200,825, stays there.
        self.settle("key 1", "100%", self.shows(900, 525))
        self.settle("mousedown 1 mousemove 200 350 mouseup 1", "100%", self.shows(1000, 475))
        self.settle(
            "key minus key minus key plus key plus key Right key Down",
            "100%",
            self.shows(1188, 663),
        )
        # A scripted turn of the wheel counts twice.
        self.settle(
            "click 4 key p",
            "200%",
            lambda screen: (
                (screen[::2] == screen[1::2]).all()
                and (screen[350, 200] == self.picture[1013, 1388]).all()
            ),
        )
        plain = self.settle("key p key f", "25%", lambda screen: (screen == fitted).all())
        self.settle(
            "key bracketleft key bracketleft",
            "exposure -1",
            lambda screen: (
                abs(screen[94:656].mean() / plain[94:656].mean() - 0.5 ** (1 / 2.2)) < 0.02
            ),
        )

        # Level 2 is tinted blue.
        self.settle(
            "key 0 key r",
            "25%",
            lambda screen: (
                (screen != plain).any(axis=2).mean() > 0.7 and (screen - plain)[..., 2].mean() > 10
            ),
        )
        self.settle(
            "key r key s",
            "25%",
            lambda screen: 0.005 < (screen != plain).any(axis=2).mean() < 0.3,
        )

        def is_asleep():
            before = self.cpu_times()
            time.sleep(1.5)
            return self.cpu_times() == before

        self.until(is_asleep)
        self.xdotool("key q")
        self.assertEqual(self.viewer.wait(FOREVER), 0)

    def test_a_picture_that_just_fits_has_a_pixel_for_each_texel(self):
        write_ppm(self.folder / "a.ppm", self.picture[:601, :WIDTH])
        self.open(self.folder / "a.ppm")
        self.settle(
            "key f",
            "100%",
            lambda screen: (
                screen[0, 0, 0] == BACKGROUND
                and np.abs(screen[75:676] - self.picture[:601, :WIDTH]).max() <= 1
            ),
        )

    def test_a_udim_set_is_a_mosaic(self):
        write_ppm(self.folder / "a.1001.ppm", np.full((64, 64, 3), [200, 9, 9]))
        write_ppm(self.folder / "a.1012.ppm", np.full((375, 600, 3), [9, 9, 200]))
        self.open(self.folder / "a.<UDIM>.ppm")
        expected = [[[188, 188, 188], [9, 9, 200]], [[200, 9, 9], [188, 188, 188]]]
        self.settle("key f", "100%", lambda screen: screen[100::400, 100::700].tolist() == expected)

    def test_it_sharpens_a_picture_that_has_no_levels(self):
        self.open(os.path.relpath(EARTH, self.folder))
        plain = self.settle("mousemove 715 300 key 1", "100%")
        self.assertGreater(plain.std(), 30)
        self.settle("key minus key r key s", "71%", lambda screen: screen[9:24, 9:300].mean() < 110)
        if SHOTS:
            time.sleep(1)
            write_ppm(SHOTS / f"view-{BACKEND}.ppm", self.screen())

    def test_it_steps_through_planes_in_a_range_and_tells_the_value_under_the_pointer(self):
        ramp = np.tile(np.arange(WIDTH, dtype=np.uint16), (HEIGHT, 1))
        stack = np.array(
            [[ramp + 100 * depth + 900 * dye for dye in (0, 1)] for depth in (0, 1, 2)]
        )
        tifffile.imwrite(self.folder / "a.tif", stack, imagej=True, metadata={"axes": "ZCYX"})
        self.open(self.folder / "a.tif")
        for keys, layer, planes, black, value in [
            ("", 0, "depth 0, channel 0", 0, 600),
            ("key z key z key z key Z", 2, "depth 1, channel 0", 0, 700),
            ("key c", 3, "depth 1, channel 1", 1000, 1600),
        ]:
            self.settle(
                f"mousemove 600 300 {keys}",
                f"({value} at 600,300): 100%, layer {layer} of 0 to 5 ({planes}), range {black} to {black + 1199}",
                lambda screen, grey=(value - black) * 255 / 1199: (
                    abs(screen[300, 600, 0] - grey) <= 1
                ),
            )

    def test_it_starts_at_a_place_says_where_that_is_and_hands_the_view_on(self):
        path, micrometres = self.folder / "it's a.tif", 0.25
        tifffile.imwrite(
            path,
            self.picture.astype(np.uint8),
            tile=(256, 256),
            resolution=(1e4 / micrometres,) * 2,
            resolutionunit="CENTIMETER",
        )
        self.open(path, "--at", "3000,1000", keys="mousemove 600 375")
        view, yellow = self.picture[625:, 2400:][:HEIGHT, :WIDTH], [255, 220, 0]
        screen = self.settle(
            "",
            "at 3000,1000): 100%",
            lambda screen: (
                (screen == yellow).all(axis=2).any() and np.abs(screen - view)[:600].max() <= 1
            ),
        )
        if SHOTS:
            write_ppm(SHOTS / f"guides-{BACKEND}.ppm", screen)
        # The bar is 50 µm long, and the overview's mark is on the third quarter of 180 pixels.
        self.assertEqual((screen[HEIGHT - 13, :300] == 255).all(axis=1).sum(), 50 / micrometres)
        marked = np.nonzero((screen == yellow).all(axis=2))[1] - (WIDTH - 188)
        np.testing.assert_allclose([marked.min(), marked.max()], [90, 135], atol=2)

        self.xdotool("key w key e")
        command = shlex.split(self.viewer.stdout.readline())
        subprocess.run([MIPTAIL, *command[1:], "--quiet"], cwd=self.folder, check=True)
        for name in ["view.png", "it's a-view-1.png"]:
            self.assertLessEqual(
                np.abs(imagecodecs.imread(self.folder / name)[..., :3] - view).max(), 1
            )

    @unittest.skipUnless(BACKEND == "wgpu", "it needs the feature")
    def test_it_opens_on_wayland(self):
        environment = {**os.environ, "XDG_RUNTIME_DIR": str(self.folder)}
        options = f"--backend=x11-backend.so --use-pixman --shell=kiosk-shell.so --socket=own --width={WIDTH} --height={HEIGHT}"
        self.viewer = self.start(
            ["weston", "--no-config", "--log=weston.log", *options.split()], env=environment
        )
        self.until((self.folder / "own").exists)
        environment |= {"DISPLAY": "", "WAYLAND_DISPLAY": "own"}
        for backend, color in [("wgpu", [200, 9, 99]), ("cpu", [9, 200, 99])]:
            write_ppm(self.folder / "a.ppm", np.full((375, 600, 3), color))
            self.viewer = self.start(
                [MIPTAIL, "view", "a.ppm", "--backend", backend], env=environment
            )
            self.until(lambda color=color: (self.screen() == color).all(axis=2).mean() > 0.8)

    @unittest.skipUnless(BACKEND == "wgpu", "it needs the feature")
    def test_the_mesh_example_shows_its_texture(self):
        write_ppm(
            self.folder / "a.ppm",
            np.repeat([[[255, 0, 0]], [[0, 0, 255]]], 1024, 0).repeat(2048, 1),
        )
        self.viewer = self.start([Path(MIPTAIL).parent / "examples/mesh", "a.ppm"])
        self.until(
            lambda: (
                [tuple(pixel > 99) for pixel in self.screen()[[290, 310], 400]]
                == [(1, 0, 0), (0, 0, 1)]
            )
        )

    def test_without_a_display_it_points_to_extract(self):
        done = subprocess.run(
            [MIPTAIL, "view", EARTH], env={}, capture_output=True, text=True, check=False
        )
        self.assertEqual((done.returncode, done.stderr.count("\n")), (1, 1))
        self.assertIn("miptail extract", done.stderr)


unittest.main(argv=sys.argv[:1])

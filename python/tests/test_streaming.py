"""The streamer on the CPU, and baking."""

import miptail
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal


def test_a_drawing_is_exact_once_its_tiles_are_in(slide_path, slide_pixels):
    with miptail.Streamer("cpu", budget_bytes=16 << 20) as streamer:
        texture = streamer.add(miptail.open(slide_path))
        assert not streamer.draw(texture, (300, 200), corner=(700, 500))[1]
        assert streamer.wait() == "resident"
        pixels, is_exact = streamer.draw(texture, (300, 200), corner=(700, 500))
        assert is_exact and 0 < streamer.stats()["peak_device_bytes"] <= 16 << 20
        assert_array_equal(pixels[..., :3], slide_pixels[500:700, 700:1000])
        assert "slide.svs" in streamer.summary() and streamer.take_errors() == []
    with pytest.raises(ValueError, match="closed"):
        streamer.wait()


def test_a_sampler_has_its_settings(slide_path, slide_pixels):
    streamer = miptail.Streamer("cpu")
    texture = streamer.add(slide_path, filter="point", wrap="periodic", v_up=True, raw=True)
    streamer.request(texture, 0, (0, 1400), (100, 100))
    assert streamer.wait(60) == "resident"
    colors, exact = streamer.sample(texture, [[1 + 10.5 / 2000, 20.5 / 1500]])
    assert exact.tolist() == [True]
    assert_allclose(colors[0, :3] * 255, slide_pixels[1479, 10], atol=1e-3)
    streamer.remove(texture)
    with pytest.raises(ValueError):
        streamer.remove(texture)
    with pytest.raises(NotImplementedError, match="GPU"), streamer.frame():
        pass
    assert streamer.wait(60) == "resident"


def test_a_udim_set_is_one_texture(tmp_path):
    for number, value in [(1001, 0.25), (1012, 0.75)]:
        tifffile.imwrite(tmp_path / f"skin.{number}.tif", np.full((8, 8), value, np.float32))
    streamer, places = miptail.Streamer("cpu"), [[0.5, 0.5], [1.5, 1.5]]
    skin = streamer.add(tmp_path / "skin.<UDIM>.tif")
    streamer.sample(skin, places)
    streamer.wait()
    assert streamer.sample(skin, places)[0][:, 0].tolist() == [0.25, 0.75]


def test_a_failed_load_is_an_exception_to_take(server, slide_path):
    streamer = miptail.Streamer("cpu")
    texture = streamer.add(f"{server.url}/slide.svs")
    server.status = 403
    streamer.request(texture, 0, (1000, 1000), (9, 9))
    assert streamer.wait(60) == "failed"
    assert {type(error) for error in streamer.take_errors()} == {PermissionError}


def test_a_bake_reports_progress_and_is_not_done_twice(tmp_path, stack):
    (path, samples), output, reports = stack, tmp_path / "baked.tif", []
    source = miptail.open(path, planes={"time": 1, "channel": 2})
    assert miptail.bake(source, output, tile=16, progress=lambda *counts: reports.append(counts))
    assert reports == sorted(reports) and reports[-1][0] == reports[-1][1] > 30
    assert_array_equal(tifffile.imread(output, key=0), samples[1, 2])
    assert not miptail.bake(source, output, tile=16)
    assert miptail.bake(source, output, tile=16, force=True)


def test_a_bake_warns_of_what_it_drops(tmp_path, slide_pixels):
    tifffile.imwrite(tmp_path / "a.tif", slide_pixels[:32, :32])
    with pytest.warns(UserWarning, match="red channel"):
        miptail.bake(tmp_path / "a.tif", tmp_path / "a.dds", compression="bc4")
    with pytest.raises(ValueError, match="bc7"):
        miptail.bake(tmp_path / "a.tif", tmp_path / "b.dds", compression="gzip")


def test_an_exception_from_progress_stops_a_bake_and_leaves_no_file(tmp_path, slide_path):
    def stop(done, total):
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        miptail.bake(slide_path, tmp_path / "a.dds", compression="bc7", threads=1, progress=stop)
    assert list(tmp_path.iterdir()) == []

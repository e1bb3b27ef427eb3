"""Images and their regions, against OpenSlide and tifffile."""

from pathlib import Path

import imagecodecs
import miptail
import numpy as np
import openslide
import pytest
import tifffile
from numpy.testing import assert_array_equal


def test_a_slide_is_what_openslide_says(slide_path):
    ours, theirs = miptail.open(slide_path), openslide.OpenSlide(slide_path)
    for name in ("dimensions", "level_count", "level_dimensions", "level_downsamples"):
        assert getattr(ours, name) == getattr(theirs, name)
    for downsample in (0.5, 1, 3.99, 4, 15, 100):
        best = theirs.get_best_level_for_downsample(downsample)
        assert ours.get_best_level_for_downsample(downsample) == best
    for name in ("mpp-x", "objective-power", "level-count", "level[2].downsample"):
        own, other = (float(slide.properties[f"openslide.{name}"]) for slide in (ours, theirs))
        assert own == pytest.approx(other)
    assert ours.properties["aperio.AppMag"] == theirs.properties["aperio.AppMag"]
    assert (ours.mpp, ours.objective_power) == (pytest.approx((0.499, 0.499)), 20)
    assert sorted(ours.associated_images) == ["label", "macro", "thumbnail"]
    for name, picture in theirs.associated_images.items():
        assert_array_equal(ours.associated_images[name], np.asarray(picture)[..., :3])


@pytest.mark.parametrize("level", [0, 1])
@pytest.mark.parametrize("location", [(0, 0), (472, 236), (-40, -8), (1880, 1400), (9000, 0)])
def test_a_region_is_openslides(slide_path, location, level):
    theirs = np.asarray(openslide.OpenSlide(slide_path).read_region(location, level, (300, 200)))
    slide = miptail.open(slide_path)
    assert_array_equal(slide.read_region(location, level, (300, 200), mode="rgba"), theirs)
    assert_array_equal(slide.read_region(location, level, (300, 200)), theirs[..., :3])


def test_a_fill_of_three_values_is_opaque(slide_path):
    pixel = miptail.open(slide_path).read_region((-1, 0), 0, (1, 1), mode="rgba", fill=(255, 9, 0))
    assert pixel.tolist() == [[[255, 9, 0, 255]]]


def test_an_address_where_a_path_belongs_is_refused_and_not_shown(server, slide_path):
    address = f"{server.url}/a.tif?sig=hush"
    for call in [lambda: miptail.open(Path(address)), lambda: miptail.bake(slide_path, address)]:
        with pytest.raises(ValueError) as raised:
            call()
        assert "hush" not in str(raised.value)


def test_a_location_moves_to_the_nearest_pixel_of_its_level(slide_path):
    slide, level = miptail.open(slide_path), tifffile.imread(slide_path, level=2)
    for x in range(0, 110, 7):
        location = [int(own * slide.level_downsamples[2]) for own in (x, 50)]
        assert_array_equal(slide.read_region(location, -1, (9, 9)), level[50:59, x : x + 9])


@pytest.mark.parametrize("count", [0, 1, 60])
def test_a_batch_is_its_regions(slide_path, slide_pixels, count):
    corners = np.random.default_rng(3).integers(0, 1200, (count, 2))
    batch = miptail.open(slide_path).read_regions(iter(corners), 0, (224, 100))
    assert (batch.shape, batch.dtype) == ((count, 100, 224, 3), np.uint8)
    assert batch.flags.writeable and batch.flags.c_contiguous
    for patch, (x, y) in zip(batch, corners):
        assert_array_equal(patch, slide_pixels[y : y + 100, x : x + 224])


@pytest.mark.parametrize("bands", [1, 3, 7])
@pytest.mark.parametrize(
    "dtype", ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8"]
)
def test_samples_keep_their_type(tmp_path, dtype, bands):
    shape = (40, 50, bands)[: 2 + (bands > 1)]
    samples = (np.random.default_rng(4).random(shape) * 200 - 100 * (dtype[0] != "u")).astype(dtype)
    kind = "rgb" if bands == 3 else "minisblack"
    tifffile.imwrite(
        tmp_path / "a.tif", samples, photometric=kind, planarconfig="contig", byteorder=">"
    )
    image = miptail.open(tmp_path / "a.tif")
    assert (image.dtype, image.bands) == (samples.dtype, bands)
    assert_array_equal(image.read_region((0, 0), 0, image.dimensions), samples, strict=True)


def test_planes_are_chosen_by_number_or_name(stack):
    path, samples = stack
    image = miptail.open(path)
    assert [(axis.kind, axis.size) for axis in image.axes] == [("time", 2), ("channel", 3)]
    assert (image.plane_count, image.axes[1].names) == (6, ("DAPI", "FITC", "Cy5"))
    for plane, place in [(None, (0, 0)), (4, (1, 1)), ({"channel": "Cy5", "time": 1}, (1, 2))]:
        assert_array_equal(image.read_region((0, 0), 0, (90, 70), plane=plane), samples[place])
    assert_array_equal(miptail.open(path, planes={"channel": "FITC"}).levels[0], samples[:, 1])


def test_a_map_has_its_place_and_its_nodata_past_the_edges(tmp_path):
    keys = [1, 1, 0, 2, 1024, 0, 1, 1, 3072, 0, 1, 32633]
    tags = [(33550, "d", 3, (30, 30, 0)), (33922, "d", 6, (0, 0, 0, 500, 900, 0))]
    tags += [(34735, "H", len(keys), keys), (42113, "s", 0, "-9999")]
    tifffile.imwrite(tmp_path / "dem.tif", np.full((8, 8), 120, np.int16), extratags=tags)
    dem = miptail.open(tmp_path / "dem.tif")
    assert (dem.georeference.crs, dem.nodata) == ("EPSG:32633", -9999)
    assert dem.georeference.transform == (500, 30, 0, 900, 0, -30)
    assert dem.read_region((7, 0), 0, (2, 1)).tolist() == [[120, -9999]]
    assert dem.read_region((7, 0), 0, (2, 1), fill=-1).tolist() == [[120, -1]]


def test_a_thumbnail_fits_and_a_notebook_shows_one(slide_path):
    slide = miptail.open(slide_path)
    small = slide.get_thumbnail((100, 100))
    theirs = np.asarray(openslide.OpenSlide(slide_path).get_thumbnail((100, 100)), float)
    assert small.shape == (75, 100, 3) and np.abs(small - theirs).mean() < 5
    assert imagecodecs.png_decode(slide._repr_png_()).shape == (480, 640, 4)
    assert "Aperio TIFF, 2000x1500" in repr(slide)


def test_a_notebook_spreads_deep_data_from_black_to_white(stack):
    shown = imagecodecs.png_decode(miptail.open(stack[0])._repr_png_())[..., 0]
    assert np.abs(shown - stack[1][0, 0] / 4095 * 255).max() < 2


def test_a_server_gives_what_the_disk_does(server, slide_path, slide_pixels):
    server.authorization = "Bearer hush"
    remote = miptail.Remote(headers={"Authorization": "Bearer hush"})
    slide = miptail.open(f"{server.url}/slide.svs?token=hush", remote=remote)
    assert_array_equal(slide.levels[0][900:1400, 100:700], slide_pixels[900:1400, 100:700])
    assert slide.associated_images["label"].shape == (90, 80, 3)
    assert "hush" not in repr(slide) + repr(remote) + repr(slide.levels)


def test_failures_have_the_classes_that_programs_expect(tmp_path, server, slide_path):
    with pytest.raises(FileNotFoundError) as raised:
        miptail.open(tmp_path / "absent.svs")
    assert raised.value.filename == str(tmp_path / "absent.svs")
    (tmp_path / "text.tif").write_text("This is not a picture at all.")
    with pytest.raises(miptail.FileError, match="text.tif"):
        miptail.open(tmp_path / "text.tif")
    with pytest.raises(miptail.FileError, match="label"):
        miptail.open(slide_path, picture="barcode")
    with pytest.raises(FileNotFoundError):
        miptail.open(f"{server.url}/absent.svs")
    for status, kind in [(403, PermissionError), (503, ConnectionError)]:
        server.status = status
        with pytest.raises(kind) as raised:
            miptail.open(f"{server.url}/slide.svs?token=hush", remote=miptail.Remote(retries=0))
        assert "hush" not in str(raised.value)


def test_a_damaged_tile_costs_only_its_own_regions(tmp_path, slide_path, slide_pixels):
    with tifffile.TiffFile(slide_path) as file:
        start = file.pages[0].dataoffsets[0]
    damaged = bytearray(slide_path.read_bytes())
    damaged[start : start + 900] = bytes(900)
    (tmp_path / "damaged.svs").write_bytes(damaged)
    slide = miptail.open(tmp_path / "damaged.svs")
    with pytest.raises(miptail.FileError, match="damaged.svs"):
        slide.read_region((0, 0), 0, (9, 9))
    assert_array_equal(slide.read_region((240, 0), 0, (9, 9)), slide_pixels[:9, 240:249])


@pytest.mark.parametrize(
    ("change", "kind"),
    [
        ({"level": 3}, ValueError),
        ({"level": 0.5}, TypeError),
        ({"size": (-1, 5)}, ValueError),
        ({"size": (5, 5, 5)}, ValueError),
        ({"size": (2**31, 2**31)}, MemoryError),
        ({"locations": [1, 2]}, ValueError),
        ({"locations": [(np.nan, 0)]}, ValueError),
        ({"locations": [(2**70, 0)]}, ValueError),
        ({"mode": "cmyk"}, ValueError),
        ({"plane": 1}, ValueError),
        ({"plane": {"time": 0}}, ValueError),
        ({"fill": ()}, ValueError),
        ({"fill": 300}, ValueError),
        ({"resize": (0, 0)}, ValueError),
        ({"device": "tpu"}, ValueError),
        ({"device": "cuda:999"}, miptail.GpuError),
        ({"out": np.zeros((1, 5, 5, 3), np.uint8)}, ValueError),
    ],
)
def test_a_bad_argument_is_refused(slide_path, change, kind):
    arguments = {"locations": [(0, 0)], "level": 0, "size": (5, 5)} | change
    with pytest.raises(kind):
        miptail.open(slide_path).read_regions(**arguments)


def test_a_closed_image_says_so(slide_path):
    with miptail.open(slide_path) as slide:
        pass
    with pytest.raises(ValueError, match="closed"):
        slide.read_region((0, 0), 0, (1, 1))

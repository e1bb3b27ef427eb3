"""Files of each kind, written by their own libraries, mean to miptail what they mean to those.

usage: meaning.py PATH-OF-MIPTAIL

Needs maketx, tiffcp, vips, g++ and OpenEXR's headers, and the Python packages that it imports.
"""

import itertools
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import unittest
import warnings
from pathlib import Path

import imagecodecs
import numcodecs
import numpy as np
import OpenEXR
import openslide
import pydicom
import rasterio
import tifffile
import zarr
from pydicom.dataset import Dataset
from rasterio.windows import Window

MIPTAIL = os.path.abspath(sys.argv.pop(1))
TESTS = os.path.dirname(os.path.abspath(__file__))
EARTH = imagecodecs.imread(f"{TESTS}/../assets/bmng.jpg")
PICTURE = EARTH[700:1100, 2700:3300].copy()
RNG = np.random.default_rng(1)


def attempt(line):
    words = [MIPTAIL if word == "miptail" else word for word in line.split()]
    return subprocess.run(words, capture_output=True, check=False)


def run(line):
    done = attempt(line)
    assert done.returncode == 0, f"{line}: {done.stderr.decode()}"
    return done


def refusal(line):
    done = attempt(line)
    assert done.returncode == 1, line
    return done.stderr.decode()


def info(arguments):
    return json.loads(run(f"miptail info --json {arguments}").stdout)


def native(arguments):
    run(f"miptail extract --native {arguments} -o ours.tif")
    return tifffile.imread("ours.tif")


def png(arguments):
    return imagecodecs.png_decode(run(f"miptail extract {arguments} -o -").stdout)


def exr(arguments):
    run(f"miptail extract {arguments} -o ours.exr")
    return OpenEXR.File("ours.exr").channels()["RGBA"].pixels


def noise(shape, dtype):
    if np.issubdtype(dtype, np.floating):
        return (RNG.normal(size=shape) * 1000).astype(dtype)
    return RNG.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


class Case(unittest.TestCase):
    def setUp(self):
        warnings.simplefilter("ignore")
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(self.enterContext(tempfile.TemporaryDirectory()))

    def assert_same(self, ours, theirs):
        np.testing.assert_array_equal(ours, theirs, strict=True)

    def assert_near(self, ours, theirs, mean):
        self.assertEqual(ours.shape, theirs.shape)
        self.assertLessEqual(np.abs(ours.astype(float) - theirs).mean(), mean)


def write_map(bands, name="map.tif", tags=None, **options):
    count, height, width = bands.shape
    options = {"crs": 32633, "transform": rasterio.Affine(10, 0, 5e5, 0, -10, 4e6), **options}
    with rasterio.open(
        name, "w", "GTiff", width, height, count, dtype=bands.dtype, **options
    ) as out:
        out.write(bands)
        out.update_tags(**(tags or {}))


class Maps(Case):
    def assert_window_equals_gdals(self, window):
        run("miptail extract map.tif --native -o ours.tif --region {},{},{},{}".format(*window))
        with rasterio.open("map.tif") as theirs, rasterio.open("ours.tif") as ours:
            x, y, width, height = window
            margin = [(0, 0), (20, 20), (20, 20)]
            padded = np.pad(theirs.read(), margin, constant_values=theirs.nodata or 0)
            self.assert_same(ours.read(), padded[:, 20 + y :, 20 + x :][:, :height, :width])
            self.assertEqual(ours.crs, theirs.crs)
            self.assertEqual(str(ours.nodata), str(theirs.nodata))
            self.assertEqual(ours.colorinterp, theirs.colorinterp)
            self.assertTrue(ours.transform.almost_equals(theirs.window_transform(Window(*window))))

    def test_every_type_and_codec_is_extracted_as_gdal_reads_it(self):
        types = [
            "uint8",
            "int8",
            "int16",
            "uint16",
            "int32",
            "uint32",
            "float32",
            "float64",
            "int64",
        ]
        codecs = ["deflate", "lzma", "lerc", "lerc_deflate", "lerc_zstd", "lzw"]
        for turn, (dtype, compress) in enumerate(itertools.product(types, codecs)):
            if dtype == "int64" and "lerc" in compress:
                continue
            with self.subTest(f"{dtype} {compress}"):
                layout = {"tiled": turn % 2 == 0, "interleave": ["pixel", "band"][turn // 2 % 2]}
                bands = noise((1 + turn % 5, 270, 300), np.dtype(dtype))
                write_map(bands, compress=compress, nodata=[None, 7, 100][turn % 3], **layout)
                self.assert_window_equals_gdals((-5, 3, 290, 280))

    def test_rotated_maps_points_and_palettes_are_kept(self):
        bands = noise((1, 50, 60), np.uint8)
        write_map(bands, transform=rasterio.Affine(9, 2, 5e5, 3, -8, 4e6))
        self.assert_window_equals_gdals((7, 9, 20, 30))
        write_map(bands, tags={"AREA_OR_POINT": "Point"})
        self.assert_window_equals_gdals((7, 9, 20, 30))
        self.assertEqual(info("map.tif")["georeference"]["origin"], [5e5, 4e6])
        with rasterio.open("map.tif", "r+") as out:
            out.write_colormap(1, {i: (i, 255 - i, 9, 255) for i in range(256)})
        self.assert_window_equals_gdals((7, 9, 20, 30))
        with rasterio.open("ours.tif") as ours:
            self.assertEqual(ours.colormap(1)[200], (200, 55, 9, 255))

    def test_lercs_mask_is_nan_or_alpha(self):
        heights = noise((3, 100, 100), np.float32)
        heights[:, 10:30], heights[1, 50:60] = np.nan, np.nan
        colour = noise((4, 100, 100), np.uint8)
        colour[3] = 255 * (colour[3] > 100)
        for bands, options in [(heights, {"nodata": np.nan}), (colour, {"alpha": "yes"})]:
            write_map(bands, compress="lerc", **options)
            self.assert_window_equals_gdals((0, 0, 100, 100))

    def test_jpeg_xl_tiles_equal_libjxls(self):
        for picture in [PICTURE, noise((99, 70), np.uint16), noise((99, 70, 4), np.uint8)]:
            tifffile.imwrite("a.tif", picture, tile=(64, 64), compression="jpegxl")
            self.assert_same(native("a.tif"), tifffile.imread("a.tif"))
        tifffile.imwrite("a.tif", PICTURE, compression="jpegxl", compressionargs={"level": 80})
        self.assert_near(native("a.tif"), tifffile.imread("a.tif"), 0.5)

    def test_bake_keeps_bands_type_nodata_and_place(self):
        bands = noise((6, 300, 400), np.int16)
        bands[:, :101] = -9999
        write_map(bands, nodata=-9999)
        self.assertEqual(run("miptail bake map.tif baked.tif").stderr, b"")
        with rasterio.open("map.tif") as theirs, rasterio.open("baked.tif") as ours:
            self.assert_same(ours.read(), bands)
            self.assertEqual((ours.crs, ours.transform), (theirs.crs, theirs.transform))
            self.assertEqual(ours.nodata, -9999)
            average = theirs.read(
                out_shape=(6, 150, 200), resampling=rasterio.enums.Resampling.average
            )
        with rasterio.open("baked.tif", overview_level=0) as ours:
            self.assertLessEqual(np.abs(ours.read().astype(int) - average).max(), 1)
        text = run("miptail info baked.tif").stdout.decode()
        for line in ["EPSG:32633", "texel   10 m", "500000, 4000000", "-9999", "int16, 6 bands"]:
            self.assertIn(line, text)

    def test_masks_and_overviews_beside_a_map_are_used_and_baked(self):
        write_map(noise((5, 256, 256), np.uint8))
        mask = 255 * np.kron(noise((8, 8), np.uint8) > 127, np.ones((32, 32))).astype(np.uint8)
        beside = rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False, TIFF_USE_OVR=True)
        with beside, rasterio.open("map.tif", "r+") as out:
            out.write_mask(mask)
            out.build_overviews([2, 4], rasterio.enums.Resampling.nearest)
        self.assertLessEqual({"map.tif.msk", "map.tif.ovr"}, set(os.listdir()))
        with rasterio.open("map.tif", overview_level=1) as theirs:
            self.assert_same(native("map.tif --level 2"), np.dstack(theirs.read()))
        self.assert_same(png("map.tif --level 1")[..., 3], mask[::2, ::2])
        run("miptail bake map.tif baked.tif")
        with rasterio.open("baked.tif") as ours:
            self.assertEqual(ours.count, 5)
            self.assert_same(ours.read_masks(1), mask)

    def test_heights_and_twelve_bit_scans_get_a_display_range(self):
        ramp = np.tile(np.linspace(0, 1, 400), (1, 300, 1))
        for bands in [
            200 + 3000 * ramp,
            (4000 * ramp).astype(np.uint16),
            (900 * ramp - 400).astype(np.int16),
        ]:
            write_map(bands)
            self.assert_near(png("map.tif")[..., 0] / 65535, ramp[0], 0.003)
        self.assert_near(png("map.tif --range -400,1400")[..., 0] / 65535, ramp[0] / 2, 0.003)
        self.assertIn("--native", run("miptail extract map.tif -o a.tif").stderr.decode())
        done = run("miptail extract map.tif -o a.tif --quiet")
        self.assertEqual(done.stdout + done.stderr, b"")

    def test_labels_are_never_averaged(self):
        write_map(RNG.choice(np.array([1, 50, 200], np.uint8), (1, 300, 300)))
        run("miptail bake map.tif baked.tif --labels")
        for source in [
            "map.tif --labels --level 3",
            "baked.tif --level 3",
            "map.tif --labels --size 77x",
            "baked.tif --size 77x",
        ]:
            self.assertEqual(set(native(source).flat), {1, 50, 200})

    def test_a_mean_of_measurements_is_plain_and_never_nodata(self):
        stripes = np.tile([0, 1], (1, 64, 32))
        write_map((100 * stripes).astype(np.uint8))
        self.assertEqual(set(native("map.tif --level 1").flat), {50})
        write_map((2 * stripes - 1).astype(np.int16), nodata=0)
        self.assertNotIn(0, native("map.tif --level 1"))
        write_map(np.where(stripes, 5, float(np.float32(-1.1e30))), nodata=-1.1e30)
        self.assertEqual(set(native("map.tif --level 1").flat), {5})
        self.assertEqual(exr("map.tif")[0, :2, 3].tolist(), [0, 1])

    def test_big_endian_lerc_and_chosen_bands_are_as_gdal_has_them(self):
        write_map(noise((3, 90, 70), np.int16), compress="lerc", endianness="big")
        self.assert_window_equals_gdals((0, 0, 70, 90))
        with rasterio.open("map.tif", "r+") as out:
            out.scales, out.descriptions = (1, 2, 3), ("a", "b", "c")
        native("map.tif --channels 2,1,0")
        with rasterio.open("ours.tif") as ours:
            self.assertEqual((ours.scales, ours.descriptions), ((3, 2, 1), ("c", "b", "a")))

    def test_a_palette_png_keeps_its_indices(self):
        indices = RNG.integers(0, 4, (1, 70, 33), np.uint8)
        for bits in [2, 8]:
            with rasterio.open("a.png", "w", "PNG", 33, 70, 1, dtype="uint8", nbits=bits) as out:
                out.write(indices)
                out.write_colormap(1, {index: (60 * index, 9, 200) for index in range(4)})
            self.assert_same(native("a.png"), indices[0])
            self.assert_same(png("ours.tif"), png("a.png"))


class Microscopy(Case):
    def test_ome_tiff_planes_are_found_in_any_order_and_survive_baking(self):
        for axes in ["TCZYX", "ZTCYX", "CZTYX"]:
            shape = tuple({"T": 2, "C": 3, "Z": 4, "Y": 64, "X": 96}[axis] for axis in axes)
            stack = noise(shape, np.uint16)
            said = {"axes": axes, "Channel": {"Name": ["DAPI", "GFP", "A<B"]}}
            said |= {"PhysicalSizeX": 0.499, "PhysicalSizeY": 0.499, "PhysicalSizeZ": 2}
            with tifffile.TiffWriter("a.ome.tif") as out:
                out.write(stack, subifds=1, tile=(32, 32), metadata=said, photometric="minisblack")
                out.write(
                    stack[..., ::2, ::2], subfiletype=1, photometric="minisblack", tile=(32, 32)
                )
                out.write(PICTURE, metadata={"Name": "second"})
            plane = stack[tuple({"T": 1, "C": 1, "Z": 2}[axis] for axis in axes[:3])]
            self.assert_same(native("a.ome.tif --plane c=GFP,z=2,t=1 --level 1"), plane[::2, ::2])
            self.assert_same(native("a.ome.tif --picture second"), PICTURE)
            self.assertIn("DAPI, GFP", refusal("miptail info a.ome.tif --plane c=RFP"))
            self.assertIn("a time from 0 to 1", refusal("miptail info a.ome.tif --volume"))
            self.assertEqual(info("a.ome.tif --volume --plane c=0,t=0")["shape"], "volume")

            self.assertIn("2 pictures", run("miptail bake a.ome.tif b.ome.tif").stderr.decode())
            with tifffile.TiffFile("b.ome.tif") as baked:
                self.assertEqual(baked.series[0].axes, axes)
                self.assert_same(baked.asarray(), stack)
            self.assertEqual(info("b.ome.tif")["axes"], info("a.ome.tif")["axes"])
            self.assertIn("0.499 µm", run("miptail info b.ome.tif").stdout.decode())

    def test_imagej_and_plain_stacks_are_layers(self):
        stack = noise((2, 5, 3, 40, 30), np.uint16)
        for options in [
            {"imagej": True},
            {"imagej": True, "truncate": True},
            {"photometric": "minisblack"},
        ]:
            tifffile.imwrite("a.tif", stack, metadata={"axes": "TZCYX"}, **options)
            self.assert_same(native("a.tif --plane t=1,z=3,c=2"), stack[1, 3, 2])
            self.assert_same(native("a.tif --layer 7"), stack[0, 2, 1])

    def write_zarr(self, version, levels, **options):
        group = zarr.open_group("a.zarr", mode="w", zarr_format=version)
        for index, level in enumerate(levels):
            group.create_array(str(index), shape=level.shape, dtype=level.dtype, **options)[:] = (
                level
            )
        scale = [{"type": "scale", "scale": [1, 2, 0.25, 0.25]}]
        said = {
            "axes": [{"name": "c", "type": "channel"}]
            + [{"name": name, "type": "space", "unit": "micrometer"} for name in "zyx"],
            "datasets": [
                {"path": str(i), "coordinateTransformations": scale} for i in range(len(levels))
            ],
        }
        group.attrs.update(
            {"multiscales": [said]} if version == 2 else {"ome": {"multiscales": [said]}}
        )

    def test_ome_zarr_in_every_layout(self):
        codecs = zarr.codecs
        blosc = [
            {"id": "blosc", "cname": name, "shuffle": shuffle}
            for name, shuffle in [("lz4", 1), ("zstd", 2), ("blosclz", 0), ("zlib", 1)]
        ]
        at_start = codecs.ShardingCodec(chunk_shape=(1, 2, 16, 16), index_location="start")
        layouts = [
            (2, {"compressors": codec}) for codec in [*blosc, {"id": "zlib"}, {"id": "gzip"}, None]
        ]
        layouts += [
            (2, {"order": "F", "chunk_key_encoding": {"name": "v2", "separator": "/"}}),
            (3, {"compressors": [codecs.GzipCodec(), codecs.Crc32cCodec()]}),
            (
                3,
                {"compressors": codecs.BloscCodec(), "serializer": codecs.BytesCodec(endian="big")},
            ),
            (3, {"filters": codecs.TransposeCodec(order=(2, 0, 3, 1))}),
            (3, {"shards": (2, 4, 64, 96)}),
            (3, {"serializer": at_start, "compressors": None}),
        ]
        for turn, (version, options) in enumerate(layouts):
            with self.subTest(f"{version} {options}"):
                stack = (noise((3, 6, 100, 130), np.uint8) // 8).astype(
                    ["uint16", "float32", "int64", "uint8"][turn % 4]
                )
                stack[:, :, :64] = 5
                chunks = (1 + turn % 2 * ("shards" not in options), 4, 32, 48)
                self.write_zarr(
                    version, [stack, stack[..., ::2, ::2]], chunks=chunks, fill_value=5, **options
                )
                self.assert_same(native("a.zarr --plane c=2,z=5"), stack[2, 5])
                self.assert_same(native("a.zarr --layer 9 --level 1"), stack[1, 3, ::2, ::2])
                self.assert_same(native("a.zarr --volume --plane c=1 --layer 4"), stack[1, 4])
                self.assert_same(
                    native("a.zarr --channels 2,0,1 --layer 3"), np.dstack(stack[[2, 0, 1], 3])
                )
                run("miptail bake a.zarr a.ome.tif")
                self.assert_same(tifffile.imread("a.ome.tif").reshape(stack.shape), stack)
        self.assertEqual(info("a.zarr")["pixel_size"]["x"], 0.25e-6)

    def test_zarr_with_bit_shuffling_and_an_unstated_separator(self):
        values = RNG.integers(0, 100, (301, 251), np.uint16)
        for chunks in [(64, 64), (75, 75), (301, 251)]:
            zarr.create_array(
                "a.zarr",
                data=values,
                chunks=chunks,
                zarr_format=2,
                compressors=numcodecs.Blosc("lz4", 5, numcodecs.Blosc.BITSHUFFLE),
                chunk_key_encoding={"name": "v2", "separator": "/"},
                overwrite=True,
            )
            description = Path("a.zarr/.zarray")
            description.write_text(description.read_text().replace("dimension_separator", "other"))
            self.assert_same(native("a.zarr"), values)

    def test_only_a_volume_uses_levels_that_are_reduced_in_depth(self):
        stack = noise((1, 8, 64, 64), np.uint8)
        self.write_zarr(3, [stack, stack[:, ::2, ::2, ::2]], chunks=(1, 4, 16, 16))
        self.assertEqual(len(info("a.zarr")["stored_levels"]), 1)
        self.assert_same(native("a.zarr --volume --level 1 --layer 3"), stack[0, 6, ::2, ::2])


def item(**values):
    data = Dataset()
    data.update(values)
    return data


def write_dicom(
    name, picture, kind="VOLUME", syntax="4.50", series="1.2.3", absent=None, **framing
):
    height, width, _ = picture.shape
    padded = np.pad(picture, [(0, -height % 64), (0, -width % 64), (0, 0)], "edge")
    corners = [
        (x, y) for y in range(0, height, 64) for x in range(0, width, 64) if (x, y) != absent
    ]
    frames = [padded[y : y + 64, x : x + 64].copy() for x, y in corners[:: -1 if absent else 1]]
    data = item(
        SOPClassUID="1.2.840.10008.5.1.4.1.1.77.1.6",
        SOPInstanceUID=pydicom.uid.generate_uid(),
        SeriesInstanceUID=series,
        ImageType=["ORIGINAL", "PRIMARY", kind, "NONE"],
        DimensionOrganizationType="TILED_SPARSE" if absent else "TILED_FULL",
        PhotometricInterpretation={"4.50": "YBR_FULL_422", "4.90": "YBR_RCT"}.get(syntax, "RGB"),
        TotalPixelMatrixColumns=width,
        TotalPixelMatrixRows=height,
        NumberOfFrames=len(frames),
        SharedFunctionalGroupsSequence=[
            item(PixelMeasuresSequence=[item(PixelSpacing=[5e-4, 25e-5])])
        ],
    )
    data.update({"Rows": 64, "Columns": 64, "SamplesPerPixel": 3, "BitsAllocated": 8})
    if absent:
        positions = [
            item(
                ColumnPositionInTotalImagePixelMatrix=x + 1,
                RowPositionInTotalImagePixelMatrix=y + 1,
            )
            for x, y in corners[::-1]
        ]
        data.PerFrameFunctionalGroupsSequence = [
            item(PlanePositionSlideSequence=[at]) for at in positions
        ]
        data["PerFrameFunctionalGroupsSequence"].is_undefined_length = True
    encode = {
        "4.50": imagecodecs.jpeg8_encode,
        "4.90": lambda frame: imagecodecs.jpeg2k_encode(frame, codecformat="j2k"),
    }.get(syntax)
    if encode:
        data.PixelData = pydicom.encaps.encapsulate(
            [bytes(encode(frame)) for frame in frames], **framing
        )
    else:
        data.PixelData = np.array(frames).tobytes()
    data.file_meta = pydicom.dataset.FileMetaDataset()
    data.file_meta.TransferSyntaxUID = f"1.2.840.10008.1.2.{syntax}".rstrip(".")
    data.save_as(name, enforce_file_format=True)


def write_ventana(overlap, areas):
    """Each area is its first column, its columns and rows, and where it is."""
    images, origins = "", ""
    for index, (first, columns, rows, x, y) in enumerate(areas):
        joint = '<TileJointInfo FlagJoined="1" Confidence="90" Direction="{}" Tile1="1" Tile2="{}" OverlapX="{}" OverlapY="{}"/>'
        images += (
            f'<ImageInfo AOIScanned="1" AOIIndex="{index}" Width="128" Height="128" NumRows="{rows}" '
            f'NumCols="{columns}" Pos-X="{x}" Pos-Y="{y}">{joint.format("RIGHT", 2, overlap, 0)}'
            f"{joint.format('UP', 2 * columns, 0, overlap // 2)}</ImageInfo>"
        )
        origins += f'<AOI{index} OriginX="{128 * first}" OriginY="0"/>'
    stitching = f"<EncodeInfo><SlideStitchInfo>{images}</SlideStitchInfo><AoiOrigin>{origins}</AoiOrigin></EncodeInfo>"
    scan = '<Metadata><iScan Magnification="40" ScanRes="0.25"/></Metadata>'
    pages = [(PICTURE[:99, :50], "Label Image", scan, None)]
    pages += [
        (
            PICTURE[:384:step, :512:step],
            f"level={step // 2} mag={40 // step}",
            stitching,
            (128, 128),
        )
        for step in [1, 2]
    ]
    with tifffile.TiffWriter("a.bif", bigtiff=True) as out:
        for picture, description, xmp, tile in pages:
            tag = (700, "B", len(xmp), xmp.encode(), False)
            out.write(
                picture,
                description=description,
                tile=tile,
                metadata=None,
                extratags=[tag],
                compression="zlib",
            )


class Slides(Case):
    def test_ventanas_overlapping_tiles_lie_where_openslide_puts_them(self):
        for areas in [[(0, 4, 3, 0, 0)], [(0, 2, 3, 0, 40), (2, 2, 2, 400, 0)]]:
            write_ventana(16, areas)
            slide = openslide.OpenSlide("a.bif")
            for level, size in enumerate(slide.level_dimensions):
                theirs, ours = (
                    np.array(slide.read_region((0, 0), level, size)),
                    png(f"a.bif --level {level}"),
                )
                self.assert_same(ours, theirs[..., : ours.shape[2]])
            self.assert_same(png("a.bif --picture macro"), PICTURE[:99, :50])

    def test_a_dicom_slide_is_the_files_of_its_series(self):
        os.mkdir("slide")
        framings = [
            {},
            {"has_bot": False},
            {"has_bot": False, "fragments_per_frame": 2},
            {"fragments_per_frame": 3},
        ]
        for syntax, framing in [("1", {}), ("", {}), ("4.90", {})] + [
            ("4.50", one) for one in framings
        ]:
            with self.subTest(f"{syntax} {framing}"):
                write_dicom("slide/b", PICTURE, syntax=syntax, **framing)
                write_dicom("slide/a.dcm", PICTURE[::4, ::4], syntax=syntax, **framing)
                write_dicom("slide/c.dcm", PICTURE[:64, :64], "LABEL", "1")
                mean = 4 * (syntax == "4.50")
                for name in ["slide", "slide/a.dcm", "slide/c.dcm"]:
                    self.assert_near(png(name), PICTURE, mean)
                self.assert_near(png("slide --level 2"), PICTURE[::4, ::4], 2 * mean)
                self.assert_same(png("slide --picture label"), PICTURE[:64, :64])
        self.assertIn("0.25 by 0.5 µm", run("miptail info slide").stdout.decode())
        write_dicom("slide/other.dcm", PICTURE, syntax="1", series="1.2.4", absent=(64, 128))
        self.assertIn("2 slides", refusal("miptail info slide"))
        expected = np.dstack([PICTURE, np.full(PICTURE.shape[:2], 255, np.uint8)])
        expected[128:192, 64:128] = 0
        self.assert_same(png("slide/other.dcm"), expected)
        run("miptail bake slide/other.dcm a.tif --compression jpeg")
        self.assert_same(png("a.tif")[..., 3], expected[..., 3])

    def test_a_dicom_series_can_have_two_regions_and_an_unreadable_label(self):
        os.mkdir("slide")
        for name, picture, x in [("a", PICTURE, 1), ("b", PICTURE[:200, :300], 9)]:
            write_dicom(f"slide/{name}", picture, syntax="1")
            data = pydicom.dcmread(f"slide/{name}")
            data.TotalPixelMatrixOriginSequence = [item(XOffsetInSlideCoordinateSystem=x)]
            data.save_as(f"slide/{name}")
        write_dicom("slide/label", PICTURE[:64, :64], "LABEL")
        label = Path("slide/label")
        label.write_bytes(label.read_bytes().replace(b"1.2.4.50", b"1.2.4.80"))
        self.assertIn("JPEG-LS", run("miptail info slide").stdout.decode())
        self.assert_same(png("slide/b"), PICTURE[:200, :300])
        self.assert_near(png("slide --level 1"), PICTURE[::2, ::2], 8)
        self.assertIn("2 scenes", run("miptail extract slide -o a.png").stderr.decode())


class Colour(Case):
    def test_an_exrs_picture_is_never_a_pass(self):
        def layer(name, channels):
            return {f"{name}.{channel}": np.full((9, 9), len(name), "f") for channel in channels}

        for picture, other in [("Image", "CryptoObject00"), ("final", "diffuse.color")]:
            OpenEXR.File({}, layer(picture, "RGB") | layer(other, "RGBA")).write("a.exr")
            self.assertEqual(exr("a.exr")[0, 0, 0], len(picture))
        OpenEXR.File({}, layer("BG.Combined", "RGB") | layer("FG.Combined", "RGB")).write("a.exr")
        self.assertIn("FG.Combined.R", refusal("miptail info a.exr"))

    def test_deep_srgb_is_averaged_in_linear_light(self):
        stripes = np.tile(np.array([0, 255], np.uint8), (64, 32))
        imagecodecs.imwrite("in.png", np.dstack([stripes] * 3))
        run("vips icc_transform in.png deep.tif srgb --input-profile srgb --depth 16")
        for smaller in ["--level 1", "--size 32x"]:
            self.assert_near(png(f"deep.tif {smaller}") / 257, np.full((32, 32, 3), 187.5), 0.5)

    def test_luminance_and_chroma_become_openexrs_own_rgb(self):
        headers = "-I/usr/include/OpenEXR -I/usr/include/Imath"
        run(f"g++ {headers} {TESTS}/luminance_chroma.cpp -lOpenEXR -lImath -o convert")
        imagecodecs.imwrite("in.png", np.tile(PICTURE[:302, :90], (2, 1, 1)))
        run("miptail extract in.png -o colour.exr")
        for method in range(10):
            with self.subTest(method):
                run(f"./convert {method}")
                self.assert_near(exr("chroma.exr"), exr("theirs.exr"), 1e-4)

    def test_an_exr_with_no_main_picture_or_a_new_codec_names_the_way_out(self):
        passes = {
            f"{layer}.{name}": noise((9, 9), np.float32)
            for layer in ["diffuse", "gloss"]
            for name in "RGB"
        }
        OpenEXR.File({}, dict(passes)).write("a.exr")
        self.assertIn("gloss.R,gloss.G,gloss.B or diffuse.R", refusal("miptail info a.exr"))
        self.assert_same(native("a.exr --channels gloss.G"), passes["gloss.G"])
        for method in ["ZSTD", "HTJ2K32"]:
            OpenEXR.File(
                {"compression": getattr(OpenEXR, f"{method}_COMPRESSION")},
                {"Y": np.ones((9, 9), "f")},
            ).write("a.exr")
            self.assertIn(method[:5].lower(), refusal("miptail info a.exr").lower())

    def test_a_profile_is_reported_kept_and_applied_on_request(self):
        imagecodecs.imwrite("in.png", PICTURE)
        for depth, white in [(8, 255), (16, 65535)]:
            run(f"vips icc_transform in.png p3.tif p3 --input-profile srgb --depth {depth}")
            self.assertIn("P3", info("p3.tif")["icc_profile_name"])
            self.assert_near(png("p3.tif --apply-icc") / white * 255, PICTURE, 1)
            self.assert_same(png("p3.tif"), tifffile.imread("p3.tif"))
            for name in ["a.png", "a.jpg", "a.tif"]:
                run(f"miptail extract p3.tif -o {name}")
                self.assertEqual(
                    info(name)["icc_profile_bytes"], info("p3.tif")["icc_profile_bytes"]
                )

    def test_deep_srgb_keeps_its_values_and_its_meaning_in_every_output(self):
        imagecodecs.imwrite("in.png", PICTURE)
        run("vips icc_transform in.png deep.tif srgb --input-profile srgb --depth 16")
        stored, light = tifffile.imread("deep.tif"), exr("in.png")
        run("miptail bake deep.tif baked.tif")
        for line in ["-o a.png", "-o a.tif", "--native -o b.tif"]:
            run(f"miptail extract deep.tif {line}")
        for name in ["deep.tif", "baked.tif", "a.png", "a.tif", "b.tif"]:
            self.assert_same(
                imagecodecs.imread(name, **({"index": 0} if "tif" in name else {})), stored
            )
            self.assert_near(exr(name), light, 0.001)

    def test_associated_alpha_is_read_and_baked_as_other_programs_mean_it(self):
        picture = np.dstack([PICTURE, np.full(PICTURE.shape[:2], 128, np.uint8)])
        imagecodecs.imwrite("in.png", picture)
        run("maketx in.png --wrap mirror -o a.tx")
        run("miptail bake a.tx baked.tif")
        self.assert_same(tifffile.imread("baked.tif", key=0), tifffile.imread("a.tx", key=0))
        for name in ["a.tx", "baked.tif"]:
            self.assert_near(exr(name), exr("in.png"), 0.002)
            self.assert_near(png(name), picture, 1)
            self.assertEqual(info(name)["wrap"], ["mirror", "mirror"])


class Commands(Case):
    def test_extract_resizes_overhangs_and_writes_each_container(self):
        tifffile.imwrite("a.tif", PICTURE, tile=(64, 64), resolution=(4000, 4000), resolutionunit=3)
        boxes = PICTURE.reshape(80, 5, 120, 5, 3).mean(axis=(1, 3))
        self.assert_near(png("a.tif --linear --size 120x"), boxes, 0.7)
        ours = png("a.tif --region -10,390,30,20")
        self.assert_same(ours[:10, 10:, :3], PICTURE[390:, :20])
        self.assertEqual(ours[..., 3].sum(), 200 * 255)
        self.assertEqual(png("a.tif --region -10,390,30,20 --fill 255")[0, 0].tolist(), [255] * 3)
        for name, mean in [("tiff", 0), ("png", 0), ("jpeg", 3)]:
            with open("piped", "wb") as out:
                out.write(run(f"miptail extract a.tif --format {name} -o - --threads 1").stdout)
            self.assert_near(imagecodecs.imread("piped", codec=name), PICTURE, mean)
        run("miptail extract a.tif --level 1 -o b.tif")
        with tifffile.TiffFile("b.tif") as ours:
            self.assertTrue(ours.pages[0].is_tiled and ours.pages[0].compression == 8)
            self.assertEqual(ours.pages[0].get_resolution(3), (2000, 2000))

    def test_a_udim_set_is_extracted_as_a_mosaic(self):
        imagecodecs.imwrite("a.1001.png", PICTURE[:300, :300].copy())
        imagecodecs.imwrite("a.1012.png", np.full((10, 10, 3), 77, np.uint8))
        ours = png("a.<UDIM>.png")
        self.assert_same(ours[300:, :300, :3], PICTURE[:300, :300])
        self.assertEqual((set(ours[:300, 300:, 0].flat), ours[:300, :300].max()), ({77}, 0))
        imagecodecs.imwrite("a.1012.png", np.full((10, 10, 3), 77 * 257, np.uint16))
        self.assert_near(png("a.<UDIM>.png")[300:, :300, :3] / 257, PICTURE[:300, :300], 0.01)

    def test_check_names_the_damaged_tiles(self):
        tifffile.imwrite("a.tif", PICTURE, tile=(128, 128), compression="zlib")
        self.assertEqual(info("a.tif --check")["check"], {"tiles": 20, "failures": 0, "errors": []})
        with tifffile.TiffFile("a.tif") as sound, open("a.tif", "r+b") as out:
            out.seek(sound.pages[0].dataoffsets[7] + 50)
            out.write(bytes(40))
        with open("a.jpg", "wb") as out:
            out.write(imagecodecs.jpeg8_encode(PICTURE)[:9000])
        for name, mention in [("a.tif", b"tile 2,1"), ("a.jpg", b"truncated")]:
            done = attempt(f"miptail info --check {name}")
            self.assertTrue(done.returncode == 1 and mention in done.stdout, done)

    def test_the_advice_for_a_file_that_is_refused_works(self):
        tifffile.imwrite("bits.tif", PICTURE[..., 0] > 99, photometric="miniswhite")
        run("tiffcp -c g3 bits.tif fax.tif")
        run("vips copy bits.tif a.jp2")
        for name in ["fax.tif", "a.jp2"]:
            run(refusal(f"miptail info {name}").split("`")[1].replace("IN", name))
            self.assertEqual(info("OUT.tif")["width"], 600)
        self.assertIn(".tif", refusal("miptail bake bits.tif a.ktx2"))

    def test_an_interrupted_bake_leaves_nothing(self):
        tifffile.imwrite("a.tif", np.tile(EARTH, (2, 2, 1)), tile=(256, 256))
        baking = subprocess.Popen([MIPTAIL, "bake", "a.tif", "b.tif"], stderr=subprocess.DEVNULL)
        while len(os.listdir()) == 1:
            time.sleep(0.001)
        baking.send_signal(signal.SIGINT)
        self.assertEqual((baking.wait(), os.listdir()), (130, ["a.tif"]))


unittest.main()

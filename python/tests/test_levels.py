"""Levels as arrays, against NumPy's own indexing."""

import contextlib
import random

import dask.array
import miptail
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal


def any_part(rng, side):
    def bound():
        return rng.choice([None, rng.randint(-side - 2, side + 2)])

    return rng.choice(
        [
            slice(bound(), bound(), rng.choice([None, None, 2, 33, -1, -7])),
            slice(bound(), bound()),
            slice(None),
            rng.randint(-side - 1, side),
            [rng.randint(-side, side - 1) for _ in range(3)],
            np.array([[0], [side - 1]]),
            np.array([rng.random() < 0.3 for _ in range(side)]),
            rng.choice([None, Ellipsis, True, []]),
        ]
    )


@pytest.mark.parametrize("has_planes", [True, False])
def test_any_index_gives_what_numpy_gives(tmp_path, monkeypatch, stack, has_planes):
    monkeypatch.setattr(miptail._level, "BLOCK", 32)
    path, samples = stack
    if not has_planes:
        path, samples = tmp_path / "color.tif", samples[0].transpose(1, 2, 0)
        tifffile.imwrite(path, samples, photometric="rgb", tile=(16, 16))
    level, rng = miptail.open(path).levels[0], random.Random(5)
    assert (level.shape, level.ndim, level.nbytes) == (samples.shape, samples.ndim, samples.nbytes)
    keys = [(), Ellipsis, np.indices(samples.shape[:2]).sum(axis=0) % 2 == 0, 0.5, (0,) * 5]
    for _ in range(600):
        keys.append(tuple(any_part(rng, side) for side in samples.shape[: rng.randint(1, 4)]))
    for key in keys:
        try:
            expected = samples[key]
        except IndexError:
            with pytest.raises(IndexError):
                level[key]
        else:
            # NumPy overlooks a position that is out of bounds if another array of them is empty.
            with contextlib.suppress(*([] if expected.size else [IndexError])):
                assert_array_equal(level[key], expected, strict=True, err_msg=str(key))


def test_scattered_points_are_read_one_by_one(monkeypatch, stack, slide_path, slide_pixels):
    monkeypatch.delattr(miptail.Level, "_read")
    ys, xs = np.random.default_rng(8).integers(-70, 70, (2, 5, 8))
    for path, samples, keys in [
        (stack[0], stack[1], [(ys % 2, xs % 3, ys, xs)]),
        (
            slide_path,
            slide_pixels,
            [(ys, xs), (ys, xs, 1), (ys, xs, xs % 3), (ys, xs, None, slice(1, 3))],
        ),
    ]:
        for key in keys:
            assert_array_equal(miptail.open(path).levels[0][key], samples[key], strict=True)
    with pytest.raises(IndexError):
        miptail.open(slide_path).levels[0][2**64 - 1, 0]


def test_dask_takes_a_level(slide_path, slide_pixels):
    lazy = dask.array.from_array(miptail.open(slide_path).levels[0])
    assert_array_equal(lazy.rechunk(500).max(axis=0).compute(), slide_pixels.max(axis=0))


def test_napari_takes_the_levels(slide_path):
    layers = pytest.importorskip("napari.layers")
    layer = layers.Image(miptail.open(slide_path).levels)
    assert layer.multiscale and layer.rgb and layer.thumbnail.std() > 0

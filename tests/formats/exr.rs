//! OpenEXR: layouts, windows, and the choice of channels.

use exr::math::RoundingMode;
use exr::prelude::*;
use miptail::{Alpha, Encoding, OpenOptions, Region, Window};

use crate::{assert_level, noise, open, open_with, refusal};

const SIZE: Vec2<usize> = Vec2(150, 71);

/// Exact as a half.
fn value([x, y, _]: [u32; 3], level: u32, name: &str) -> f32 {
    (noise([x, y, level], name.bytes().map(u32::from).sum()) % 256) as f32 / 64.0
}

fn samples(name: &str, level: usize, size: Vec2<usize>) -> FlatSamples {
    let values = Region::new(0, 0, size.0 as u32, size.1 as u32)
        .positions()
        .map(|at| value(at, level as u32, name));
    if name.ends_with('Z') {
        FlatSamples::F32(values.collect())
    } else {
        FlatSamples::F16(values.map(f16::from_f32).collect())
    }
}

fn part(
    names: &[&str],
    encoding: exr::image::Encoding,
    rounding: Option<RoundingMode>,
) -> Layer<AnyChannels<Levels<FlatSamples>>> {
    let levels = |name| match rounding {
        None => Levels::Singular(samples(name, 0, SIZE)),
        Some(rounding_mode) => Levels::Mip {
            rounding_mode,
            level_data: exr::meta::mip_map_levels(rounding_mode, SIZE)
                .map(|(level, size)| samples(name, level, size))
                .collect(),
        },
    };
    let channels =
        AnyChannels::sort(names.iter().map(|&name| AnyChannel::new(name, levels(name))).collect());
    Layer::new(SIZE, LayerAttributes::default(), encoding, channels)
}

fn file(display: IntegerBounds, parts: Vec<Layer<AnyChannels<Levels<FlatSamples>>>>) -> Vec<u8> {
    let mut bytes = std::io::Cursor::new(Vec::new());
    Image::from_layers(ImageAttributes::new(display), parts)
        .write()
        .non_parallel()
        .to_buffered(&mut bytes)
        .unwrap();
    bytes.into_inner()
}

fn simple(names: &[&str]) -> Vec<u8> {
    file(
        IntegerBounds::from_dimensions(SIZE),
        vec![part(names, exr::image::Encoding::SMALL_LOSSLESS, None)],
    )
}

#[test]
fn tiles_scanlines_and_levels_read_back_in_every_lossless_compression() {
    for compression in [
        Compression::Uncompressed,
        Compression::RLE,
        Compression::ZIP1,
        Compression::ZIP16,
        Compression::PIZ,
        Compression::PXR24,
    ] {
        for (blocks, line_order, rounding) in [
            (Blocks::ScanLines, LineOrder::Decreasing, None),
            (Blocks::Tiles(Vec2(48, 32)), LineOrder::Increasing, Some(RoundingMode::Down)),
        ] {
            let layer = part(
                &["R", "G", "B", "A"],
                exr::image::Encoding { compression, blocks, line_order },
                rounding,
            );
            let source = open(file(IntegerBounds::from_dimensions(SIZE), vec![layer]));
            assert_eq!(
                (source.info().desc().alpha(), source.info().desc().format().encoding()),
                (Alpha::Premultiplied, Encoding::F16)
            );
            for level in 0..source.info().stored_levels().len() as u32 {
                assert_level(&source, level, 0.0, |at| {
                    ["R", "G", "B", "A"].map(|name| value(at, level, name))
                });
            }
        }
    }
}

#[test]
fn a_data_window_anywhere_gives_its_texels_and_both_windows() {
    // Cropped, overscanned, and at a negative origin.
    for (x, y, side) in [(30, 17, 400), (-5, -3, 60), (-1000, -2001, 100)] {
        for blocks in [Blocks::ScanLines, Blocks::Tiles(Vec2(64, 64))] {
            let mut layer = part(
                &["Y"],
                exr::image::Encoding { blocks, ..exr::image::Encoding::SMALL_LOSSLESS },
                None,
            );
            layer.attributes.layer_position = Vec2(x, y);
            let source = open(file(
                IntegerBounds::from_dimensions((side as usize, side as usize)),
                vec![layer],
            ));
            assert_eq!(
                source.metadata().data_window,
                Some(Window { x, y, width: 150, height: 71 })
            );
            assert_eq!(
                source.metadata().display_window,
                Some(Window { x: 0, y: 0, width: side, height: side })
            );
            assert_level(&source, 0, 0.0, |at| {
                [value(at, 0, "Y"), value(at, 0, "Y"), value(at, 0, "Y"), 1.0]
            });
        }
    }
}

#[test]
fn colour_is_found_among_other_channels_or_they_are_chosen() {
    let bytes = simple(&["Z", "diffuse.R", "diffuse.G", "diffuse.B", "specular.R"]);
    assert_level(&open(simple(&["Z", "R", "G", "B", "N.X"])), 0, 0.0, |at| {
        [value(at, 0, "R"), value(at, 0, "G"), value(at, 0, "B"), 1.0]
    });
    assert_level(&open(simple(&["Y", "A"])), 0, 0.0, |at| {
        ["Y", "Y", "Y", "A"].map(|name| value(at, 0, name))
    });
    let chosen =
        open_with(&OpenOptions::new().channels(["specular.R", "Z"]), bytes.clone()).unwrap();
    assert_level(&chosen, 0, 0.0, |at| [value(at, 0, "specular.R"), value(at, 0, "Z"), 0.0, 1.0]);
    assert!(
        open_with(&OpenOptions::new().channels(["Q"]), bytes)
            .err()
            .unwrap()
            .to_string()
            .contains("diffuse.B")
    );
    assert!(refusal(simple(&["depth", "mask"])).contains("choose channels"));

    let named = |name: &str, channels: &[&str]| Layer {
        attributes: LayerAttributes::named(name),
        ..part(channels, exr::image::Encoding::FAST_LOSSLESS, None)
    };
    let parts = file(
        IntegerBounds::from_dimensions(SIZE),
        vec![named("beauty", &["R", "G", "B"]), named("depth", &["Z"])],
    );
    let second = open_with(&OpenOptions::new().channels(["depth.Z"]), parts).unwrap();
    assert_level(&second, 0, 0.0, |at| {
        [value(at, 0, "Z"), value(at, 0, "Z"), value(at, 0, "Z"), 1.0]
    });
}

#[test]
fn the_format_is_found_from_the_bytes_whatever_the_name() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["a.tx", "A.TIF", "a.png", "a"] {
        std::fs::write(folder.path().join(name), simple(&["Y"])).unwrap();
        assert_eq!(
            miptail::open(folder.path().join(name)).unwrap().metadata().container,
            "OpenEXR"
        );
    }
}

#[test]
fn a_truncated_file_gives_the_rows_that_it_has() {
    let mut bytes = simple(&["Y"]);
    bytes.truncate(bytes.len() - 20);
    let source = open(bytes);
    assert!(
        crate::read(&source, 0, Region::new(0, 0, 1, 71))
            .unwrap_err()
            .to_string()
            .contains("tile 0,4")
    );
    assert!(source.read(0, Region::new(0, 48, 150, 16), &mut [0; 150 * 16 * 2]).is_ok());
}

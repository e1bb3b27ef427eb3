//! The files in `version-1` were written by `miptail bake` of the first release. They must always open
//! whole, so they are never written again.

use std::path::Path;

use miptail::Region;

use crate::read;

/// What each file was baked from, at a place on level 0.
fn ramp([x, y]: [f32; 2], channel: usize) -> f32 {
    ((x / 4.0).floor() + (y / 4.0).floor() + 30.0 * channel as f32) / 255.0
}

#[test]
fn files_of_format_version_1_open_with_their_format_and_every_level() {
    let files: [(_, _, &[usize], f32); 7] = [
        ("srgb-deflate", "rgba8-srgb", &[0, 1, 2], 1e-6),
        ("srgb-jpeg", "rgba8-srgb", &[0, 1, 2], 0.012),
        ("rgb-none", "rgba8-srgb", &[0, 1, 2], 1e-6),
        ("rg-zstd", "rg8", &[0, 1], 1e-6),
        ("rgba16-zstd", "rgba16", &[0, 1, 2, 3], 1e-6),
        ("half-zstd", "rgba16f", &[0, 1, 2], 3e-4),
        ("float-deflate", "grey32f", &[0, 0, 0], 1e-6),
    ];
    for (name, format, channels, tolerance) in files {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats/version-1");
        let source = miptail::open(folder.join(name).with_extension("tif")).unwrap();
        let (info, desc) = (source.info(), source.info().desc());
        assert_eq!(desc.format().to_string(), format);
        assert_eq!(info.stored_levels().len() as u32, desc.levels(), "{name}");
        for level in 0..desc.levels() {
            let (full, extent) = (desc.extent(), desc.level_extent(level));
            let scale = [
                full.width as f32 / extent.width as f32,
                full.height as f32 / extent.height as f32,
            ];
            // Coarser levels are averages in linear light or by alpha, which lean to the bright side.
            let tolerance = tolerance + if level == 0 { 0.0 } else { 0.008 + 2e-4 * scale[0] };
            let region = Region::from(extent);
            for (at, color) in region.positions().zip(read(&source, level, region).unwrap()) {
                let centre = [0, 1].map(|axis| (at[axis] as f32 + 0.5) * scale[axis]);
                for (value, &channel) in color.iter().zip(channels) {
                    let error = (value - ramp(centre, channel)).abs();
                    assert!(
                        error <= tolerance,
                        "{name} is off by {error} at {at:?} of level {level}"
                    );
                }
            }
        }
    }
}

//! Which pages of a TIFF are levels, and that no level shifts the picture.

use miptail::{OpenOptions, Region};

use crate::tiff_file::{File, Page, Storage, file};
use crate::{assert_level, open, open_with, read};

fn plain(size: [u32; 2], chunk: [u32; 2], value: u64) -> Page {
    Storage { size, chunk, ..Storage::RGB }.page(2, |_, _| value)
}

#[test]
fn a_marker_stays_within_half_a_texel_on_every_level() {
    const FULL: [u32; 2] = [2001, 1201];
    const MARKER: [[f32; 2]; 2] = [[1700.0, 1764.0], [1000.0, 1064.0]];
    // Reduced by a whole factor and cut off, rounded up, or stretched to fit.
    let rounded_up = [2.0, 4.0, 8.0]
        .map(|factor: f32| (FULL.map(|side| (side as f32 / factor).ceil() as u32), None));
    for (levels, nests) in [
        (&[([500, 300], Some(4.0)), ([125, 75], Some(16.0))][..], false),
        (&[([500, 301], None)], true),
        (&rounded_up, true),
    ] {
        let page = |&(size, factor): &([u32; 2], Option<f32>)| {
            let covered = |texel: u32, axis: usize| {
                let (scale, [from, to]) =
                    (factor.unwrap_or(FULL[axis] as f32 / size[axis] as f32), MARKER[axis]);
                ((texel as f32 + 1.0).min(to / scale) - (texel as f32).max(from / scale)).max(0.0)
            };
            let storage = Storage { size, chunk: [240, 240], samples: 1, bits: 16, ..Storage::RGB };
            storage
                .page(1, |[x, y, _], _| (65535.0 * covered(x, 0) * covered(y, 1)) as u64)
                .with(254, [u64::from(nests && size != FULL)])
        };
        let source = open(
            File { nests, ..File::default() }.write([(FULL, None)].iter().chain(levels).map(page)),
        );
        assert_eq!(source.info().stored_levels().len(), 1 + levels.len());
        for level in 0..9 {
            let region = Region::from(source.info().desc().level_extent(level));
            let texels = read(&source, level, region).unwrap();
            for (axis, side) in [region.width, region.height].into_iter().enumerate() {
                let moment: f32 = region
                    .positions()
                    .zip(&texels)
                    .map(|(at, color)| (at[axis] as f32 + 0.5) * color[0])
                    .sum();
                let ours = moment / texels.iter().map(|color| color[0]).sum::<f32>();
                let expected = (MARKER[axis][0] + 32.0) * side as f32 / FULL[axis] as f32;
                assert!(
                    (ours - expected).abs() <= 0.5,
                    "{ours}, not {expected}, on level {level} of {levels:?}"
                );
            }
        }
    }
}

#[test]
fn label_macro_thumbnail_and_other_pages_are_never_levels() {
    let tiles = [64, 64];
    let source = open(file([
        plain([512, 256], tiles, 255),
        plain([256, 128], [0, 16], 1),
        plain([128, 64], tiles, 255),
        plain([64, 32], tiles, 2)
            .with(254, [1])
            .with_bytes(270, "Aperio Image Library\nlabel 64x32"),
        plain([32, 16], tiles, 3).with(254, [9]),
        plain([16, 8], tiles, 4).with(254, [2]),
        plain([100, 100], tiles, 5).with(254, [1]),
    ]));
    assert_eq!(
        source.info().stored_levels().iter().map(|level| level.extent.width).collect::<Vec<_>>(),
        [512, 128]
    );
    (0..10).for_each(|level| assert_level(&source, level, 0.0, |_| [1.0; 4]));

    let behind_a_preview =
        open(file([plain([64, 32], [0, 8], 1).with(254, [1]), plain([512, 256], tiles, 255)]));
    (0..10).for_each(|level| assert_level(&behind_a_preview, level, 0.0, |_| [1.0; 4]));
    assert_eq!(behind_a_preview.info().desc().extent().width, 512);
}

#[test]
fn a_mask_becomes_alpha_on_every_level() {
    for samples in [1, 3] {
        let picture = |side: u32| {
            Storage { size: [side; 2], samples, ..Storage::RGB }
                .page(if samples == 1 { 1 } else { 2 }, |_, _| 255)
                .with(254, [u64::from(side < 256)])
        };
        let mask = |side: u32| {
            let storage =
                Storage { size: [side; 2], chunk: [48, 16], samples: 1, bits: 1, ..Storage::RGB };
            storage
                .page(4, |[x, _, _], _| u64::from(x >= side / 4))
                .with(254, [4 + u64::from(side < 256)])
        };
        // The last level has no mask, so it must be made instead.
        let bytes = file([picture(256), mask(256), picture(128), picture(64), mask(128)]);
        for level in 0..4 {
            assert_level(&open(bytes.clone()), level, 0.0, |[x, _, _]| {
                [1.0, 1.0, 1.0, f32::from(x >= 64 >> level)]
            });
        }
        assert_level(&open_with(&OpenOptions::new().as_stored(), bytes).unwrap(), 0, 0.0, |_| {
            [1.0; 4]
        });
    }
}

//! Made levels and colour spaces, from files as they are and as baked.

use image::{Rgba, RgbaImage};
use miptail::{BakeOptions, ColorSpace, OpenOptions, Region, Sampler};

use crate::reference::srgb_to_linear;
use crate::rig::Rig;

/// Every texel of a level as stored bytes, which must be the same whether baked or made on demand.
fn level_of<B: Rig>(picture: &RgbaImage, space: ColorSpace, level: u32) -> Vec<[u8; 4]> {
    let folder = tempfile::tempdir().unwrap();
    let (plain, baked) = (folder.path().join("a.png"), folder.path().join("a.tif"));
    picture.save(&plain).unwrap();
    let source = OpenOptions::new().color_space(space).open(&plain).unwrap();
    miptail::bake(source.clone(), &baked, BakeOptions::new()).unwrap();
    let mut streamer = B::streamer(32);
    let [made, stored] = [source, miptail::open(&baked).unwrap()].map(|source| {
        let id = streamer.add(source, Sampler::point().raw()).unwrap();
        let colors = streamer
            .read(id, level, streamer.desc(id).unwrap().level_extent(level).into())
            .unwrap();
        colors
            .iter()
            .map(|color| color.map(|value| (value * 255.0).round() as u8))
            .collect::<Vec<_>>()
    });
    assert!(made == stored, "level {level} differs once baked");
    made
}

pub fn checkerboard_mips_are_188_in_srgb_and_128_in_data<B: Rig>() {
    let board = RgbaImage::from_fn(512, 512, |x, y| {
        Rgba(if (x + y) % 2 == 0 { [255; 4] } else { [0, 0, 0, 255] })
    });
    for (space, grey) in [(ColorSpace::Srgb, 188), (ColorSpace::Linear, 128)] {
        for level in [1, 2, 9] {
            assert!(
                level_of::<B>(&board, space, level)
                    .iter()
                    .all(|&texel| texel == [grey, grey, grey, 255])
            );
        }
    }
}

pub fn mips_beside_transparent_texels_have_no_fringe<B: Rig>() {
    const RED: [u8; 4] = [200, 10, 10, 255];
    const HIDDEN_GREEN: [u8; 4] = [0, 255, 0, 0];
    let picture =
        RgbaImage::from_fn(600, 300, |x, _| Rgba(if x < 301 { RED } else { HIDDEN_GREEN }));
    assert_eq!(level_of::<B>(&picture, ColorSpace::Srgb, 0)[599], HIDDEN_GREEN);
    for level in [1, 3, 6] {
        let texels = level_of::<B>(&picture, ColorSpace::Srgb, level);
        assert!(texels.iter().any(|texel| (1..255).contains(&texel[3])));
        assert!(
            texels.iter().all(|texel| texel[3] == 0 || texel[..3] == RED[..3]),
            "level {level}"
        );
    }
}

pub fn the_callers_colour_space_wins<B: Rig>() {
    let folder = tempfile::tempdir().unwrap();
    let (plain, baked) = (folder.path().join("a.png"), folder.path().join("linear.tif"));
    RgbaImage::from_pixel(8, 8, Rgba([128; 4])).save(&plain).unwrap();
    let open = |path, space| OpenOptions::new().color_space(space).open(path).unwrap();
    miptail::bake(open(&plain, ColorSpace::Linear), &baked, BakeOptions::new()).unwrap();
    let (linear, srgb) = (128.0 / 255.0, srgb_to_linear(128.0 / 255.0));
    let mut streamer = B::streamer(32);
    for (source, expected) in [
        (miptail::open(&plain).unwrap(), srgb),
        (open(&plain, ColorSpace::Linear), linear),
        (miptail::open(&baked).unwrap(), linear),
        (open(&baked, ColorSpace::Srgb), srgb),
    ] {
        let id = streamer.add(source, Sampler::point()).unwrap();
        let color = streamer.read(id, 0, Region::new(0, 0, 1, 1)).unwrap()[0];
        assert!(
            crate::rig::distance(color, [expected, expected, expected, linear]) < 1e-3,
            "{color:?}"
        );
    }
}

pub fn odd_sizes_shift_nothing_in_made_levels<B: Rig>() {
    let is_marker = |x, y| (880..920).contains(&x) && (630..670).contains(&y);
    let picture = RgbaImage::from_fn(1023, 777, |x, y| {
        Rgba([if is_marker(x, y) { 255 } else { 0 }, 0, 0, 255])
    });
    for level in 1..6 {
        let (width, height) = (1023 >> level, 777 >> level);
        let (mut mass, mut x, mut y) = (0.0, 0.0, 0.0);
        for (i, texel) in (0..).zip(level_of::<B>(&picture, ColorSpace::Linear, level)) {
            let weight = f64::from(texel[0]);
            mass += weight;
            x += weight * (f64::from(i % width) + 0.5);
            y += weight * (f64::from(i / width) + 0.5);
        }
        let expected = [900.0 / 1023.0 * f64::from(width), 650.0 / 777.0 * f64::from(height)];
        assert!(
            (x / mass - expected[0]).abs() < 0.1 && (y / mass - expected[1]).abs() < 0.1,
            "level {level}"
        );
    }
}

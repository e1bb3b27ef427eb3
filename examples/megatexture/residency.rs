//! A map of the texture, coloured by the finest level that is resident at each place.

use std::time::Duration;

use image::{Rgb, RgbImage};
use miptail::{Backend, Lookup, Streamer, TextureId};

use crate::Result;
use crate::render::to_srgb;

const WIDTH: u32 = 1280;
/// Level 0, 1, 2 and so on, or in a huge texture several levels each.
/// Where only coarser levels are resident, the map is left dark.
const TINTS: [[f32; 3]; 4] =
    [[1.0, 0.62, 0.1], [0.2, 0.8, 0.3], [0.1, 0.45, 1.0], [0.35, 0.2, 0.6]];

/// This samples the texture, and so changes what is resident.
pub fn picture<B: Backend>(streamer: &mut Streamer<B>, id: TextureId) -> Result<RgbImage> {
    let (desc, mut resident) = (streamer.desc(id)?, streamer.resident(id)?);
    let size = desc.extent();
    let height = (u64::from(WIDTH) * u64::from(size.height) / u64::from(size.width))
        .clamp(1, WIDTH.into()) as u32;
    let step = [1.0 / WIDTH as f32, 1.0 / height as f32];
    let lookup = |i: u32| {
        let uv = [((i % WIDTH) as f32 + 0.5) * step[0], ((i / WIDTH) as f32 + 0.5) * step[1]];
        Lookup::grad(uv, [step[0], 0.0], [0.0, step[1]])
    };
    let lookups: Vec<_> = (0..WIDTH * height).map(lookup).collect();
    streamer.sample(id, &lookups)?;
    streamer.wait(Duration::from_secs(60))?;
    let samples = streamer.sample(id, &lookups)?;
    let shade = |x: u32, y: u32, tint: [f32; 3], gain: f32| {
        let [red, green, blue, _] = samples[(y * WIDTH + x) as usize].color;
        Rgb(tint.map(|value| to_srgb(value * gain * (0.06 + 0.3 * red + 0.6 * green + 0.1 * blue))))
    };

    let mut picture = RgbImage::from_fn(WIDTH, height, |x, y| shade(x, y, [1.0; 3], 0.2));
    resident.sort_by_key(|&(level, _)| std::cmp::Reverse(level));
    let levels_a_tint = (desc.levels().saturating_sub(6) / 4).max(1);
    for (level, region) in resident {
        let (Some(&tint), extent) =
            (TINTS.get((level / levels_a_tint) as usize), desc.level_extent(level))
        else {
            continue;
        };
        let scale = |texel: u32, side: u32, pixels: u32| {
            (u64::from(texel) * u64::from(pixels) / u64::from(side)) as u32
        };
        let [left, right] =
            [region.x, region.x + region.width].map(|x| scale(x, extent.width, WIDTH));
        let [top, bottom] =
            [region.y, region.y + region.height].map(|y| scale(y, extent.height, height));
        for (x, y) in (top..bottom).flat_map(|y| (left..right).map(move |x| (x, y))) {
            picture[(x, y)] = shade(x, y, tint, if x == left || y == top { 0.3 } else { 1.6 });
        }
    }
    Ok(picture)
}

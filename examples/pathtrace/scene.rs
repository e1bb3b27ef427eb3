//! Hundreds of marbles, each with a texture of its own, on a map that is a UDIM set, under a sky that is an
//! environment map.

use std::sync::Arc;

use image::imageops;
use miptail::{
    Address, Alpha, Channels, Cuda, Encoding, Format, Hints, InMemory, Procedural, Sampler,
    Streamer, TextureDesc, TextureId, TileSource, UdimMember,
};

use crate::Result;

const MARBLES: usize = 300;

/// As in `trace.cu`.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Marble {
    center: [f32; 3],
    radius: f32,
    spin: f32,
    texture: TextureId,
}

/// The Earth in eight by four members. Those of the far north are half the size, and two are left out.
pub fn map() -> Result<Vec<UdimMember>> {
    let earth = image::load_from_memory(include_bytes!("../../assets/bmng.jpg"))?.into_rgba8();
    let places = (0..4).flat_map(|v| (0..8).map(move |u| [u, v]));
    let member = |[u, v]: [u32; 2]| {
        let side = earth.height() / 4;
        let part = imageops::crop_imm(&earth, u * side, (3 - v) * side, side, side).to_image();
        let part = if v == 3 { imageops::thumbnail(&part, side / 2, side / 2) } else { part };
        let desc = TextureDesc::new(part.width(), part.height(), Format::RGBA8_SRGB);
        Ok(([u, v], Arc::new(InMemory::new(desc, part.into_raw())?) as Arc<dyn TileSource>))
    };
    places.filter(|&[u, v]| v > 0 || u % 7 > 0).map(member).collect()
}

/// Bands of two colours and white, stirred by waves. Those too fine for a level are left out of it.
fn swirl(rng: &mut fastrand::Rng) -> impl TileSource + use<> {
    let desc = TextureDesc::new(4096, 2048, Format::RGBA8_SRGB).with_alpha(Alpha::Opaque);
    let (hue, bands, phase) = (6.3 * rng.f32(), 5.0 + 14.0 * rng.f32(), 50.0 * rng.f32());
    let paint = |hue: f32| {
        [0.0, 2.1, 4.2].map(|shift| 0.02 + 0.8 * (0.5 + 0.5 * (hue + shift).cos()).powi(3))
    };
    let paints = [paint(hue), paint(hue + 0.6 + rng.f32())];
    Procedural::new(desc, move |level, [x, y, _]| {
        let size = desc.level_extent(level).height as f32;
        let [around, down] = [x, y].map(|texel| (texel as f32 + 0.5) / size * std::f32::consts::PI);
        let mut p = [down.sin() * around.cos(), down.cos(), down.sin() * around.sin()];
        for scale in
            [2.0, 4.3, 9.0, 21.0, 47.0f32].into_iter().take_while(|scale| 4.0 * scale < size)
        {
            p = [0, 1, 2].map(|i| p[i] + 0.6 / scale * (scale * p[(i + 1) % 3] + phase).sin());
        }
        let (mix, vein) =
            (0.5 + 0.5 * (0.4 * bands * p[0]).sin(), (0.5 * bands * p[1]).sin().powi(12));
        let channel = |i: usize| {
            (paints[0][i] * mix + paints[1][i] * (1.0 - mix)) * (1.0 - vein) + 0.85 * vein
        };
        [channel(0), channel(1), channel(2), 1.0]
    })
}

/// Blue above a bright haze, with streaks of cloud. It holds latitude and longitude.
fn sky() -> impl TileSource {
    let desc = TextureDesc::new(2048, 1024, Format::new(Channels::Rgba, Encoding::F16));
    Procedural::new(desc, move |level, [x, y, _]| {
        let size = desc.level_extent(level).height as f32;
        let [around, down] = [x, y].map(|texel| (texel as f32 + 0.5) / size * std::f32::consts::PI);
        let up = down.cos().max(0.0);
        // Where the direction meets a layer of cloud.
        let mut p = [around.cos(), around.sin()].map(|part| part * down.sin() / (up + 0.25));
        for scale in [1.7, 3.9, 8.3, 19.0f32].into_iter().take_while(|scale| 16.0 * scale < size) {
            p = [0, 1].map(|i| p[i] + 0.7 / scale * (scale * p[1 - i] + scale).sin());
        }
        let cloud =
            (3.0 * (3.0 * p[0]).sin() * (2.0 * p[1]).cos() - 0.8).clamp(0.0, 1.0) * up.sqrt();
        let (haze, blue) = ([0.55, 0.52, 0.5], [0.08, 0.17, 0.45]);
        let [r, g, b] = [0, 1, 2].map(|i| haze[i] + (blue[i] - haze[i]) * up.sqrt() + 1.6 * cloud);
        [r, g, b, 1.0]
    })
}

/// Adds all the textures, and returns the ids of the map and the sky, and the marbles.
pub fn add(
    streamer: &mut Streamer<Cuda>,
    map: &[UdimMember],
) -> Result<([TextureId; 2], Vec<Marble>)> {
    let sea = Sampler::anisotropic(4).fallback([0.002, 0.006, 0.03, 1.0]);
    let map = streamer.add_udim(map.to_vec(), sea, Hints::empty())?;
    let sky = streamer.add(sky(), Sampler::trilinear())?;
    streamer.set_name(map, "map")?;
    streamer.set_name(sky, "sky")?;
    let (mut rng, mut marbles) = (fastrand::Rng::with_seed(7), Vec::<Marble>::new());
    while marbles.len() < MARBLES {
        let radius =
            0.14 + 0.75 * (1.0 - marbles.len() as f32 / MARBLES as f32).powi(14) + 0.1 * rng.f32();
        let z = 21.0 * rng.f32() - 6.0;
        let center = [3.0 + (rng.f32() - 0.5) * 0.8 * (z + 18.0), radius, z];
        let is_clear = |other: &Marble| {
            (center[0] - other.center[0]).hypot(z - other.center[2]) > radius + other.radius + 0.1
        };
        if marbles.iter().all(is_clear) {
            let sampler = Sampler::anisotropic(8).address_axes([
                Address::Wrap,
                Address::Clamp,
                Address::Clamp,
            ]);
            let texture = streamer.add(swirl(&mut rng), sampler)?;
            streamer.set_name(texture, format!("marble {}", marbles.len()))?;
            marbles.push(Marble { center, radius, spin: rng.f32(), texture });
        }
    }
    Ok(([map, sky], marbles))
}

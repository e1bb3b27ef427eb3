//! A ready-made procedural picture with detail at every scale.

use super::{Procedural, TileSource};
use crate::texture::{Alpha, Format, TextureDesc};

/// Height, and the linear colour there.
const PALETTE: [(f32, [f32; 3]); 8] = [
    (-0.6, [0.002, 0.012, 0.06]),
    (-0.05, [0.01, 0.09, 0.22]),
    (0.0, [0.08, 0.32, 0.38]),
    (0.001, [0.55, 0.46, 0.26]),
    (0.03, [0.10, 0.22, 0.04]),
    (0.3, [0.03, 0.09, 0.02]),
    (0.5, [0.20, 0.15, 0.10]),
    (0.7, [0.85, 0.87, 0.90]),
];

/// A shaded map of islands and seas, `side` texels square, with detail down to single texels.
pub fn terrain(side: u32) -> impl TileSource {
    let desc = TextureDesc::new(side, side, Format::RGBA8_SRGB).with_alpha(Alpha::Opaque);
    Procedural::new(desc, move |level, [x, y, _]| {
        let size = desc.level_extent(level).width;
        let position = [x, y].map(|texel| (f64::from(texel) + 0.5) / f64::from(size));
        let (mut height, mut slope, mut amplitude) = (0.0, 0.0, 0.6);
        // Octaves finer than two texels of this level would alias, so they are left out.
        let octaves = size.ilog2();
        for octave in 2..octaves {
            let (value, gradient) = noise(position.map(|p| p * f64::from(1u32 << octave)), octave);
            height += amplitude * value;
            slope += gradient * 0.85f32.powi((octaves - octave) as i32).max(0.3);
            amplitude *= 0.58;
        }
        let upper = PALETTE.partition_point(|stop| stop.0 < height).clamp(1, PALETTE.len() - 1);
        let ((low, from), (high, to)) = (PALETTE[upper - 1], PALETTE[upper]);
        let t = ((height - low) / (high - low)).clamp(0.0, 1.0);
        let light = (1.0 + slope * if height > 0.0 { 0.16 } else { 0.02 }).max(0.15);
        let channel = |i: usize| (from[i] + t * (to[i] - from[i])) * light;
        [channel(0), channel(1), channel(2), 1.0]
    })
}

/// Smooth value noise from -1 to 1, and its slope along the diagonal.
fn noise(position: [f64; 2], seed: u32) -> (f32, f32) {
    // Each octave's lattice is shifted, or their edges would line up.
    let position = position.map(|p| p + f64::from(seed) * 0.37);
    let [x, y] = position.map(|p| p as u32);
    let [fx, fy] = [position[0] - f64::from(x), position[1] - f64::from(y)].map(|f| f as f32);
    let corner = |dx: u32, dy: u32| {
        let mut h = (x + dx).wrapping_mul(0x9e37_79b1) ^ (y + dy).wrapping_mul(0x85eb_ca77) ^ seed;
        h = (h ^ h >> 15).wrapping_mul(0x2c1b_3c6d);
        h = (h ^ h >> 12).wrapping_mul(0x297a_2d39);
        h as i32 as f32 / i32::MAX as f32
    };
    let (a, b, c, d) = (corner(0, 0), corner(1, 0), corner(0, 1), corner(1, 1));
    let [sx, sy] = [fx, fy].map(|f| f * f * (3.0 - 2.0 * f));
    let [dx, dy] = [fx, fy].map(|f| 6.0 * f * (1.0 - f));
    let twist = a - b - c + d;
    let value = a + (b - a) * sx + (c - a) * sy + twist * sx * sy;
    (value, dx * (b - a + twist * sy) + dy * (c - a + twist * sx))
}

//! A dive into a flat map, and on the CPU the same picture as `map.cu`.

use miptail::{Address, Lookup, Sampler};

use crate::render::{Camera, HEIGHT, WIDTH, to_srgb};

/// Where the dive ends, on a coast far from the origin.
const TARGET: [f64; 2] = [0.8016153, 0.8125];
/// Texels to a pixel at the end.
const CLOSEST: f64 = 0.25;

/// A pixel is `corner + x * across + y * down` texels from the texel `origin`.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Map {
    origin: [i32; 2],
    corner: [f32; 2],
    across: [f32; 2],
    down: [f32; 2],
}

// SAFETY: plain numbers, laid out as in `map.cu`.
unsafe impl miptail::cudarc::driver::DeviceRepr for Map {}

impl Camera for Map {
    const SAMPLER: Sampler =
        Sampler::trilinear().address(Address::Border).border([0.0, 0.0, 0.0, 1.0]);
    const PTX: &str = include_str!("map.ptx");
    #[cfg(feature = "wgpu-30")]
    const WGSL: &str = include_str!("map.wgsl");

    /// From the whole map at 0, turning a little, to single texels at 1.
    fn at(time: f32, side: u32) -> Self {
        let (side, time) = (f64::from(side), f64::from(time));
        let farthest = side / f64::from(HEIGHT);
        let scale = farthest * (CLOSEST / farthest).powf(time);
        let center =
            TARGET.map(|target| side * (target + (0.5 - target) * (scale / farthest).min(1.0)));
        let (sin, cos) = (0.3 * time).sin_cos();
        let (across, down) = ([scale * cos, scale * sin], [-scale * sin, scale * cos]);
        let half = [WIDTH, HEIGHT].map(|pixels| f64::from(pixels - 1) / 2.0);
        Self {
            origin: center.map(|texel| texel as i32),
            corner: [0, 1]
                .map(|i| (center[i].fract() - half[0] * across[i] - half[1] * down[i]) as f32),
            across: across.map(|step| step as f32),
            down: down.map(|step| step as f32),
        }
    }

    fn shade(&self, x: u32, y: u32, sample: impl Fn(Lookup) -> [f32; 4]) -> [u8; 4] {
        let offset =
            [0, 1].map(|i| self.corner[i] + x as f32 * self.across[i] + y as f32 * self.down[i]);
        let [red, green, blue, _] =
            sample(Lookup::grad_at(self.origin, offset, self.across, self.down));
        [to_srgb(red), to_srgb(green), to_srgb(blue), 255]
    }
}

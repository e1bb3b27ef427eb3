//! The camera's flight, and on the CPU the same picture as `globe.cu`.

use std::f32::consts::{PI, TAU};

use miptail::{Address, Lookup, Sampler};

use crate::render::{Camera, HEIGHT, WIDTH, to_srgb};

type Vector = [f32; 3];

fn dot(a: Vector, b: Vector) -> f32 {
    a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
}

fn along(a: Vector, t: f32, b: Vector) -> Vector {
    std::array::from_fn(|i| a[i] + t * b[i])
}

fn mix(s: f32, a: Vector, t: f32, b: Vector) -> Vector {
    along(a.map(|value| s * value), t, b)
}

/// The planet is the unit sphere. A pixel's ray is `corner + x * across + y * down`.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Globe {
    eye: Vector,
    corner: Vector,
    across: Vector,
    down: Vector,
    sun: Vector,
}

// SAFETY: plain floats, laid out as in `globe.cu`.
unsafe impl miptail::cudarc::driver::DeviceRepr for Globe {}

impl Camera for Globe {
    const SAMPLER: Sampler =
        Sampler::anisotropic(8).address_axes([Address::Wrap, Address::Clamp, Address::Clamp]);
    const PTX: &str = include_str!("globe.ptx");
    #[cfg(feature = "wgpu-30")]
    const WGSL: &str = include_str!("globe.wgsl");

    /// From orbit over the Pacific at 0, westward and down, to looking up the Red Sea at 1.
    fn at(time: f32, _: u32) -> Self {
        let eased = time * time * (3.0 - 2.0 * time);
        let (longitude, latitude) =
            ((260.0 - 222.0 * eased).to_radians(), (25.0 - 13.0 * eased).to_radians());
        let (altitude, tilt) = (2.2 * (0.24f32 / 2.2).powf(eased), 0.68 * eased.powi(3));
        let (outward, east) =
            ([longitude.sin(), 0.0, longitude.cos()], [longitude.cos(), 0.0, -longitude.sin()]);
        let up = mix(latitude.cos(), outward, latitude.sin(), [0.0, 1.0, 0.0]);
        let north = mix(-latitude.sin(), outward, latitude.cos(), [0.0, 1.0, 0.0]);
        let (forward, below) =
            (mix(-tilt.cos(), up, tilt.sin(), north), mix(-tilt.sin(), up, -tilt.cos(), north));
        let pixel = 0.85 / HEIGHT as f32;
        let (across, down) = (east.map(|value| pixel * value), below.map(|value| pixel * value));
        let corner = along(
            along(forward, 0.5 - WIDTH as f32 / 2.0, across),
            0.5 - HEIGHT as f32 / 2.0,
            down,
        );
        Self {
            eye: up.map(|value| (1.0 + altitude) * value),
            corner,
            across,
            down,
            sun: mix(0.88, up, 0.47, east),
        }
    }

    fn shade(&self, x: u32, y: u32, sample: impl Fn(Lookup) -> [f32; 4]) -> [u8; 4] {
        let ray = along(along(self.corner, x as f32, self.across), y as f32, self.down);
        let length2 = dot(ray, ray);
        let nearest = (-dot(self.eye, ray) / length2).max(0.0);
        let closest = along(self.eye, nearest, ray);
        let gap2 = dot(closest, closest);

        let (ground, air, light) = if gap2 < 1.0 {
            let t = nearest - ((1.0 - gap2) / length2).sqrt();
            let p = along(self.eye, t, ray);
            let (facing, ring2) = (dot(ray, p).min(-1e-4), (p[0] * p[0] + p[2] * p[2]).max(1e-8));
            let gradient = |step| {
                let d = along(step, -dot(step, p) / facing, ray);
                [t * (p[2] * d[0] - p[0] * d[2]) / ring2 / TAU, -t * d[1] / ring2.sqrt() / PI]
            };
            let uv = [0.5 + p[0].atan2(p[2]) / TAU, ring2.sqrt().atan2(p[1]) / PI];
            let ground = sample(Lookup::grad(uv, gradient(self.across), gradient(self.down)));
            (ground, 1.0 - (0.022 * length2.sqrt() / facing).exp(), dot(p, self.sun))
        } else {
            ([0.0; 4], ((1.0 - gap2.sqrt()) / 0.008).max(-20.0).exp(), dot(closest, self.sun))
        };
        let light = 1.3 * (light + 0.1).clamp(0.0, 1.0);
        let channel = |i: usize, sky: f32| to_srgb(light * (ground[i] * (1.0 - air) + sky * air));
        [channel(0, 0.25), channel(1, 0.48), channel(2, 1.0), 255]
    }
}

//! From a lookup to the levels and the taps that it reads.

use super::{Texture, environment, floor};
use crate::texture::{Address, Detail, Filter, Interpolation, Lookup, Shape};

/// The mean of `taps` samples around a place, on `level` and the next.
#[derive(Clone, Copy)]
pub(crate) struct Plan {
    /// From 0 to 1, or a direction of length 1. `f64` keeps the fraction of a texel in the widest texture.
    pub(super) position: [f64; 3],
    pub(super) layer: u32,
    pub level: u32,
    /// The weight of the next level.
    pub(super) blend: f32,
    pub(super) taps: u32,
    /// From one tap to the next, in the position's units.
    pub(super) step: [f64; 3],
    pub(super) interpolation: Interpolation,
    /// The random numbers that choose one texel's column and row.
    pub(super) random: Option<[f32; 2]>,
    pub(super) is_direction: bool,
    /// How far the position moves for a unit of each of the caller's coordinates.
    pub(super) scale: [f32; 2],
}

impl Plan {
    pub fn last_level(&self) -> u32 {
        self.level + u32::from(self.blend > 0.0)
    }

    /// One tap of one level, which stands in for this if its tiles are missing.
    pub fn stand_in(&self, level: u32) -> Self {
        Self { level, blend: 0.0, taps: 1, ..*self }
    }

    #[inline(always)]
    pub(super) fn tap(&self, index: u32) -> [f64; 3] {
        let along = f64::from(index) - 0.5 * f64::from(self.taps - 1);
        std::array::from_fn(|i| self.position[i] + along * self.step[i])
    }

    /// One of its taps on one of its levels, chosen in proportion to its weight.
    fn narrowed(&self, [column, row, level, tap]: [f32; 4]) -> Self {
        Self {
            position: self.tap(((tap * self.taps as f32) as u32).min(self.taps - 1)),
            random: Some([column, row]),
            ..self.stand_in(self.level + u32::from(level.max(0.0) < self.blend))
        }
    }
}

/// Brings a coordinate into a range that is safe to scale, without changing the texels that it means.
#[inline(always)]
fn reduce_coordinate(u: f32, address: Address) -> f64 {
    f64::from(match address {
        _ if u.abs() <= 65536.0 => u,
        Address::Clamp | Address::Border if !u.is_nan() => u.clamp(-65536.0, 65536.0),
        _ if u.is_finite() => u % 2.0,
        _ => 0.0,
    })
}

/// For a finite number from 1 up. It is exact at powers of two, within 4e-6 elsewhere, and quicker than the library's.
#[inline(always)]
fn log2(x: f32) -> f32 {
    let (exponent, t) =
        ((x.to_bits() >> 23) as i32 - 127, (x.to_bits() & 0x7f_ffff) as f32 / 8_388_608.0);
    let bulge =
        (0.442_527 - 0.275_386 * t) + t * t * ((0.181_154 - 0.094_815 * t) + 0.025_286 * (t * t));
    (exponent as f32 + t) + t * (1.0 - t) * bulge
}

impl Texture {
    /// The finer level that a level of detail reads, and the weight of the next.
    #[inline(always)]
    pub fn levels_for(&self, level: f32) -> (u32, f32) {
        let level = if level > 0.0 { level.min(self.last_level as f32) } else { 0.0 };
        match self.sampler.filter {
            Filter::Trilinear => (level as u32, level - (level as u32) as f32),
            _ => ((level + 0.5) as u32, 0.0),
        }
    }

    /// `None` if the texture's shape has no such lookup. `flips_v` says that the caller's v runs upward.
    #[inline(always)]
    pub fn plan(&self, lookup: &Lookup, flips_v: bool, has_derivatives: bool) -> Option<Plan> {
        let desc = &self.layout.desc;
        let is_volume = desc.shape == Shape::Volume;
        if is_volume && (lookup.origin.is_some() || !lookup.is_plain() || has_derivatives) {
            return None;
        } else if lookup.is_direction {
            return Some(self.plan_direction(lookup));
        }
        let sides = desc.extent.axes().map(f64::from);
        let (mut position, mut scale) = ([0.0; 3], [1.0; 2]);
        if let Some(origin) = lookup.origin {
            for i in 0..2 {
                let offset = lookup.position[i].clamp(-5e8, 5e8);
                let offset = if offset.is_nan() { 0.0 } else { f64::from(offset) };
                (position[i], scale[i]) =
                    ((f64::from(origin[i]) + offset) / sides[i], 1.0 / sides[i] as f32);
            }
        } else {
            for (i, own) in position.iter_mut().enumerate() {
                *own = reduce_coordinate(lookup.position[i], self.sampler.address[i]);
            }
            if flips_v {
                (position[1], scale[1]) = (1.0 - position[1], -1.0);
            }
        }
        // Inside the texture, whole taps can be read from one page.
        for i in 0..2 {
            let mode = self.sampler.address[i];
            if !(0.0..1.0).contains(&position[i]) && matches!(mode, Address::Wrap | Address::Mirror)
            {
                let turns = floor(position[i]);
                position[i] -= turns as f64;
                if mode == Address::Mirror && turns % 2 != 0 {
                    (position[i], scale[i]) = (1.0 - position[i], -scale[i]);
                }
            }
        }
        let depth = if is_volume { sides[2] as f32 } else { 0.0 };
        let in_texels = [scale[0] * sides[0] as f32, scale[1] * sides[1] as f32, depth];
        let mut plan = self.cover(lookup, position, |[x, y, z]| {
            [x * in_texels[0], y * in_texels[1], z * in_texels[2]]
        });
        if plan.taps > 1 {
            plan.step = [plan.step[0] * sides[0].recip(), plan.step[1] * sides[1].recip(), 0.0];
        }
        plan.scale = scale;
        Some(
            lookup.random.filter(|_| !has_derivatives).map_or(plan, |random| plan.narrowed(random)),
        )
    }

    /// The taps are spread on the sphere, so that a footprint is as sharp at a pole as anywhere.
    #[inline(never)]
    fn plan_direction(&self, lookup: &Lookup) -> Plan {
        let given = lookup.position.map(f64::from);
        let length = given.iter().map(|part| part * part).sum::<f64>().sqrt();
        let (direction, length) = match length > 0.0 && length.is_finite() {
            true => (given.map(|part| part / length), length),
            false => ([0.0, 0.0, 1.0], 1.0),
        };
        let per_radian = environment::texels_per_radian(&self.layout.desc, direction);
        let in_texels = |d: [f32; 3]| {
            let outward: f64 = (0..3).map(|i| f64::from(d[i]) * direction[i]).sum();
            [0, 1, 2]
                .map(|i| ((f64::from(d[i]) - outward * direction[i]) * per_radian / length) as f32)
        };
        let plan = self.cover(lookup, direction, in_texels);
        Plan { step: plan.step.map(|texels| texels / per_radian), is_direction: true, ..plan }
    }

    /// A plan whose step is in texels of level 0.
    #[inline(always)]
    fn cover(
        &self,
        lookup: &Lookup,
        position: [f64; 3],
        in_texels: impl Fn([f32; 3]) -> [f32; 3],
    ) -> Plan {
        let (level, taps, step) = match lookup.detail {
            Detail::Level(level) => (level, 1, [0.0; 3]),
            Detail::Gradients(ddx, ddy) => self.footprint(in_texels(ddx), in_texels(ddy)),
        };
        let (level, blend) = self.levels_for(level);
        Plan {
            position,
            layer: lookup.layer.min(self.layout.desc.extent.depth - 1),
            level,
            blend,
            taps,
            step: step.map(f64::from),
            interpolation: lookup.interpolation,
            random: None,
            is_direction: false,
            scale: [0.0; 2],
        }
    }

    /// The level, and the number and spacing of taps, for the ellipse that two gradients span in texels.
    #[inline(always)]
    fn footprint(&self, a: [f32; 3], b: [f32; 3]) -> (f32, u32, [f32; 3]) {
        let dot = |p: [f32; 3], q: [f32; 3]| p[0] * q[0] + p[1] * q[1] + p[2] * q[2];
        let (aa, bb, ab) = (dot(a, a), dot(b, b), dot(a, b));
        if !(0.0..1e18).contains(&(aa + bb)) {
            return (f32::MAX, 1, [0.0; 3]);
        }
        let root = ((aa - bb) * (aa - bb) + 4.0 * ab * ab).sqrt();
        let (major, minor) = (0.5 * (aa + bb + root), 0.5 * (aa + bb - root));
        let ratio = self.sampler.anisotropy as f32;
        let width = minor.max(major * (ratio * ratio).recip()).max(1.0);
        let level = 0.5 * log2(width);
        if major < 1.1 * width {
            return (level, 1, [0.0; 3]);
        }
        // The major axis, as whichever of two equivalent mixes of the gradients is better conditioned.
        let (p, q) = if aa > bb { (major - bb, ab) } else { (ab, major - aa) };
        let axis: [f32; 3] = std::array::from_fn(|i| a[i] * (p / major) + b[i] * (q / major));
        let (length, width) = (major.sqrt(), width.sqrt());
        let taps = ((length / width + 0.95) as u32).clamp(2, self.sampler.anisotropy.max(2));
        // The taps' own widths make up the rest of the length, so nothing jumps as a tap is added.
        let spacing = (length - width) / ((taps - 1) as f32 * dot(axis, axis).sqrt());
        (level, taps, axis.map(|part| part * spacing))
    }
}

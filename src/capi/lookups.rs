//! Lookups and their results.

use std::ptr::read_volatile;

use super::{room, slice};
use crate::error::require;
use crate::{Derivatives, Interpolation, Lookup, RayCone, Result, Sample};

/// The lookup goes by `ddx` and `ddy` instead of by `level`.
pub const MIPTAIL_LOOKUP_GRADIENTS: u32 = 1;
/// Its position is an offset from the texel `origin`, and that and its gradients are in texels.
pub const MIPTAIL_LOOKUP_ORIGIN: u32 = 2;
/// Its position is a direction in an environment map, as `TextureLookup` in miptail.cuh describes.
pub const MIPTAIL_LOOKUP_DIRECTION: u32 = 0x10;
/// Texels are weighted by a cubic B-spline: on every level, or only on level 0.
pub const MIPTAIL_LOOKUP_BICUBIC: u32 = 0x20;
pub const MIPTAIL_LOOKUP_SMART_BICUBIC: u32 = 0x40;
/// It reads one texel of the filter's. The four random numbers that choose it are `level`, and the last of
/// `position`, `ddx` and `ddy`, so it needs MIPTAIL_LOOKUP_GRADIENTS. miptail_lookup_stochastic sets them.
pub const MIPTAIL_LOOKUP_STOCHASTIC: u32 = 0x80;

/// Where to sample, and how finely.
#[repr(C)]
pub struct miptail_lookup {
    pub position: [f32; 3],
    pub level: f32,
    pub ddx: [f32; 3],
    pub ddy: [f32; 3],
    pub origin: [i32; 2],
    pub layer: u32,
    /// Any of MIPTAIL_LOOKUP_.
    pub flags: u32,
}

/// Reads floats that the caller has only just written. One wide load would wait for all those stores to reach
/// the cache, which is a tenth of a lookup's time.
#[inline(always)]
fn one_by_one([x, y, z]: &[f32; 3]) -> [f32; 3] {
    // SAFETY: they are references.
    unsafe { [read_volatile(x), read_volatile(y), read_volatile(z)] }
}

impl miptail_lookup {
    #[inline(always)]
    pub(super) fn checked(&self) -> Result<Lookup> {
        let has = |flag| self.flags & flag != 0;
        require!(self.flags & !0xf3 == 0, "there are no lookup flags {}", self.flags);
        let interpolation = match (has(MIPTAIL_LOOKUP_BICUBIC), has(MIPTAIL_LOOKUP_SMART_BICUBIC)) {
            (false, false) => Interpolation::Plain,
            (true, false) => Interpolation::Bicubic,
            (_, true) => Interpolation::SmartBicubic,
        };
        let (is_direction, is_stochastic) =
            (has(MIPTAIL_LOOKUP_DIRECTION), has(MIPTAIL_LOOKUP_STOCHASTIC));
        require!(
            !(is_direction && (is_stochastic || has(MIPTAIL_LOOKUP_ORIGIN))),
            "a lookup by direction has no origin, and is not stochastic"
        );
        require!(
            !is_stochastic || has(MIPTAIL_LOOKUP_GRADIENTS),
            "a stochastic lookup needs gradients"
        );
        let (position, ddx, ddy) =
            (one_by_one(&self.position), one_by_one(&self.ddx), one_by_one(&self.ddy));
        let random = is_stochastic.then_some([self.level, position[2], ddx[2], ddy[2]]);
        let lookup = match self.flags & MIPTAIL_LOOKUP_GRADIENTS {
            0 => Lookup::volume_level(position, self.level),
            _ => Lookup::volume_grad(position, ddx, ddy),
        };
        let origin = (self.flags & MIPTAIL_LOOKUP_ORIGIN != 0).then_some(self.origin);
        Ok(Lookup { origin, layer: self.layer, interpolation, random, is_direction, ..lookup })
    }
}

/// Makes a lookup by gradients read one texel, which four random numbers from 0 to 1 choose in proportion to its
/// weight. They choose the column, the row, the level, and the place along an anisotropic footprint.
#[unsafe(no_mangle)]
pub extern "C" fn miptail_lookup_stochastic(
    mut lookup: miptail_lookup,
    column: f32,
    row: f32,
    level: f32,
    place: f32,
) -> miptail_lookup {
    (lookup.level, lookup.position[2], lookup.ddx[2], lookup.ddy[2]) = (column, row, level, place);
    miptail_lookup { flags: lookup.flags | MIPTAIL_LOOKUP_STOCHASTIC, ..lookup }
}

/// The beam of rays that one ray stands for where it meets a surface.
#[repr(C)]
pub struct miptail_ray_hit {
    /// The beam's diameter there, and the ray's direction.
    pub width: f32,
    pub direction: [f32; 3],
    /// How far the surface moves for a unit of u and of v.
    pub dpdu: [f32; 3],
    pub dpdv: [f32; 3],
}

/// A lookup by the gradients of the ellipse that a ray cone leaves at `u`, `v`.
#[unsafe(no_mangle)]
pub extern "C" fn miptail_lookup_in_cone(u: f32, v: f32, hit: miptail_ray_hit) -> miptail_lookup {
    let gradients = RayCone::new(hit.width, 0.0).gradients(hit.direction, hit.dpdu, hit.dpdv);
    let [ddx, ddy] = gradients.map(|[du, dv]| [du, dv, 0.0]);
    let flags = MIPTAIL_LOOKUP_GRADIENTS;
    miptail_lookup { position: [u, v, 0.0], level: 0.0, ddx, ddy, origin: [0; 2], layer: 0, flags }
}

/// The change of each channel for a unit of u and of v, or for a texel if the lookup has an origin.
#[derive(bytemuck::Zeroable)]
#[repr(C)]
pub struct miptail_derivatives {
    pub color: [f32; 4],
    pub du: [f32; 4],
    pub dv: [f32; 4],
    pub exact: u32,
}

impl From<Derivatives> for miptail_derivatives {
    fn from(Derivatives { color, du, dv, exact }: Derivatives) -> Self {
        Self { color, du, dv, exact: exact.into() }
    }
}

/// A linear colour, and 1 if it came from the level asked for.
#[derive(bytemuck::Zeroable)]
#[repr(C)]
pub struct miptail_sample {
    pub color: [f32; 4],
    pub exact: u32,
}

impl From<Sample> for miptail_sample {
    fn from(Sample { color, exact }: Sample) -> Self {
        Self { color, exact: exact.into() }
    }
}

/// Checks some lookups, and writes what `answer` makes of them.
///
/// # Safety
/// Each pointer is null, or has `count` items.
pub(super) unsafe fn answer_all<T, Out: From<T> + bytemuck::Zeroable>(
    (lookups, count, results): (*const miptail_lookup, usize, *mut Out),
    answer: impl FnOnce(&[Lookup]) -> Result<Vec<T>>,
) -> Result<()> {
    // SAFETY: as the caller promises.
    let (lookups, out) =
        unsafe { (slice(lookups, count, "lookups")?, room(results, count, "samples")?) };
    let lookups = lookups.iter().map(miptail_lookup::checked).collect::<Result<Vec<_>>>()?;
    out.iter_mut().zip(answer(&lookups)?).for_each(|(out, result)| *out = result.into());
    Ok(())
}

/// The same, one by one.
///
/// # Safety
/// As above.
pub(super) unsafe fn answer_each<T, Out: From<T> + bytemuck::Zeroable>(
    (lookups, count, results): (*const miptail_lookup, usize, *mut Out),
    answer: impl Fn(&Lookup) -> T,
) -> Result<()> {
    // SAFETY: as the caller promises.
    let (lookups, out) =
        unsafe { (slice(lookups, count, "lookups")?, room(results, count, "samples")?) };
    out.iter_mut()
        .zip(lookups)
        .try_for_each(|(out, lookup)| lookup.checked().map(|lookup| *out = answer(&lookup).into()))
}

//! Lookups and their results.

use super::{room, slice};
use crate::error::require;
use crate::texture::across;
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

impl miptail_lookup {
    #[inline(always)]
    pub(super) fn checked(&self) -> Result<Lookup> {
        let has = |flag| self.flags & flag != 0;
        require!(self.flags & !0x73 == 0, "there are no lookup flags {}", self.flags);
        let interpolation = match (has(MIPTAIL_LOOKUP_BICUBIC), has(MIPTAIL_LOOKUP_SMART_BICUBIC)) {
            (false, false) => Interpolation::Plain,
            (true, false) => Interpolation::Bicubic,
            (_, true) => Interpolation::SmartBicubic,
        };
        let is_direction = has(MIPTAIL_LOOKUP_DIRECTION);
        require!(
            !(is_direction && has(MIPTAIL_LOOKUP_ORIGIN)),
            "a lookup by direction has no origin"
        );
        let lookup = match self.flags & MIPTAIL_LOOKUP_GRADIENTS {
            0 => Lookup::volume_level(self.position, self.level),
            _ => Lookup::volume_grad(self.position, self.ddx, self.ddy),
        };
        let origin = (self.flags & MIPTAIL_LOOKUP_ORIGIN != 0).then_some(self.origin);
        Ok(Lookup { origin, layer: self.layer, interpolation, is_direction, ..lookup })
    }

    fn by_gradients(position: [f32; 3], [ddx, ddy]: [[f32; 3]; 2], flags: u32) -> Self {
        let flags = flags | MIPTAIL_LOOKUP_GRADIENTS;
        Self { position, level: 0.0, ddx, ddy, origin: [0; 2], layer: 0, flags }
    }

    fn on_surface([u, v]: [f32; 2], gradients: [[f32; 2]; 2]) -> Self {
        Self::by_gradients([u, v, 0.0], gradients.map(|[du, dv]| [du, dv, 0.0]), 0)
    }
}

/// Four numbers from 0 to 1, which choose one texel of a filter's in proportion to its weight. A lookup by
/// direction ignores them, and is filtered in full.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct miptail_random {
    pub column: f32,
    pub row: f32,
    pub level: f32,
    /// Along an anisotropic footprint.
    pub place: f32,
}

impl miptail_random {
    pub(super) fn choosing(self, lookup: Lookup) -> Lookup {
        lookup.stochastic([self.column, self.row, self.level, self.place])
    }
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
    miptail_lookup::on_surface([u, v], gradients)
}

/// The same where a ray meets a triangle.
#[repr(C)]
pub struct miptail_triangle_hit {
    /// The beam's diameter there, and the ray's direction.
    pub width: f32,
    pub direction: [f32; 3],
    /// The triangle's corners, and the u and v of each.
    pub corners: [[f32; 3]; 3],
    pub uvs: [[f32; 2]; 3],
}

/// A lookup by the gradients of the ellipse that a ray cone leaves at `u`, `v` on a triangle.
#[unsafe(no_mangle)]
pub extern "C" fn miptail_lookup_on_triangle(
    u: f32,
    v: f32,
    hit: miptail_triangle_hit,
) -> miptail_lookup {
    let cone = RayCone::new(hit.width, 0.0);
    miptail_lookup::on_surface(
        [u, v],
        cone.gradients_on_triangle(hit.direction, hit.corners, hit.uvs),
    )
}

/// A lookup in an environment map, toward `x`, `y`, `z` and over a cone that is `spread` radians across.
#[unsafe(no_mangle)]
pub extern "C" fn miptail_lookup_toward(x: f32, y: f32, z: f32, spread: f32) -> miptail_lookup {
    miptail_lookup::by_gradients([x, y, z], across([x, y, z], spread), MIPTAIL_LOOKUP_DIRECTION)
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

/// The same, one by one. `answer` also gets the index of each.
///
/// # Safety
/// As above.
pub(super) unsafe fn answer_each<T, Out: From<T> + bytemuck::Zeroable>(
    (lookups, count, results): (*const miptail_lookup, usize, *mut Out),
    answer: impl Fn(usize, &Lookup) -> T,
) -> Result<()> {
    // SAFETY: as the caller promises.
    let (lookups, out) =
        unsafe { (slice(lookups, count, "lookups")?, room(results, count, "samples")?) };
    for (index, (out, lookup)) in out.iter_mut().zip(lookups).enumerate() {
        *out = answer(index, &lookup.checked()?).into();
    }
    Ok(())
}

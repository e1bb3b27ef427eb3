//! One question put to a texture from Rust, and its answer.

/// Where to sample, and how finely.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Lookup {
    pub(crate) position: [f32; 3],
    pub(crate) origin: Option<[i32; 2]>,
    pub(crate) layer: u32,
    pub(crate) detail: Detail,
    pub(crate) interpolation: Interpolation,
    /// The random numbers of a stochastic lookup.
    pub(crate) random: Option<[f32; 4]>,
    pub(crate) is_direction: bool,
}

/// How the texels of one level are weighted. The sampler still decides the levels and the anisotropy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Interpolation {
    /// As the sampler's filter says: the nearest texel, or linear between four.
    #[default]
    Plain,
    /// A cubic B-spline through 16 texels. It is a little softer, and its derivatives have no steps.
    Bicubic,
    /// Bicubic on level 0, which is the only one that is magnified, and plain on the others.
    SmartBicubic,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Detail {
    Level(f32),
    Gradients([f32; 3], [f32; 3]),
}

impl Lookup {
    /// At a level, which a trilinear sampler blends if it has a fraction.
    #[inline]
    pub const fn level([u, v]: [f32; 2], level: f32) -> Self {
        Self::volume_level([u, v, 0.0], level)
    }

    /// By the change of `uv` from one pixel to the next, across and down.
    #[inline]
    pub const fn grad([u, v]: [f32; 2], ddx: [f32; 2], ddy: [f32; 2]) -> Self {
        Self::volume_grad([u, v, 0.0], [ddx[0], ddx[1], 0.0], [ddy[0], ddy[1], 0.0])
    }

    /// [`level`](Self::level), at `offset` texels from the corner of the texel `origin` of level 0.
    ///
    /// A float `uv` has steps of a sixteenth of a texel in a picture a million wide; this has none.
    /// It is not for volumes, which give transparent black.
    #[inline]
    pub const fn level_at(origin: [i32; 2], offset: [f32; 2], level: f32) -> Self {
        Self { origin: Some(origin), ..Self::level(offset, level) }
    }

    /// [`grad`](Self::grad), placed like [`level_at`](Self::level_at). The gradients are in texels too.
    #[inline]
    pub const fn grad_at(origin: [i32; 2], offset: [f32; 2], ddx: [f32; 2], ddy: [f32; 2]) -> Self {
        Self { origin: Some(origin), ..Self::grad(offset, ddx, ddy) }
    }

    /// [`level`](Self::level), in a volume.
    #[inline]
    pub const fn volume_level(position: [f32; 3], level: f32) -> Self {
        Self {
            position,
            origin: None,
            layer: 0,
            detail: Detail::Level(level),
            interpolation: Interpolation::Plain,
            random: None,
            is_direction: false,
        }
    }

    /// [`grad`](Self::grad), in a volume.
    #[inline]
    pub const fn volume_grad(position: [f32; 3], ddx: [f32; 3], ddy: [f32; 3]) -> Self {
        Self { detail: Detail::Gradients(ddx, ddy), ..Self::volume_level(position, 0.0) }
    }

    /// [`level`](Self::level), in an environment map. The direction can have any length.
    ///
    /// A texture with six square layers is a cube, in the order +x, -x, +y, -y, +z, -z. With several sixes,
    /// [`layer`](Self::layer) chooses the cube. Any other holds latitude and longitude, with +y at the top, +z
    /// in the middle and +x to the left of that. Neither has a seam, whatever the sampler's addressing.
    #[inline]
    pub const fn direction_level(direction: [f32; 3], level: f32) -> Self {
        Self { is_direction: true, ..Self::volume_level(direction, level) }
    }

    /// In an environment map, by the change of the direction from one pixel to the next.
    #[inline]
    pub const fn direction_grad(direction: [f32; 3], ddx: [f32; 3], ddy: [f32; 3]) -> Self {
        Self { is_direction: true, ..Self::volume_grad(direction, ddx, ddy) }
    }

    /// In an environment map, over a cone that is `spread` radians across.
    #[inline]
    pub fn direction_cone(direction: [f32; 3], spread: f32) -> Self {
        let [ddx, ddy] = super::cone::across(direction, spread);
        Self::direction_grad(direction, ddx, ddy)
    }

    /// Weights the texels of each level in another way. Like [`stochastic`](Self::stochastic) and
    /// derivatives, this is not for volumes, which give transparent black.
    #[inline]
    pub const fn interpolation(self, interpolation: Interpolation) -> Self {
        Self { interpolation, ..self }
    }

    /// Reads one texel of the filter's, which four random numbers from 0 to 1 choose in proportion to its
    /// weight. So the mean over those numbers is the filtered colour, and only that texel's tile is needed.
    ///
    /// The numbers choose the column, the row, the level, and the place along an anisotropic footprint.
    /// Lookups by direction and derivatives ignore them, and are filtered in full.
    #[inline]
    pub const fn stochastic(self, random: [f32; 4]) -> Self {
        Self { random: Some(random), ..self }
    }

    /// Whether a texture unit could answer it.
    #[inline]
    pub(crate) fn is_plain(&self) -> bool {
        self.interpolation == Interpolation::Plain && self.random.is_none() && !self.is_direction
    }

    /// In a layer of a layered texture. One past the end means the last.
    #[inline]
    pub const fn layer(self, layer: u32) -> Self {
        Self { layer, ..self }
    }
}

/// A filtered colour.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Sample {
    /// Linear red, green, blue and alpha.
    pub color: [f32; 4],
    /// Whether it came from the level asked for. If not, the missing tiles have been requested.
    pub exact: bool,
}

/// A filtered colour, and how fast it changes across the texture, as bump mapping needs.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Derivatives {
    /// Linear red, green, blue and alpha.
    pub color: [f32; 4],
    /// The change of each of those for a unit of `u`, or for a texel if the lookup has an origin. It is 0 for
    /// a point filter, and for a lookup by direction.
    pub du: [f32; 4],
    /// The same for `v`.
    pub dv: [f32; 4],
    /// As [`Sample::exact`].
    pub exact: bool,
}

//! One question put to a texture from Rust, and its answer.

/// Where to sample, and how finely.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Lookup {
    pub(crate) position: [f32; 3],
    pub(crate) origin: Option<[i32; 2]>,
    pub(crate) layer: u32,
    pub(crate) detail: Detail,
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
        Self { position, origin: None, layer: 0, detail: Detail::Level(level) }
    }

    /// [`grad`](Self::grad), in a volume.
    #[inline]
    pub const fn volume_grad(position: [f32; 3], ddx: [f32; 3], ddy: [f32; 3]) -> Self {
        Self { position, origin: None, layer: 0, detail: Detail::Gradients(ddx, ddy) }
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

//! Lookups, viewports and samples as the streamer's own kernels and shaders have them.

use bytemuck::{Pod, Zeroable};

use crate::texture::{Alpha, Derivatives, Detail, Lookup, Raster, Sample};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct RawLookup {
    position: [f32; 3],
    gradients: [[f32; 3]; 2],
    origin: [i32; 2],
    level: f32,
    layer: u32,
    has_gradients: u16,
    has_origin: u16,
    is_stochastic: u16,
    is_direction: u16,
    interpolation: u32,
    random: [f32; 4],
}

impl RawLookup {
    pub fn new(lookup: &Lookup) -> Self {
        let raw = Self {
            position: lookup.position,
            origin: lookup.origin.unwrap_or_default(),
            layer: lookup.layer,
            has_origin: lookup.origin.is_some().into(),
            is_stochastic: lookup.random.is_some().into(),
            is_direction: lookup.is_direction.into(),
            interpolation: lookup.interpolation as u32,
            random: lookup.random.unwrap_or_default(),
            ..Self::zeroed()
        };
        match lookup.detail {
            Detail::Level(level) => Self { level, ..raw },
            Detail::Gradients(x, y) => Self { gradients: [x, y], has_gradients: 1, ..raw },
        }
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct RawRaster {
    first: RawLookup,
    step: [f32; 2],
    inside: [[u32; 2]; 2],
    width: u32,
    /// Its second number is 0 if there is none.
    stretch: [f32; 2],
    gain: f32,
    background: [f32; 3],
    is_straight: u32,
    is_coverage: u32,
}

impl RawRaster {
    pub fn new(raster: &Raster) -> Self {
        let &Raster { width, step, gain, background, alpha, .. } = raster;
        Self {
            first: RawLookup::new(&raster.first),
            inside: raster.inside.clone().map(|pixels| [pixels.start, pixels.end]),
            is_straight: (alpha == Alpha::Straight).into(),
            is_coverage: matches!(alpha, Alpha::Straight | Alpha::Premultiplied).into(),
            step,
            width,
            stretch: raster.stretch.unwrap_or_default(),
            gain,
            background,
        }
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct RawSample {
    color: [f32; 4],
    exact: u32,
}

impl From<RawSample> for Sample {
    fn from(RawSample { color, exact }: RawSample) -> Self {
        Self { color, exact: exact != 0 }
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct RawDerivatives {
    channels: [[f32; 4]; 3],
    exact: u32,
}

impl From<RawDerivatives> for Derivatives {
    fn from(RawDerivatives { channels: [color, du, dv], exact }: RawDerivatives) -> Self {
        Self { color, du, dv, exact: exact != 0 }
    }
}

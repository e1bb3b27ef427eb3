//! How a texture is filtered and addressed.

use crate::Result;
use crate::error::require;

/// How texels are combined.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Filter {
    /// The nearest texel of the nearest level.
    Point,
    /// Linear within the nearest level.
    Bilinear,
    /// Linear within and between levels.
    Trilinear,
}

/// What lies outside the coordinates 0 to 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Address {
    /// The texture repeats.
    Wrap,
    /// The edge texels go on.
    Clamp,
    /// The texture repeats, reflected every other time.
    Mirror,
    /// The border colour.
    Border,
}

/// The filter, addressing and colours with which a streamed texture is sampled.
///
/// It starts with [`Address::Clamp`], a transparent black border and a mid-grey fallback.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sampler {
    pub(crate) filter: Filter,
    pub(crate) anisotropy: u32,
    pub(crate) address: [Address; 3],
    pub(crate) border: [f32; 4],
    pub(crate) fallback: [f32; 4],
    pub(crate) raw: bool,
    /// Whether v runs up, if the caller has said.
    pub(crate) is_v_up: Option<bool>,
}

impl Sampler {
    /// A sampler with the given filter.
    pub const fn new(filter: Filter) -> Self {
        Self {
            filter,
            anisotropy: 1,
            address: [Address::Clamp; 3],
            border: [0.0; 4],
            fallback: [0.5, 0.5, 0.5, 1.0],
            raw: false,
            is_v_up: None,
        }
    }

    /// The nearest texel of the nearest level.
    pub const fn point() -> Self {
        Self::new(Filter::Point)
    }

    /// Linear within the nearest level.
    pub const fn bilinear() -> Self {
        Self::new(Filter::Bilinear)
    }

    /// Linear within and between levels.
    pub const fn trilinear() -> Self {
        Self::new(Filter::Trilinear)
    }

    /// Trilinear, and sharp along footprints up to `ratio` (1, 2, 4, 8 or 16) times as long as
    /// they are wide. Volumes cannot be sampled so.
    pub const fn anisotropic(ratio: u32) -> Self {
        Self { anisotropy: ratio, ..Self::trilinear() }
    }

    /// Sets the addressing of every axis.
    pub const fn address(self, mode: Address) -> Self {
        self.address_axes([mode; 3])
    }

    /// Sets the addressing of `u`, `v` and, in a volume, `w`.
    pub const fn address_axes(self, address: [Address; 3]) -> Self {
        Self { address, ..self }
    }

    /// Sets the linear colour of [`Address::Border`]. It is rounded to the texture's format.
    pub const fn border(self, border: [f32; 4]) -> Self {
        Self { border, ..self }
    }

    /// Sets the colour that samples get before the mip tail has loaded, or if it cannot.
    pub const fn fallback(self, fallback: [f32; 4]) -> Self {
        Self { fallback, ..self }
    }

    /// Returns and filters sRGB values as they are stored, without decoding them.
    pub const fn raw(self) -> Self {
        Self { raw: true, ..self }
    }

    /// Has `v` run upward from the bottom of each picture, as in OpenGL, USD and most modelling programs. A UDIM
    /// set's does so by default. Lookups by texel or by direction, and drawings, stay as they are.
    pub const fn v_up(self) -> Self {
        Self { is_v_up: Some(true), ..self }
    }

    /// Has `v` run downward from the top of each picture, as in Direct3D, glTF and OpenImageIO. A single
    /// texture's does so by default. In a UDIM set, the member 1011 then lies below 1001.
    pub const fn v_down(self) -> Self {
        Self { is_v_up: Some(false), ..self }
    }

    /// Whether `v` runs against the order of the rows.
    pub(crate) fn flips_v(&self, is_set: bool) -> bool {
        self.is_v_up.unwrap_or(is_set)
    }

    pub(crate) fn validate(&self, desc: &super::TextureDesc) -> Result<()> {
        let ratio = self.anisotropy;
        require!(
            ratio.is_power_of_two() && ratio <= 16,
            "the anisotropy is {ratio}, but must be 1, 2, 4, 8 or 16"
        );
        require!(
            ratio == 1 || desc.shape != super::Shape::Volume,
            "a volume cannot be sampled anisotropically: use Sampler::trilinear"
        );
        Ok(())
    }

    pub(crate) fn opaque_border(mut self) -> Self {
        self.border[3] = 1.0;
        self
    }

    /// The format as this sampler reads it.
    pub(crate) fn view(&self, format: super::Format) -> super::Format {
        if self.raw { format.with_color_space(super::ColorSpace::Linear) } else { format }
    }

    /// The border as the stored channels of a texel of `format`.
    pub(crate) fn border_texel(&self, format: super::Format) -> [f32; 4] {
        let (format, mut bytes) = (self.view(format).decompressed(), [0; 16]);
        let mut texel = format.channels().select(self.border);
        texel[format.channels().count()..].fill(0.0);
        let stored = &mut texel[..format.channels().count()];
        format.encode(stored, &mut bytes);
        format.decode(&bytes, stored);
        texel
    }
}

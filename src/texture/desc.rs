//! What a texture is, apart from its texels: shape, size, format and levels.

use super::{Channels, Encoding, Extent, Format, Region};
use crate::Result;
use crate::error::require;

/// What the third axis of a texture means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Shape {
    /// One picture.
    Flat,
    /// Pictures of one size, never filtered into each other.
    Layered,
    /// A volume, filtered and reduced along all three axes.
    Volume,
}

/// What the last channel of a grey-alpha or RGBA texel means. Sampling returns it as stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Alpha {
    /// There is none, or it is always 1.
    Opaque,
    /// Coverage that colour has not been multiplied by. Made levels weight colour by it.
    Straight,
    /// Coverage that colour has been multiplied by.
    Premultiplied,
    /// A fourth channel of data, unrelated to the others.
    Data,
}

/// The shape, size and format of a texture.
///
/// It has a full chain of levels, unless it comes from a block-compressed source that stops a few short.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TextureDesc {
    pub(crate) shape: Shape,
    pub(crate) extent: Extent,
    pub(crate) format: Format,
    pub(crate) alpha: Alpha,
    /// Past this, there are none.
    pub(crate) last_level: Option<u32>,
}

impl TextureDesc {
    /// The longest side that a texture can have. The `sparse` backend stops sooner.
    pub const MAX_SIDE: u32 = 1 << 24;

    /// A flat texture. Alpha, if the format has it, is [`Alpha::Straight`].
    pub const fn new(width: u32, height: u32, format: Format) -> Self {
        let is_rgb = matches!(format.block(), Some(block) if block.is_rgb());
        let alpha = if format.has_alpha() && !is_rgb { Alpha::Straight } else { Alpha::Opaque };
        Self {
            shape: Shape::Flat,
            extent: Extent::new(width, height),
            format,
            alpha,
            last_level: None,
        }
    }

    /// Makes it a layered texture.
    pub const fn layered(self, layers: u32) -> Self {
        Self { shape: Shape::Layered, extent: Extent { depth: layers, ..self.extent }, ..self }
    }

    /// Makes it a volume.
    pub const fn volume(self, depth: u32) -> Self {
        Self { shape: Shape::Volume, ..self.layered(depth) }
    }

    /// Says what the alpha channel means. A format without one stays opaque.
    pub const fn with_alpha(self, alpha: Alpha) -> Self {
        if self.format.has_alpha() { Self { alpha, ..self } } else { self }
    }

    /// What the third axis means.
    pub const fn shape(&self) -> Shape {
        self.shape
    }

    /// The size of level 0.
    pub const fn extent(&self) -> Extent {
        self.extent
    }

    /// The format of a texel.
    pub const fn format(&self) -> Format {
        self.format
    }

    /// What the alpha channel means.
    pub const fn alpha(&self) -> Alpha {
        self.alpha
    }

    /// The number of levels.
    pub fn levels(&self) -> u32 {
        self.last_level.map_or(self.full_levels(), |last| last + 1)
    }

    /// Whether a lookup by direction takes its layers for the faces of cubes.
    pub(crate) fn is_cube(&self) -> bool {
        let Extent { width, height, depth } = self.extent;
        self.shape == Shape::Layered && width == height && depth.is_multiple_of(6)
    }

    /// Down to a single texel.
    pub(crate) fn full_levels(&self) -> u32 {
        let depth = if self.shape == Shape::Volume { self.extent.depth } else { 1 };
        self.extent.width.max(self.extent.height).max(depth).max(1).ilog2() + 1
    }

    /// The size of a level: `max(1, size >> level)` on each axis. Layers are not reduced.
    #[inline]
    pub fn level_extent(&self, level: u32) -> Extent {
        let Extent { width, height, depth } = self.extent;
        let reduce = |side: u32| side.unbounded_shr(level).max(1);
        let depth = if self.shape == Shape::Volume { reduce(depth) } else { depth };
        Extent { width: reduce(width), height: reduce(height), depth }
    }

    /// The bytes of all levels, tightly packed.
    pub fn bytes(&self) -> u64 {
        let level = |level| self.format.bytes_for(self.level_extent(level));
        (0..self.levels()).map(level).fold(0, u64::saturating_add)
    }

    pub(crate) fn validate(&self) -> Result<()> {
        let Self { extent, format, .. } = self;
        require!(
            extent.axes().iter().all(|side| (1..=Self::MAX_SIDE).contains(side)),
            "a texture of {extent} has a side outside 1 to {}",
            Self::MAX_SIDE
        );
        require!(
            (format.channels(), format.encoding()) != (Channels::Rg, Encoding::Srgb8),
            "two sRGB channels are grey and alpha: use Channels::GreyAlpha, or Encoding::Unorm8"
        );
        Ok(())
    }

    pub(crate) fn check_region(&self, level: u32, region: Region) -> Result<()> {
        let (last, extent) = (self.levels() - 1, self.level_extent(level));
        require!(level <= last, "there is no level {level}: the last is {last}");
        require!(
            region.is_within(extent),
            "the region {region} is empty or not inside level {level}, which is {extent}"
        );
        Ok(())
    }

    /// The texels of a level of size `to` that a change to `region` of level 0 can reach.
    pub(crate) fn reach(&self, region: Region, to: Extent) -> Region {
        let scaled = region.rescale(self.extent, to);
        Region::from_spans(|i| {
            // Where sizes do not divide, each reduction spreads a texel by a fraction of another.
            let spread = if self.extent.axes()[i].is_multiple_of(to.axes()[i]) { 0 } else { 2 };
            (scaled.start()[i].saturating_sub(spread), (scaled.end()[i] + spread).min(to.axes()[i]))
        })
    }
}

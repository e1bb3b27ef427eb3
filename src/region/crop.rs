//! What a caller asks a region reader for.

use crate::texture::Region;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Level {
    Halved(u32),
    Stored(u32),
}

/// A rectangle of one level and one layer of a picture. It can reach past the picture's edges.
///
/// ```
/// use miptail::Crop;
///
/// // 448 texels of the file's second level, as a patch of 224, with white past the edges.
/// let crop = Crop::new(-100, 9000, 448, 448).stored_level(1).resized(224, 224).fill([255.0; 4]);
/// assert_eq!(crop.size(), [224, 224]);
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Crop {
    pub(super) level: Level,
    pub(super) corner: [i64; 2],
    pub(super) source_size: [u32; 2],
    pub(super) layer: u32,
    /// The size that it is resampled to.
    pub(super) full_size: [u32; 2],
    /// The part of that which is wanted, if not all.
    pub(super) window: Option<Region>,
    pub(super) fill: Option<[f64; 4]>,
}

impl Crop {
    /// A rectangle of level 0, unless another level is chosen. The numbers are in texels of that level.
    pub const fn new(x: i64, y: i64, width: u32, height: u32) -> Self {
        let size = [width, height];
        Self {
            level: Level::Halved(0),
            corner: [x, y],
            source_size: size,
            layer: 0,
            full_size: size,
            window: None,
            fill: None,
        }
    }

    /// Takes it from a level as a streamer counts them, which is `max(1, size >> level)` on each side. One
    /// that the file lacks is made.
    pub const fn level(self, level: u32) -> Self {
        Self { level: Level::Halved(level), ..self }
    }

    /// Takes it from one of the file's own levels, by its index in
    /// [`SourceInfo::stored_levels`](crate::SourceInfo::stored_levels).
    pub const fn stored_level(self, index: u32) -> Self {
        Self { level: Level::Stored(index), ..self }
    }

    /// Takes it from a layer, or from a slice of a volume.
    pub const fn layer(self, layer: u32) -> Self {
        Self { layer, ..self }
    }

    /// Resamples it to this size, from the coarsest level that has enough detail. A reduction averages areas
    /// in linear light, an enlargement is bilinear, and labels take the nearest texel.
    pub const fn resized(self, width: u32, height: u32) -> Self {
        Self { full_size: [width, height], ..self }
    }

    /// Keeps only part of the result. A large resized picture can then be read a band at a time.
    pub const fn window(self, window: Region) -> Self {
        Self { window: Some(window), ..self }
    }

    /// Sets the pixel that stands where the picture has none, in the numbers of the pixel type: white is 255 in
    /// bytes. Bands after the fourth take the fourth value. Without this it is zero, or for
    /// [`PixelType::Native`] the file's nodata value.
    pub const fn fill(self, fill: [f64; 4]) -> Self {
        Self { fill: Some(fill), ..self }
    }

    /// The width and height of the result.
    pub const fn size(&self) -> [u32; 2] {
        match self.window {
            Some(window) => [window.width, window.height],
            None => self.full_size,
        }
    }
}

/// What each pixel of a region is delivered as. Samples are in the machine's byte order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PixelType {
    /// All the file's bands in its own sample type, exactly as stored. See
    /// [`RegionReader::bands`](crate::RegionReader::bands).
    Native,
    /// Three bytes, as [`Rgba8`](Self::Rgba8) laid over the crop's fill.
    Rgb8,
    /// Four bytes, with straight alpha. Whole numbers keep their curve, and floats are encoded as sRGB.
    Rgba8,
    /// Four linear floats: the texel as a kernel would sample it.
    Float,
}

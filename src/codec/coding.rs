//! How a source's tiles are compressed, for a backend that can decode them itself.

use std::sync::Arc;

use crate::texture::{Extent, Region};

/// How the tiles of one stored level lie in their file. See [`TileSource::coding`](crate::TileSource::coding).
///
/// Tiles at the right and bottom edges are taken to be stored whole, as in a tiled TIFF, unless the
/// coding is [`clipped`](Self::clipped).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TileCoding {
    pub(super) method: Method,
    pub(super) is_clipped: bool,
    /// Whether colour must then be multiplied by alpha in linear light. See [`super::premultiplied`].
    pub(super) is_remultiplied: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Method {
    Jpeg {
        color: JpegColor,
        shared_tables: Arc<[u8]>,
    },
    /// Each texel's samples lie together.
    Chunky {
        samples: u32,
        is_deflated: bool,
        predictor: Predictor,
        is_big_endian: bool,
    },
    /// OpenEXR's ZIP and ZIPS. A tile that they would not shrink is stored uncompressed.
    #[cfg_attr(not(feature = "exr"), expect(dead_code))]
    Exr(ExrChannels),
}

/// Each row of an EXR tile has all samples of one channel, and then all of the next.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ExrChannels {
    /// The bytes of all of a texel's channels.
    pub texel_bytes: u32,
    /// For each channel that is read, the bytes of those before it.
    pub starts: Vec<u32>,
}

/// What the three components of a JPEG tile are. It makes no difference to a grey one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum JpegColor {
    /// Luma and chroma, as in JFIF.
    YCbCr,
    /// Red, green and blue. If a tile is subsampled it is still taken for YCbCr, since slide scanners
    /// label such tiles wrongly.
    Rgb,
}

/// One of TIFF's predictors, which store differences along each row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Predictor {
    /// The samples are stored as they are.
    None,
    /// Predictor 2: each sample less the same sample of the texel to its left.
    Integer,
    /// Predictor 3: the row is split into planes of bytes, most significant first, before that.
    Float,
}

impl TileCoding {
    /// Each tile is a JPEG stream, of a texture that is 8-bit grey or RGBA. `shared_tables` is a stream of
    /// the tables that tiles leave out, as TIFF's `JPEGTables` tag has it, or is empty.
    ///
    /// A GPU gives exactly the texels that libjpeg-turbo does with its default settings.
    pub fn jpeg(color: JpegColor, shared_tables: &[u8]) -> Self {
        Self::new(Method::Jpeg { color, shared_tables: shared_tables.into() })
    }

    /// Each tile is rows of texels in the texture's own encoding, each with this many samples. Three samples
    /// can stand for opaque RGBA.
    pub fn uncompressed(samples: u32) -> Self {
        Self::chunky(samples, false, Predictor::None)
    }

    /// The same, compressed as a zlib stream.
    pub fn deflate(samples: u32, predictor: Predictor) -> Self {
        Self::chunky(samples, true, predictor)
    }

    fn chunky(samples: u32, is_deflated: bool, predictor: Predictor) -> Self {
        Self::new(Method::Chunky { samples, is_deflated, predictor, is_big_endian: false })
    }

    fn new(method: Method) -> Self {
        Self { method, is_clipped: false, is_remultiplied: false }
    }

    #[cfg(feature = "exr")]
    pub(crate) fn exr(channels: ExrChannels) -> Self {
        Self::new(Method::Exr(channels)).clipped()
    }

    /// Says that samples wider than a byte have their most significant byte first.
    pub fn big_endian(mut self) -> Self {
        if let Method::Chunky { is_big_endian, .. } = &mut self.method {
            *is_big_endian = true;
        }
        self
    }

    /// Says that tiles at the edges hold only the texels that are within the level, as TIFF's strips do.
    pub fn clipped(self) -> Self {
        Self { is_clipped: true, ..self }
    }

    /// The coding of 8-bit tiles that end in alpha, followed by that conversion, if a GPU has it.
    pub(crate) fn remultiplied(self) -> Option<Self> {
        matches!(self.method, Method::Chunky { samples: 2 | 4, .. })
            .then_some(Self { is_remultiplied: true, ..self })
    }

    /// Whether the texels are the stored samples, and perhaps an opaque alpha.
    pub(crate) fn keeps_samples(&self) -> bool {
        !self.is_remultiplied
    }

    pub(crate) fn is_jpeg(&self) -> bool {
        matches!(self.method, Method::Jpeg { .. })
    }

    /// Decodes `part` of a baseline JPEG tile to its place in `out`, which has room for the whole tile. Returns
    /// false if the tile is of another kind, or is damaged anywhere.
    pub(crate) fn decode_jpeg_part(
        &self,
        data: &[u8],
        tile: Extent,
        part: Region,
        texel_bytes: usize,
        out: &mut [u8],
    ) -> bool {
        let Method::Jpeg { color, shared_tables } = &self.method else { return false };
        let len = super::jpeg::decode(data, shared_tables, *color, (tile, part), texel_bytes, out);
        len.is_some_and(|len| len == out.len())
    }

    pub(crate) fn is_deflated(&self) -> bool {
        matches!(self.method, Method::Chunky { is_deflated: true, .. } | Method::Exr(_))
    }
}

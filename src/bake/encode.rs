//! Compresses one tile, and gives the tags that describe the result.

use jpeg_encoder::ColorType;

use super::plan::PageSamples;
use super::writer::{Tag, Value};
use super::{BakeOptions, Compression, jpeg};
use crate::codec::predictor::{self, Samples};
use crate::codec::premultiplied;
use crate::source::formats::tiff::tags::{
    self, compression, extra_sample, photometric, sample_format, subfile,
};
use crate::source::{Bands, SampleType, Storage, keep_leading};
use crate::texture::{Alpha, Extent};
use crate::{Error, Result};

/// From this quality up, JPEG keeps colour at full resolution.
const FULL_CHROMA_QUALITY: u8 = 90;

pub(super) struct Encoder {
    page: PageSamples,
    tile: Extent,
    /// The size of a texel as it is given, of which the leading samples are written.
    texel_bytes: usize,
    compression: Compression,
    is_quick: bool,
    samples: Samples,
    predictor: u64,
}

impl Encoder {
    pub fn new(page: PageSamples, storage: Storage, tile: Extent, options: &BakeOptions) -> Self {
        let Bands { count, sample_type, .. } = page.bands;
        let predictor = match options.compression {
            Compression::None | Compression::Jpeg(_) => predictor::NONE,
            // Differences of indices are no smaller than they are, and older readers have none of 64 bits.
            _ if page.photometric == photometric::PALETTE
                || matches!(sample_type, SampleType::U64 | SampleType::I64) =>
            {
                predictor::NONE
            }
            _ if sample_type.is_float() => predictor::FLOAT,
            _ => predictor::INTEGER,
        };
        let samples = Samples { per_texel: count as usize, bytes: sample_type.bytes() };
        Self {
            page,
            tile,
            texel_bytes: storage.unit_bytes(),
            compression: options.compression,
            is_quick: options.is_single_level,
            samples,
            predictor,
        }
    }

    pub fn for_mask(storage: Storage, tile: Extent) -> Self {
        let bands = Bands::new(1, SampleType::U8);
        let page = PageSamples {
            bands,
            photometric: photometric::MASK,
            colors: 1,
            alpha: None,
            undoes_remultiplication: false,
        };
        Self::new(page, storage, tile, &BakeOptions::new())
    }

    pub fn encode(&self, extent: Extent, texels: &[u8]) -> Result<Vec<u8>> {
        if let (Compression::Jpeg(quality), Some(step)) = (self.compression, self.chroma_step()) {
            return jpeg::encode_color(self.tile, extent, texels, quality, step == 2);
        }
        let mut tile = self.pad(extent, texels);
        if self.page.undoes_remultiplication {
            premultiplied::to_encoded(self.samples.per_texel, &mut tile);
        }
        let row_bytes = tile.len() / self.tile.height as usize;
        tile.chunks_mut(row_bytes).for_each(|row| self.samples.predict(self.predictor, row));
        match self.compression {
            Compression::None | Compression::Blocks(_) => Ok(tile),
            Compression::Deflate => {
                let level =
                    if self.is_quick { libdeflater::CompressionLvl::new(1).ok() } else { None };
                let mut compressor = libdeflater::Compressor::new(level.unwrap_or_default());
                let mut out = vec![0; compressor.zlib_compress_bound(tile.len())];
                let len = compressor.zlib_compress(&tile, &mut out).map_err(Error::other)?;
                Ok(out[..len].to_vec())
            }
            Compression::Zstd => {
                let mut compressor =
                    zstd::bulk::Compressor::new(if self.is_quick { 1 } else { 6 })?;
                // Otherwise a damaged tile could decode to wrong texels unnoticed.
                compressor.include_checksum(true)?;
                Ok(compressor.compress(&tile)?)
            }
            Compression::Jpeg(quality) => {
                let mut out = Vec::new();
                let encoder = jpeg_encoder::Encoder::new(&mut out, quality);
                encoder
                    .encode(&tile, self.tile.width as u16, self.tile.height as u16, ColorType::Luma)
                    .map_err(Error::other)?;
                Ok(out)
            }
        }
    }

    /// A whole tile of stored samples. Repeating the edge keeps JPEG from ringing there.
    fn pad(&self, extent: Extent, texels: &[u8]) -> Vec<u8> {
        let stored = self.page.bands.texel_bytes();
        let (row_bytes, len) = (self.tile.width as usize * stored, extent.width as usize * stored);
        let mut tile = vec![0; extent.height as usize * row_bytes];
        for (row, out) in
            texels.chunks(extent.width as usize * self.texel_bytes).zip(tile.chunks_mut(row_bytes))
        {
            keep_leading(row, self.texel_bytes, stored, &mut out[..len]);
            (len..row_bytes).step_by(stored).for_each(|at| out.copy_within(len - stored..len, at));
        }
        (extent.height..self.tile.height)
            .for_each(|_| tile.extend_from_within(tile.len() - row_bytes..));
        tile
    }

    /// How many texels share a colour sample on each axis, if tiles are YCbCr.
    fn chroma_step(&self) -> Option<u64> {
        let Compression::Jpeg(quality) = self.compression else { return None };
        (self.samples.per_texel == 3).then_some(if quality < FULL_CHROMA_QUALITY { 2 } else { 1 })
    }

    /// The tags that say how the samples of a level are stored.
    pub fn tags(&self, level: usize, extent: Extent) -> Vec<Tag> {
        let Samples { per_texel, bytes } = self.samples;
        let short = |value| Value::Shorts(vec![value]);
        let long = |value: u32| Value::Longs(vec![value.into()]);
        let method = match self.compression {
            Compression::None | Compression::Blocks(_) => compression::NONE,
            Compression::Deflate => compression::DEFLATE,
            Compression::Zstd => compression::ZSTD,
            Compression::Jpeg(_) => compression::JPEG,
        };
        let photometric =
            if self.chroma_step().is_some() { photometric::YCBCR } else { self.page.photometric };
        let kind = match self.page.bands.sample_type {
            kind if kind.is_float() => sample_format::FLOAT,
            kind if kind.is_signed() => sample_format::SIGNED,
            _ => sample_format::UNSIGNED,
        };
        let flags = u64::from(level > 0) * subfile::REDUCED
            + u64::from(photometric == photometric::MASK) * subfile::MASK;
        let mut all = vec![
            (tags::SUBFILE_TYPE, long(flags as u32)),
            (tags::WIDTH, long(extent.width)),
            (tags::HEIGHT, long(extent.height)),
            (tags::BITS_PER_SAMPLE, Value::Shorts(vec![8 * bytes as u64; per_texel])),
            (tags::COMPRESSION, short(method)),
            (tags::PHOTOMETRIC, short(photometric)),
            (tags::SAMPLES_PER_PIXEL, short(per_texel as u64)),
            (tags::PLANAR, short(1)),
            (tags::TILE_WIDTH, long(self.tile.width)),
            (tags::TILE_HEIGHT, long(self.tile.height)),
            (tags::SAMPLE_FORMAT, Value::Shorts(vec![kind; per_texel])),
        ];
        if self.predictor != predictor::NONE {
            all.push((tags::PREDICTOR, short(self.predictor)));
        }
        if per_texel > self.page.colors {
            let meaning = |band| match self.page.alpha.filter(|alpha| alpha.0 == band) {
                Some((_, Alpha::Premultiplied)) => extra_sample::PREMULTIPLIED,
                Some((_, Alpha::Straight)) => extra_sample::STRAIGHT,
                _ => extra_sample::DATA,
            };
            all.push((
                tags::EXTRA_SAMPLES,
                Value::Shorts((self.page.colors..per_texel).map(meaning).collect()),
            ));
        }
        all.extend(
            self.chroma_step().map(|step| (tags::YCBCR_SUBSAMPLING, Value::Shorts(vec![step; 2]))),
        );
        all
    }
}

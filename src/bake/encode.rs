//! Compresses one tile, and gives the tags that describe the result.

use jpeg_encoder::ColorType;

use super::writer::Value;
use super::{Compression, TILE, jpeg};
use crate::codec::predictor::{self, Samples};
use crate::error::require;
use crate::source::formats::tiff::tags::{
    self, compression, extra_sample, photometric, sample_format,
};
use crate::texture::{Alpha, Channels, Encoding, Extent, TextureDesc};
use crate::{Error, Metadata, PixelSize, Result};

/// From this quality up, JPEG keeps colour at full resolution.
const FULL_CHROMA_QUALITY: u8 = 90;

pub(super) struct Encoder {
    desc: TextureDesc,
    compression: Compression,
    samples: Samples,
    predictor: u64,
}

impl Encoder {
    pub fn new(desc: TextureDesc, compression: Compression) -> Result<Self> {
        let (format, encoding) = (desc.format, desc.format.encoding());
        let is_rgb = format.channels() == Channels::Rgba && desc.alpha == Alpha::Opaque;
        let per_texel = if is_rgb { 3 } else { format.channels().count() };
        if let Compression::Jpeg(quality) = compression {
            require!((1..=100).contains(&quality), "JPEG quality is 1 to 100, not {quality}");
            require!(
                encoding.bytes() == 1 && per_texel % 2 == 1,
                "JPEG holds only 8-bit grey or colour without alpha, not {format}: use deflate or zstd"
            );
        }
        let predictor = match (compression, encoding) {
            (Compression::None | Compression::Jpeg(_), _) => predictor::NONE,
            (_, Encoding::F16 | Encoding::F32) => predictor::FLOAT,
            _ => predictor::INTEGER,
        };
        Ok(Self {
            desc,
            compression,
            samples: Samples { per_texel, bytes: encoding.bytes() },
            predictor,
        })
    }

    pub fn encode(&self, extent: Extent, texels: &[u8]) -> Result<Vec<u8>> {
        if let (Compression::Jpeg(quality), Some(step)) = (self.compression, self.chroma_step()) {
            return jpeg::encode_color(extent, texels, quality, step == 2);
        }
        let mut tile = self.pad(extent, texels);
        let row_bytes = tile.len() / TILE.height as usize;
        tile.chunks_mut(row_bytes).for_each(|row| self.samples.predict(self.predictor, row));
        match self.compression {
            Compression::None => Ok(tile),
            Compression::Deflate => {
                let mut compressor = libdeflater::Compressor::new(Default::default());
                let mut out = vec![0; compressor.zlib_compress_bound(tile.len())];
                let len = compressor.zlib_compress(&tile, &mut out).map_err(Error::other)?;
                Ok(out[..len].to_vec())
            }
            Compression::Zstd => {
                let mut compressor = zstd::bulk::Compressor::new(6)?;
                // Otherwise a damaged tile could decode to wrong texels unnoticed.
                compressor.include_checksum(true)?;
                Ok(compressor.compress(&tile)?)
            }
            Compression::Jpeg(quality) => {
                let mut out = Vec::new();
                let encoder = jpeg_encoder::Encoder::new(&mut out, quality);
                encoder
                    .encode(&tile, TILE.width as u16, TILE.height as u16, ColorType::Luma)
                    .map_err(Error::other)?;
                Ok(out)
            }
        }
    }

    /// A whole tile of stored samples. Repeating the edge keeps JPEG from ringing there.
    fn pad(&self, extent: Extent, texels: &[u8]) -> Vec<u8> {
        let (size, stored) =
            (self.desc.format.unit_bytes(), self.samples.per_texel * self.samples.bytes);
        let row_bytes = TILE.width as usize * stored;
        let mut tile = Vec::with_capacity(TILE.height as usize * row_bytes);
        for row in texels.chunks(extent.width as usize * size) {
            match stored {
                _ if stored == size => tile.extend_from_slice(row),
                3 => tile.extend(row.as_chunks().0.iter().flat_map(|&[r, g, b, _]| [r, g, b])),
                _ => row.chunks(size).for_each(|texel| tile.extend_from_slice(&texel[..stored])),
            }
            (extent.width..TILE.width).for_each(|_| tile.extend_from_within(tile.len() - stored..));
        }
        (extent.height..TILE.height)
            .for_each(|_| tile.extend_from_within(tile.len() - row_bytes..));
        tile
    }

    /// How many texels share a colour sample on each axis, if tiles are YCbCr.
    fn chroma_step(&self) -> Option<u64> {
        let Compression::Jpeg(quality) = self.compression else { return None };
        (self.samples.per_texel == 3).then_some(if quality < FULL_CHROMA_QUALITY { 2 } else { 1 })
    }

    pub fn tags(&self, level: u32) -> Vec<(u16, Value)> {
        let (extent, encoding) = (self.desc.level_extent(level), self.desc.format.encoding());
        let Samples { per_texel, bytes } = self.samples;
        let short = |value| Value::Shorts(vec![value]);
        let long = |value: u32| Value::Longs(vec![value.into()]);
        let method = match self.compression {
            Compression::None => compression::NONE,
            Compression::Deflate => compression::DEFLATE,
            Compression::Zstd => compression::ZSTD,
            Compression::Jpeg(_) => compression::JPEG,
        };
        let photometric = match self.chroma_step() {
            Some(_) => photometric::YCBCR,
            None if per_texel > 2 => photometric::RGB,
            None => photometric::GREY,
        };
        let is_float = matches!(encoding, Encoding::F16 | Encoding::F32);
        let kind = if is_float { sample_format::FLOAT } else { sample_format::UNSIGNED };
        let mut all = vec![
            (tags::SUBFILE_TYPE, long(u32::from(level > 0))),
            (tags::WIDTH, long(extent.width)),
            (tags::HEIGHT, long(extent.height)),
            (tags::BITS_PER_SAMPLE, Value::Shorts(vec![8 * bytes as u64; per_texel])),
            (tags::COMPRESSION, short(method)),
            (tags::PHOTOMETRIC, short(photometric)),
            (tags::SAMPLES_PER_PIXEL, short(per_texel as u64)),
            (tags::PLANAR, short(1)),
            (tags::SOFTWARE, Value::Text("miptail")),
            (tags::TILE_WIDTH, long(TILE.width)),
            (tags::TILE_HEIGHT, long(TILE.height)),
            (tags::SAMPLE_FORMAT, Value::Shorts(vec![kind; per_texel])),
        ];
        if self.desc.format.channels() == Channels::Rg {
            all.push((tags::DESCRIPTION, Value::Text(tags::RG_NOTE)));
        } else if encoding == Encoding::Unorm8 {
            all.push((tags::DESCRIPTION, Value::Text(tags::LINEAR_NOTE)));
        }
        if self.predictor != predictor::NONE {
            all.push((tags::PREDICTOR, short(self.predictor)));
        }
        if per_texel % 2 == 0 {
            let meaning = match (self.desc.format.channels(), self.desc.alpha) {
                (Channels::Rg, _) | (_, Alpha::Data) => extra_sample::DATA,
                (_, Alpha::Premultiplied) => extra_sample::PREMULTIPLIED,
                _ => extra_sample::STRAIGHT,
            };
            all.push((tags::EXTRA_SAMPLES, short(meaning)));
        }
        all.extend(
            self.chroma_step().map(|step| (tags::YCBCR_SUBSAMPLING, Value::Shorts(vec![step; 2]))),
        );
        all
    }
}

/// The tags that carry on what the source's file said.
pub(super) fn inherited_tags(metadata: &Metadata) -> Vec<(u16, Value)> {
    let profile = metadata.icc_profile.clone().filter(|profile| profile.len() <= 64 << 20);
    let mut all = Vec::from_iter(profile.map(|profile| (tags::ICC_PROFILE, Value::Bytes(profile))));
    if let Some(PixelSize::Metres(size)) = metadata.pixel_size {
        let [x, y] = size.map(|metres| {
            let under = (1e9 * metres / 0.01).clamp(1.0, 1e9).round();
            Value::Fraction([(under * 0.01 / metres).round() as u32, under as u32])
        });
        all.extend([
            (tags::X_RESOLUTION, x),
            (tags::Y_RESOLUTION, y),
            (tags::RESOLUTION_UNIT, Value::Shorts(vec![3])),
        ]);
    }
    all
}

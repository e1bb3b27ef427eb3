//! What DDS and KTX2 share: levels of tightly packed images, in a GPU's formats.

use std::ops::Range;
use std::sync::Arc;

use dds::{ColorFormat, ImageViewMut, PixelInfo, Size};

use super::{Decoder, Opened};
use crate::Result;
use crate::source::{Input, Metadata, Prefetched, SourceInfo, StoredLevel, zeroed};
use crate::texture::{
    Alpha, Block, Channels, ColorSpace, Encoding, Extent, Format, Region, TextureDesc,
};

/// A stored format, and the one that it is read as.
#[derive(Clone, Copy)]
pub(super) struct Texels {
    pub format: Format,
    pub has_alpha: bool,
    /// The stored format, unless its bytes are `format`'s already.
    converted: Option<dds::Format>,
    /// The bytes of a texel or block in the file.
    unit: usize,
}

impl Texels {
    pub fn direct(format: Format) -> Self {
        Self {
            format,
            has_alpha: format.has_alpha() && !format.block().is_some_and(Block::is_rgb),
            converted: None,
            unit: format.unit_bytes(),
        }
    }

    pub fn new(stored: dds::Format) -> Option<Self> {
        use {Channels::*, Encoding::*, dds::Format::*};
        let block = |block| Some(Self::direct(Format::compressed(block)));
        let (channels, encoding, is_direct) = match stored {
            BC1_UNORM => return block(Block::Bc1),
            BC2_UNORM | BC2_UNORM_PREMULTIPLIED_ALPHA => return block(Block::Bc2),
            BC3_UNORM | BC3_UNORM_PREMULTIPLIED_ALPHA | BC3_UNORM_NORMAL => {
                return block(Block::Bc3);
            }
            BC4_UNORM => return block(Block::Bc4),
            BC4_SNORM => return block(Block::Bc4Signed),
            BC5_UNORM => return block(Block::Bc5),
            BC5_SNORM => return block(Block::Bc5Signed),
            BC6H_UF16 => return block(Block::Bc6h),
            BC6H_SF16 => return block(Block::Bc6hSigned),
            BC7_UNORM => return block(Block::Bc7),
            R8_UNORM => (Grey, Unorm8, true),
            R8G8_UNORM => (Rg, Unorm8, true),
            R8G8B8A8_UNORM => (Rgba, Unorm8, true),
            R16_UNORM => (Grey, Unorm16, true),
            R16G16_UNORM => (Rg, Unorm16, true),
            R16G16B16A16_UNORM => (Rgba, Unorm16, true),
            R16_FLOAT => (Grey, F16, true),
            R16G16_FLOAT => (Rg, F16, true),
            R16G16B16A16_FLOAT => (Rgba, F16, true),
            R32_FLOAT => (Grey, F32, true),
            R32G32_FLOAT => (Rg, F32, true),
            R32G32B32A32_FLOAT => (Rgba, F32, true),
            R8_SNORM => (Grey, F16, false),
            R8G8_SNORM => (Rg, F16, false),
            R8G8B8A8_SNORM | R11G11B10_FLOAT | R9G9B9E5_SHAREDEXP => (Rgba, F16, false),
            R16_SNORM => (Grey, F32, false),
            R16G16_SNORM => (Rg, F32, false),
            _ => match stored.precision() {
                dds::Precision::U8 => (Rgba, Unorm8, false),
                dds::Precision::U16 if stored != R16G16B16A16_SNORM => (Rgba, Unorm16, false),
                _ => (Rgba, F32, false),
            },
        };
        let PixelInfo::Fixed { bytes_per_pixel } = stored.into() else { return None };
        Some(Self {
            format: Format::new(channels, encoding),
            has_alpha: matches!(stored.channels(), dds::Channels::Rgba | dds::Channels::Alpha),
            converted: Some(stored).filter(|_| !is_direct),
            unit: bytes_per_pixel.into(),
        })
    }

    /// In the file.
    pub fn bytes_for(&self, extent: Extent) -> u64 {
        self.format.in_units(extent.into()).extent().texels().saturating_mul(self.unit as u64)
    }

    fn convert(
        &self,
        stored: dds::Format,
        bytes: &[u8],
        out: &mut [u8],
    ) -> Result<(), dds::DecodingError> {
        use dds::Format::*;
        const STEP: usize = 4096;
        let decode = |mut bytes: &[u8], out: &mut [u8], color| {
            let view =
                ImageViewMut::new(out, Size::new((bytes.len() / self.unit) as u32, 1), color);
            view.map_or(Ok(()), |view| dds::decode(&mut bytes, view, stored, &Default::default()))
        };
        let is_signed = matches!(
            stored,
            R8_SNORM | R8G8_SNORM | R8G8B8A8_SNORM | R16_SNORM | R16G16_SNORM | R16G16B16A16_SNORM
        );
        let (size, count) = (self.format.unit_bytes(), self.format.channels().count());
        for (bytes, out) in bytes.chunks(STEP * self.unit).zip(out.chunks_mut(STEP * size)) {
            if self.format.encoding().bytes() == 1 {
                decode(bytes, out, ColorFormat::RGBA_U8)?;
                continue;
            }
            let mut colors = vec![[0f32; 4]; out.len() / size];
            decode(bytes, bytemuck::cast_slice_mut(&mut colors), ColorFormat::RGBA_F32)?;
            // The crate brings signed values to between 0 and 1.
            let values = colors
                .iter()
                .flat_map(|color| &color[..count])
                .map(|&value| if is_signed { 2.0 * value - 1.0 } else { value });
            self.format.encode(&values.collect::<Vec<_>>(), out);
        }
        Ok(())
    }
}

/// Decompresses a whole level, and says how many bytes that gave.
pub(super) type Inflate = fn(&[u8], &mut [u8]) -> Result<usize, String>;

pub(super) struct Level {
    pub offset: u64,
    /// From one layer or slice to the next.
    pub stride: u64,
    /// If it is compressed as a whole: its length, and how.
    pub packed: Option<(u64, Inflate)>,
}

struct Surfaces {
    input: Arc<Input>,
    desc: TextureDesc,
    texels: Texels,
    levels: Vec<Level>,
}

/// A flat texture, unless the file has more than one layer or slice.
pub(super) fn describe(
    texels: &Texels,
    extent: Extent,
    is_volume: bool,
    space: ColorSpace,
    alpha: Alpha,
) -> Result<TextureDesc> {
    let flat = TextureDesc::new(extent.width, extent.height, texels.format.with_color_space(space));
    let flat = flat.with_alpha(if texels.has_alpha { alpha } else { Alpha::Opaque });
    let desc = match extent.depth {
        1 => flat,
        depth if is_volume => flat.volume(depth),
        layers => flat.layered(layers),
    };
    desc.validate().map(|()| desc)
}

pub(super) fn open(
    input: &Arc<Input>,
    desc: TextureDesc,
    texels: Texels,
    levels: Vec<Level>,
    metadata: Metadata,
) -> Result<Opened> {
    let mut stored = Vec::new();
    for (index, level) in (0..).zip(&levels) {
        let extent = desc.level_extent(index);
        let last = level.stride.saturating_mul(u64::from(extent.depth) - 1);
        let plain = last.saturating_add(texels.bytes_for(Extent { depth: 1, ..extent }));
        input.check(level.offset, level.packed.map_or(plain, |(len, _)| len))?;
        stored.push(StoredLevel::new(extent, level.packed.map(|_| extent)));
    }
    Ok(Opened::new(
        Surfaces { input: input.clone(), desc, texels, levels },
        SourceInfo::with_levels(desc, stored),
        metadata,
    ))
}

impl Surfaces {
    fn read_stored(&self, level: usize, region: Region, mut out: &mut [u8]) -> Result<()> {
        if let Level { offset, packed: Some((len, inflate)), .. } = self.levels[level] {
            let damaged =
                |reason| self.input.error(format!("stored level {level} is damaged: {reason}"));
            let written = inflate(&self.input.read(offset, len)?, out).map_err(damaged)?;
            return if written == out.len() {
                Ok(())
            } else {
                Err(damaged(format!("it holds {written} bytes of {}", out.len())))
            };
        }
        let ranges = self.ranges(level, region);
        let _held = self.input.prefetch(ranges.iter().cloned());
        for range in ranges {
            self.input.read_into(
                range.start,
                out.split_off_mut(..(range.end - range.start) as usize).unwrap_or_default(),
            )?;
        }
        Ok(())
    }
}

impl Decoder for Surfaces {
    fn read(&self, level: usize, region: Region, out: &mut [u8]) -> Result<()> {
        let Some(stored) = self.texels.converted else {
            return self.read_stored(level, region, out);
        };
        let mut bytes = zeroed(self.texels.bytes_for(region.extent()))?;
        self.read_stored(level, region, &mut bytes)?;
        self.texels.convert(stored, &bytes, out).map_err(|error| self.input.error(error))
    }

    fn prefetch(&self, level: usize, tiles: &[Region]) -> Option<Prefetched> {
        self.input.prefetch(tiles.iter().flat_map(|&tile| self.ranges(level, tile)))
    }
}

impl Surfaces {
    /// The bytes that hold a region, unless its level is compressed as a whole.
    fn ranges(&self, level: usize, region: Region) -> Vec<Range<u64>> {
        let Level { offset, stride, packed: None } = self.levels[level] else { return Vec::new() };
        let (format, unit) = (self.texels.format, self.texels.unit as u64);
        let (across, units) = (
            format.in_units(self.desc.level_extent(level as u32).into()).width,
            format.in_units(region),
        );
        let mut ranges = Vec::<Range<u64>>::new();
        for [x, y, z] in units.rows().map(|row| row.map(u64::from)) {
            let start = offset + z * stride + (y * u64::from(across) + x) * unit;
            let end = start + u64::from(units.width) * unit;
            match ranges.last_mut() {
                Some(last) if last.end == start => last.end = end,
                _ => ranges.push(start..end),
            }
        }
        ranges
    }
}

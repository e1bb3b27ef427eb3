//! PNG, read a band of rows at a time, in order.

use std::sync::Arc;

use image::metadata::Orientation;
use parking_lot::Mutex;
use png::Transformations;

use super::tiff::tags::photometric;
use super::{Decoder, Opened, channels_for};
use crate::Result;
use crate::codec::color::{add_alpha, packed};
use crate::source::io::Reader;
use crate::source::{
    Bands, Input, Metadata, PixelSize, SampleType, SourceInfo, StoredLevel, zeroed,
};
use crate::texture::{Alpha, ColorSpace, Encoding, Extent, Format, Region, TextureDesc};

const BAND_ROWS: u32 = 32;

struct Png {
    input: Arc<Input>,
    desc: TextureDesc,
    /// The bits of an index, if it has a palette.
    index_bits: Option<usize>,
    /// A decoder in the middle of the picture, its next row, and what it makes of the samples.
    cursor: Mutex<Option<(png::Reader<Reader>, u32, Transformations)>>,
}

fn start(input: &Arc<Input>, transformations: Transformations) -> Result<png::Reader<Reader>> {
    let mut decoder =
        png::Decoder::new_with_limits(input.reader(0), png::Limits { bytes: 1 << 30 });
    decoder.set_transformations(transformations);
    decoder.set_ignore_text_chunk(true);
    decoder.read_info().map_err(|error| input.error(error))
}

pub(super) fn open(input: &Arc<Input>) -> Result<Opened> {
    let reader = start(input, Transformations::EXPAND)?;
    let (header, (color, depth)) = (reader.info(), reader.output_color_type());
    // A gamma of 1/2.2 is what writers put on any picture, so on grey it does not make heights into colour.
    let color_space = match header.gamma().map(png::ScaledFloat::into_scaled) {
        _ if header.srgb.is_some() => Some(ColorSpace::Srgb),
        _ if header.icc_profile.is_some() => None,
        Some(100_000) => Some(ColorSpace::Linear),
        Some(45_450..=45_460) if color.samples() > 2 => Some(ColorSpace::Srgb),
        _ => None,
    };
    let encoding =
        if depth == png::BitDepth::Sixteen { Encoding::Unorm16 } else { Encoding::Srgb8 };
    let alpha = if color.samples() % 2 == 0 { Alpha::Straight } else { Alpha::Opaque };
    let desc = TextureDesc::new(
        header.width,
        header.height,
        Format::new(channels_for(color.samples()), encoding),
    )
    .with_alpha(alpha);
    let level = match header.interlaced {
        true => StoredLevel::new(desc.extent, Some(desc.extent)),
        false => {
            StoredLevel::new(desc.extent, Some(Extent::new(header.width, BAND_ROWS))).in_order()
        }
    };
    let density = header
        .pixel_dims
        .filter(|dims| dims.unit == png::Unit::Meter && dims.xppu.min(dims.yppu) > 0);
    let mut metadata = Metadata {
        stored_type: format!("uint{}", header.bit_depth as u8),
        compression: "deflate".into(),
        color_space,
        icc_profile: header.icc_profile.as_deref().map(Into::into),
        pixel_size: density.map(|dims| {
            PixelSize::Metres([dims.xppu, dims.yppu].map(|count| 1.0 / f64::from(count)))
        }),
        ..Metadata::of("PNG")
    };
    let orientation = header.exif_metadata.as_deref().and_then(Orientation::from_exif_chunk);
    // TIFF's palettes have no alpha, so one that has it counts as colour.
    let palette = header
        .palette
        .as_deref()
        .filter(|_| header.color_type == png::ColorType::Indexed && alpha == Alpha::Opaque);
    if let Some(palette) = palette {
        let (origin, entries) = (&mut metadata.origin, palette.as_chunks::<3>().0);
        origin.color_map = (0..3)
            .flat_map(|c| entries.iter().map(move |entry| 257 * u64::from(entry[c])))
            .collect();
        (origin.photometric, origin.colors) = (Some(photometric::PALETTE), 1);
    }
    let index_bits = palette.map(|_| header.bit_depth as usize);
    let png = Png { input: input.clone(), desc, index_bits, cursor: Mutex::default() };
    Ok(Opened {
        orientation: orientation.unwrap_or(Orientation::NoTransforms),
        ..Opened::new(png, SourceInfo::with_levels(desc, [level]), metadata)
    })
}

impl Png {
    /// Decodes whole rows, which `out` has room for.
    fn read_rows(
        &self,
        region: Region,
        transformations: Transformations,
        out: &mut [u8],
    ) -> Result<()> {
        let mut cursor = self.cursor.lock();
        let (mut reader, next) = match cursor.take() {
            Some((reader, next, own)) if next <= region.y && own == transformations => {
                (reader, next)
            }
            _ => (start(&self.input, transformations)?, 0),
        };
        let line = out.len() / region.height as usize;
        if reader.output_line_size(reader.info().width) != Some(line) {
            return Err(self.input.error("the picture has changed since it was opened"));
        } else if reader.info().interlaced {
            reader.next_frame(out).map_err(|error| self.input.error(error))?;
        } else {
            // Rows before the region land on its first.
            for y in next..region.y + region.height {
                let row = &mut out[y.saturating_sub(region.y) as usize * line..][..line];
                let read = reader.read_row(row).map_err(|error| self.input.error(error))?;
                read.ok_or_else(|| self.input.error(format!("truncated at row {y}")))?;
            }
        }
        *cursor = Some((reader, region.y + region.height, transformations))
            .filter(|cursor| cursor.1 < self.desc.extent.height);
        Ok(())
    }
}

impl Decoder for Png {
    fn read(&self, _: usize, region: Region, out: &mut [u8]) -> Result<()> {
        let (format, encoding) = (self.desc.format, self.desc.format.encoding());
        let is_rgb = format.channels().count() == 4 && self.desc.alpha == Alpha::Opaque;
        let len = if is_rgb { out.len() / 4 * 3 } else { out.len() };
        self.read_rows(region, Transformations::EXPAND, &mut out[..len])?;
        if encoding == Encoding::Unorm16 {
            out[..len].as_chunks_mut::<2>().0.iter_mut().for_each(|sample| sample.reverse());
        }
        if is_rgb {
            add_alpha(encoding, out);
        }
        Ok(())
    }

    fn bands(&self) -> Option<Bands> {
        self.index_bits.map(|_| Bands::new(1, SampleType::U8))
    }

    fn read_bands(&self, _: usize, region: Region, out: &mut [u8]) -> Result<()> {
        let (bits, width) = (self.index_bits.unwrap_or(8), region.width as usize);
        let line = (width * bits).div_ceil(8);
        let mut stored = zeroed(line as u64 * u64::from(region.height))?;
        self.read_rows(region, Transformations::IDENTITY, &mut stored)?;
        for (row, stored) in out.chunks_mut(width).zip(stored.chunks(line)) {
            row.iter_mut()
                .enumerate()
                .for_each(|(x, index)| *index = packed(stored, x, bits) as u8);
        }
        Ok(())
    }
}

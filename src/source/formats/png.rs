//! PNG, read a band of rows at a time, in order.

use std::sync::Arc;

use image::metadata::Orientation;
use parking_lot::Mutex;

use super::{Decoder, Opened, channels_for};
use crate::Result;
use crate::codec::color::add_alpha;
use crate::source::io::Reader;
use crate::source::{Input, Metadata, PixelSize, SourceInfo, StoredLevel};
use crate::texture::{Alpha, ColorSpace, Encoding, Extent, Format, Region, TextureDesc};

const BAND_ROWS: u32 = 32;

struct Png {
    input: Arc<Input>,
    desc: TextureDesc,
    /// A decoder in the middle of the picture, and its next row.
    cursor: Mutex<Option<(png::Reader<Reader>, u32)>>,
}

fn start(input: &Arc<Input>) -> Result<png::Reader<Reader>> {
    let mut decoder =
        png::Decoder::new_with_limits(input.reader(0), png::Limits { bytes: 1 << 30 });
    decoder.set_transformations(png::Transformations::EXPAND);
    decoder.set_ignore_text_chunk(true);
    decoder.read_info().map_err(|error| input.error(error))
}

pub(super) fn open(input: &Arc<Input>) -> Result<Opened> {
    let reader = start(input)?;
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
    let metadata = Metadata {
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
    let png = Png { input: input.clone(), desc, cursor: Mutex::default() };
    Ok(Opened {
        orientation: orientation.unwrap_or(Orientation::NoTransforms),
        ..Opened::new(png, SourceInfo::with_levels(desc, [level]), metadata)
    })
}

impl Decoder for Png {
    fn read(&self, _: usize, region: Region, out: &mut [u8]) -> Result<()> {
        let mut cursor = self.cursor.lock();
        let (mut reader, next) = match cursor.take().filter(|cursor| cursor.1 <= region.y) {
            Some(cursor) => cursor,
            None => (start(&self.input)?, 0),
        };
        let (encoding, is_rgb) =
            (self.desc.format.encoding(), reader.output_color_type().0.samples() == 3);
        let len = if is_rgb { out.len() / 4 * 3 } else { out.len() };
        let (stored, line) = (&mut out[..len], len / region.height as usize);
        if reader.output_line_size(reader.info().width) != Some(line) {
            return Err(self.input.error("the picture has changed since it was opened"));
        } else if reader.info().interlaced {
            reader.next_frame(stored).map_err(|error| self.input.error(error))?;
        } else {
            // Rows before the region land on its first.
            for y in next..region.y + region.height {
                let row = &mut stored[y.saturating_sub(region.y) as usize * line..][..line];
                let read = reader.read_row(row).map_err(|error| self.input.error(error))?;
                read.ok_or_else(|| self.input.error(format!("truncated at row {y}")))?;
            }
        }
        if encoding == Encoding::Unorm16 {
            stored.as_chunks_mut::<2>().0.iter_mut().for_each(|sample| sample.reverse());
        }
        if is_rgb {
            add_alpha(encoding, out);
        }
        *cursor = Some((reader, region.y + region.height))
            .filter(|cursor| cursor.1 < self.desc.extent.height);
        Ok(())
    }
}

//! Whatever the `image` crate opens, as a source of one tile: it cannot decode less than all.

use std::sync::Arc;

use image::{ColorType, ImageDecoder, ImageFormat, ImageReader};

use super::file::LazyFile;
use super::{OpenOptions, SourceInfo, TileSource};
use crate::texture::{Alpha, Channels, Encoding, Format, Hints, Region, TextureDesc};
use crate::{Error, Result};

pub(super) struct Picture {
    file: Arc<LazyFile>,
    info: SourceInfo,
}

impl Picture {
    /// `alpha` is what the file says that its alpha means, which the decoder does not pass on.
    pub fn open(file: Arc<LazyFile>, options: &OpenOptions, alpha: Option<Alpha>) -> Result<Self> {
        let (decoder, container) = decoder(&file)?;
        let color = decoder.color_type();
        let channels = match color.channel_count() {
            1 => Channels::Grey,
            2 => Channels::GreyAlpha,
            _ => Channels::Rgba,
        };
        let encoding = match color {
            ColorType::L8 | ColorType::La8 | ColorType::Rgb8 | ColorType::Rgba8 => Encoding::Srgb8,
            ColorType::L16 | ColorType::La16 | ColorType::Rgb16 | ColorType::Rgba16 => {
                Encoding::Unorm16
            }
            ColorType::Rgb32F | ColorType::Rgba32F => Encoding::F32,
            other => return Err(file.error(format!("texels of type {other:?} cannot be read"))),
        };
        let alpha = match container {
            _ if !color.has_alpha() => Alpha::Opaque,
            ImageFormat::OpenExr => Alpha::Premultiplied,
            _ => alpha.unwrap_or(Alpha::Straight),
        };
        let (width, height) = decoder.dimensions();
        let desc =
            TextureDesc::new(width, height, Format::new(channels, encoding)).with_alpha(alpha);
        drop(decoder);
        Ok(Self { file, info: SourceInfo::new(options.apply(desc)).tiled(desc.extent) })
    }
}

fn decoder(file: &LazyFile) -> Result<(impl ImageDecoder, ImageFormat)> {
    let mut reader = ImageReader::new(file.reader());
    // TGA has no signature, so the name is the guess of last resort.
    if let Ok(format) = ImageFormat::from_path(file.path()) {
        reader.set_format(format);
    }
    let mut reader = reader.with_guessed_format().map_err(|error| Error::io(file.path(), error))?;
    let format = reader.format().ok_or_else(|| file.error("not a picture in any known format"))?;
    let mut limits = image::Limits::no_limits();
    limits.max_alloc = Some(SourceInfo::MAX_TILE_BYTES);
    reader.limits(limits);
    Ok((reader.into_decoder().map_err(|error| file.error(error))?, format))
}

impl TileSource for Picture {
    fn info(&self) -> SourceInfo {
        self.info.clone()
    }

    fn read(&self, level: u32, region: Region, out: &mut [u8]) -> Result<()> {
        self.info.check_read(level, region, out)?;
        let (decoder, _) = decoder(&self.file)?;
        let is_rgb = decoder.color_type().channel_count() == 3;
        let len = if is_rgb { out.len() / 4 * 3 } else { out.len() };
        if decoder.total_bytes() != len as u64 {
            return Err(self.file.error("the picture has changed since it was opened"));
        }
        decoder.read_image(&mut out[..len]).map_err(|error| self.file.error(error))?;
        if is_rgb {
            add_alpha(self.info.desc.format.encoding(), out);
        }
        Ok(())
    }

    fn advise(&self, hints: Hints) {
        self.file.advise(hints);
    }

    fn release(&self) {
        self.file.release();
    }
}

/// Spreads the RGB texels in the first three quarters of `texels` over all of it, as opaque RGBA.
pub(super) fn add_alpha(encoding: Encoding, texels: &mut [u8]) {
    fn spread<const N: usize>(texels: &mut [u8], one: &[u8]) {
        let channels = texels.as_chunks_mut::<N>().0;
        let one = std::array::from_fn(|i| one[i]);
        for i in (0..channels.len() / 4).rev() {
            let texel = [channels[3 * i], channels[3 * i + 1], channels[3 * i + 2], one];
            channels[4 * i..][..4].copy_from_slice(&texel);
        }
    }
    let mut one = [0; 4];
    Format::new(Channels::Grey, encoding).encode(&[1.0], &mut one);
    match encoding.bytes() {
        1 => spread::<1>(texels, &one),
        2 => spread::<2>(texels, &one),
        _ => spread::<4>(texels, &one),
    }
}

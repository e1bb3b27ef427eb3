//! Writing rows of colours as PNG, TIFF or EXR.

use std::fs::File;
use std::io::{BufWriter, Seek, Write};
use std::path::Path;

use exr::block::writer::ChunksWriter;
use exr::block::{BlockIndex, UncompressedBlock};
use exr::math::Vec2;
use exr::meta::attribute::{ChannelDescription, LineOrder, SampleType};
use exr::meta::header::Header;
use image::{ExtendedColorType, ImageEncoder, ImageFormat, codecs};
use miptail::{Alpha, Encoding, Extent, TextureDesc};

use crate::Result;

/// Gives some more whole rows.
pub type Rows<'a> = &'a mut dyn FnMut() -> miptail::Result<Vec<[f32; 4]>>;

/// The output, as deep as the source where its container allows.
pub struct Output {
    container: ImageFormat,
    size: Extent,
    color: ExtendedColorType,
    to_srgb: bool,
    /// Colour is multiplied by alpha to this power, since only EXR is premultiplied.
    alpha_power: i32,
}

impl Output {
    pub fn new(desc: &TextureDesc, container: ImageFormat, raw: bool, size: Extent) -> Self {
        use ExtendedColorType::*;
        let encoding = desc.format().encoding();
        let (is_float, is_opaque) =
            (matches!(encoding, Encoding::F16 | Encoding::F32), desc.alpha() == Alpha::Opaque);
        let color = match container {
            ImageFormat::Tiff if is_float => Rgba32F,
            _ if is_float || encoding == Encoding::Unorm16 => {
                [Rgba16, Rgb16][usize::from(is_opaque)]
            }
            _ => [Rgba8, Rgb8][usize::from(is_opaque)],
        };
        let alpha_power = match (desc.alpha(), container == ImageFormat::OpenExr) {
            (Alpha::Straight, true) if !raw => 1,
            (Alpha::Premultiplied, false) if !raw => -1,
            _ => 0,
        };
        Self {
            container,
            size,
            color,
            to_srgb: is_float && container == ImageFormat::Png && !raw,
            alpha_power,
        }
    }

    /// Replaces `path` only with a complete file.
    pub fn save(&self, path: &Path, rows: Rows) -> Result<()> {
        let named = |error: &dyn std::fmt::Display| format!("{}: {error}", path.display());
        let folder = path.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."));
        let mut file = tempfile::Builder::new()
            .prefix(".miptail-")
            .make_in(folder, |path| File::create_new(path))
            .map_err(|error| named(&error))?;
        let mut writer = BufWriter::new(&mut file);
        let written = match self.container {
            ImageFormat::OpenExr => self.write_exr(&mut writer, rows),
            _ => self.write_whole(&mut writer, rows),
        };
        written.map_err(
            |error| if error.is::<miptail::Error>() { error } else { named(&error).into() },
        )?;
        writer.into_inner().map_err(|error| named(error.error()))?;
        Ok(file.persist(path).map(drop).map_err(|error| named(&error.error))?)
    }

    fn convert(&self, mut color: [f32; 4]) -> [f32; 4] {
        if self.alpha_power > 0 || self.alpha_power < 0 && color[3] > 0.0 {
            let factor = color[3].powi(self.alpha_power);
            color[..3].iter_mut().for_each(|value| *value *= factor);
        }
        if self.to_srgb {
            let curve =
                |v: f32| if v <= 0.0031308 { 12.92 * v } else { 1.055 * v.powf(1.0 / 2.4) - 0.055 };
            color[..3].iter_mut().for_each(|value| *value = curve(*value));
        }
        color
    }

    /// Row by row, so that its size is no limit.
    fn write_exr(&self, writer: impl Write + Seek, rows: Rows) -> Result<()> {
        let (width, height) = (self.size.width as usize, self.size.height as usize);
        let channels =
            ["A", "B", "G", "R"].map(|name| ChannelDescription::named(name, SampleType::F32));
        let mut header = Header::new("".into(), (width, height), channels.into_iter().collect());
        header.own_attributes.layer_name = None;
        let header = header.with_encoding(
            exr::compression::Compression::RLE,
            exr::meta::BlockDescription::ScanLines,
            LineOrder::Increasing,
        );
        let (mut y, mut failure) = (0, None);
        let written =
            exr::block::write(writer, [header].into_iter().collect(), true, |meta, chunks| {
                while y < height {
                    let band = rows()
                        .map_err(|error| failure = Some(error))
                        .map_err(|()| exr::error::Error::Aborted)?;
                    for row in band.chunks(width) {
                        let mut planes = vec![0f32; 4 * width];
                        for (x, &color) in row.iter().enumerate() {
                            (0..4)
                                .zip(self.convert(color))
                                .for_each(|(c, value)| planes[(3 - c) * width + x] = value);
                        }
                        let index = BlockIndex {
                            layer: 0,
                            pixel_position: Vec2(0, y),
                            pixel_size: Vec2(width, 1),
                            level: Vec2(0, 0),
                        };
                        let block = UncompressedBlock {
                            index,
                            data: bytemuck::cast_slice(&planes).to_vec(),
                        };
                        chunks.write_chunk(y, block.compress_to_chunk(&meta.headers)?)?;
                        y += 1;
                    }
                }
                Ok(())
            });
        failure.map_or_else(|| Ok(written?), |error| Err(error.into()))
    }

    fn write_whole(&self, writer: impl Write + Seek, rows: Rows) -> Result<()> {
        let (channels, texel) =
            (usize::from(self.color.channel_count()), usize::from(self.color.bits_per_pixel()) / 8);
        // Words, so that the bytes are aligned for any sample.
        let (mut words, len) = (Vec::<u32>::new(), self.size.texels() as usize * texel);
        words.try_reserve_exact(len.div_ceil(4)).map_err(|_| {
            format!("no memory for {} MiB: write EXR, or choose a --region or a --level", len >> 20)
        })?;
        words.resize(len.div_ceil(4), 0);
        let bytes = &mut bytemuck::cast_slice_mut::<_, u8>(&mut words)[..len];
        let mut samples = bytes.chunks_mut(texel / channels);
        while samples.len() > 0 {
            for color in rows()? {
                for (&value, sample) in self.convert(color)[..channels].iter().zip(&mut samples) {
                    match sample.len() {
                        1 => sample[0] = (value * 255.0 + 0.5) as u8,
                        2 => {
                            sample.copy_from_slice(&((value * 65535.0 + 0.5) as u16).to_ne_bytes())
                        }
                        _ => sample.copy_from_slice(&value.to_ne_bytes()),
                    }
                }
            }
        }
        let Extent { width, height, .. } = self.size;
        Ok(match self.container {
            ImageFormat::Tiff => {
                codecs::tiff::TiffEncoder::new(writer).write_image(bytes, width, height, self.color)
            }
            _ => codecs::png::PngEncoder::new(writer).write_image(bytes, width, height, self.color),
        }?)
    }
}

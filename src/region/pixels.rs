//! From a row of a pyramid's texels to the pixels that a caller asked for.

use super::{Crop, PixelType};
use crate::source::{Bands, SampleType, Storage, keep_leading};
use crate::texture::{Alpha, ColorSpace, Encoding, TextureDesc, srgb};

/// Rows are converted through floats in runs of this many texels.
const RUN: usize = 64;

pub(super) struct Pixels {
    /// `None` is the texels as they are.
    kind: Option<PixelType>,
    pub storage: Storage,
    /// The samples of a pixel.
    pub samples: Bands,
}

impl Pixels {
    pub fn new(kind: Option<PixelType>, storage: Storage) -> Self {
        let samples = match (kind, storage) {
            (_, Storage::Bands(meaning)) => meaning.bands,
            (None, Storage::Texels(desc, _)) => Bands::of_texels(&desc.with_alpha(Alpha::Data)),
            (Some(PixelType::Native), Storage::Texels(desc, _)) => Bands::of_texels(&desc),
            (Some(PixelType::Rgb8), _) => Bands::new(3, SampleType::U8),
            (Some(PixelType::Rgba8), _) => Bands::new(4, SampleType::U8),
            (Some(PixelType::Float), _) => Bands::new(4, SampleType::F32),
        };
        Self { kind, storage, samples }
    }

    pub fn bytes_for(&self, crop: &Crop) -> u64 {
        (u64::from(crop.size()[0]) * u64::from(crop.size()[1]))
            .saturating_mul(self.samples.texel_bytes() as u64)
    }

    /// The bytes of the pixel that stands where the picture has none.
    pub fn fill(&self, values: Option<[f64; 4]>) -> Vec<u8> {
        let nodata = if let Storage::Bands(meaning) = self.storage { meaning.nodata } else { None };
        let (values, sample_type) =
            (values.unwrap_or([nodata.unwrap_or(0.0); 4]), self.samples.sample_type);
        let mut pixel = vec![0; self.samples.texel_bytes()];
        let samples = pixel.chunks_mut(sample_type.bytes()).enumerate();
        samples.for_each(|(band, out)| sample_type.store(values[band.min(3)], out));
        if let (None, Storage::Texels(desc, _)) = (self.kind, self.storage)
            && desc.format.has_alpha()
        {
            let alpha = if desc.alpha == Alpha::Opaque { self.samples.white } else { 0.0 };
            sample_type
                .store(alpha, &mut pixel[self.samples.texel_bytes() - sample_type.bytes()..]);
        }
        pixel
    }

    pub fn convert(&self, texels: &[u8], fill: &[u8], out: &mut [u8]) {
        let (size, kept) = (self.storage.unit_bytes(), self.samples.texel_bytes());
        let Storage::Texels(desc, _) = &self.storage else { return out.copy_from_slice(texels) };
        let is_bytes = desc.format.encoding().bytes() == 1 && size == 4;
        let is_opaque = || {
            texels.as_chunks().0.iter().fold(!0, |all, &texel| all & u32::from_le_bytes(texel))
                >> 24
                == 255
        };
        let is_ready = match (self.kind, desc.alpha) {
            (None | Some(PixelType::Native), _) => true,
            (Some(PixelType::Float), _) => false,
            (Some(PixelType::Rgb8), Alpha::Opaque | Alpha::Data)
            | (Some(PixelType::Rgba8), Alpha::Straight) => is_bytes,
            _ => is_bytes && is_opaque(),
        };
        if is_ready {
            return keep_leading(texels, size, kept, out);
        }
        for (texels, out) in texels.chunks(RUN * size).zip(out.chunks_mut(RUN * kept)) {
            self.convert_run(desc, texels, fill, out);
        }
    }

    fn convert_run(&self, desc: &TextureDesc, texels: &[u8], fill: &[u8], out: &mut [u8]) {
        let (format, is_float) = (desc.format, self.kind == Some(PixelType::Float));
        // Colour is divided by its alpha in linear light. Otherwise bytes of sRGB need no decoding.
        let decodes_srgb = format.encoding() == Encoding::Srgb8
            && (is_float || desc.alpha == Alpha::Premultiplied);
        let is_linear = decodes_srgb || matches!(format.encoding(), Encoding::F16 | Encoding::F32);
        let (count, mut values) = (format.channels().count(), [0.0; 4 * RUN + 3]);
        let stored =
            if decodes_srgb { format } else { format.with_color_space(ColorSpace::Linear) };
        stored.decode(texels, &mut values[..texels.len() / format.unit_bytes() * count]);
        let colors =
            values.array_windows().step_by(count).map(|&texel| format.channels().expand(texel));
        let tables = &*srgb::TABLES;
        for (color, out) in colors.zip(out.chunks_mut(self.samples.texel_bytes())) {
            if is_float {
                out.copy_from_slice(bytemuck::bytes_of(&color));
                continue;
            }
            let alpha = if matches!(desc.alpha, Alpha::Straight | Alpha::Premultiplied) {
                color[3]
            } else {
                1.0
            };
            let divisor =
                if desc.alpha == Alpha::Premultiplied && alpha > 0.0 { alpha } else { 1.0 };
            let byte = |value: f32| (value * 255.0 + 0.5) as u8;
            let [red, green, blue] = [0, 1, 2].map(|c| {
                if is_linear { tables.encode(color[c] / divisor) } else { byte(color[c] / divisor) }
            });
            let over = |own: u8, behind: u8| {
                (f32::from(behind) + (f32::from(own) - f32::from(behind)) * alpha.min(1.0) + 0.5)
                    as u8
            };
            match out {
                [r, g, b] => {
                    [*r, *g, *b] = [over(red, fill[0]), over(green, fill[1]), over(blue, fill[2])]
                }
                _ => out.copy_from_slice(&[red, green, blue, byte(alpha)]),
            }
        }
    }
}

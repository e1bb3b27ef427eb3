//! Colour tiles as JPEG. Making luma and chroma here takes half the time that the encoder would.

use jpeg_encoder::{ChromaSubsamplingMethod, Encoder, ImageBuffer, JpegColorType, SamplingFactor};

use crate::{Error, Extent, Result};

/// A row is converted in spans of this many texels.
const SPAN: usize = 256;

struct Tile<'a> {
    texels: &'a [[u8; 4]],
    /// The size of the tile, and of the texels that it has.
    whole: Extent,
    extent: Extent,
    halves_chroma: bool,
}

pub(super) fn encode_color(
    whole: Extent,
    extent: Extent,
    texels: &[u8],
    quality: u8,
    halves_chroma: bool,
) -> Result<Vec<u8>> {
    let mut out = Vec::with_capacity(32 << 10);
    let mut encoder = Encoder::new(&mut out, quality);
    encoder.set_sampling_factor(if halves_chroma {
        SamplingFactor::F_2_2
    } else {
        SamplingFactor::F_1_1
    });
    // It takes the first of each four, where their mean is put.
    encoder.set_chroma_subsampling_method(ChromaSubsamplingMethod::Nearest);
    encoder
        .encode_image(Tile { texels: texels.as_chunks().0, whole, extent, halves_chroma })
        .map_err(Error::other)?;
    Ok(out)
}

/// Luma and the two chromas of an RGB texel, each before it is rounded.
#[inline(always)]
fn convert([r, g, b]: [f32; 3]) -> [f32; 3] {
    let luma = 0.299 * r + 0.587 * g + 0.114 * b;
    // A little under 128, so that pure red and blue do not round up to 256.
    [luma, 127.99 + (b - luma) * (1.0 / 1.772), 127.99 + (r - luma) * (1.0 / 1.402)]
}

/// Rounds a number from 0 to 255 in a way that vectorises.
#[inline(always)]
fn round(value: f32) -> u8 {
    (value + 8_388_608.0).to_bits() as u8
}

#[inline(always)]
fn channels(texel: u32) -> [f32; 3] {
    [0, 8, 16].map(|shift| (texel >> shift & 255) as f32)
}

impl Tile<'_> {
    /// Repeating the edge keeps JPEG from ringing there.
    fn span(&self, left: usize, y: u16) -> [u32; SPAN] {
        let width = self.extent.width as usize;
        let texels =
            &self.texels[u32::from(y).min(self.extent.height - 1) as usize * width..][..width];
        let mut span = [u32::from_le_bytes(texels[width - 1]); SPAN];
        let own = &texels[left.min(width)..];
        span.iter_mut().zip(own).for_each(|(word, &texel)| *word = u32::from_le_bytes(texel));
        span
    }

    /// Luma and the two chromas.
    fn planes(&self, left: usize, y: u16) -> [[u8; SPAN]; 3] {
        let (row, mut planes) = (self.span(left, y), [[0; SPAN]; 3]);
        let [luma, blue, red] = &mut planes;
        luma.iter_mut()
            .zip(&row)
            .for_each(|(luma, &texel)| *luma = round(convert(channels(texel))[0]));
        if !self.halves_chroma {
            for (x, &texel) in row.iter().enumerate() {
                [_, blue[x], red[x]] = convert(channels(texel)).map(round);
            }
        } else if y.is_multiple_of(2) {
            let below = self.span(left, y + 1);
            for x in (0..SPAN / 2).map(|pair| 2 * pair) {
                let sum = |mask: u32| {
                    (row[x] & mask)
                        + (row[x + 1] & mask)
                        + (below[x] & mask)
                        + (below[x + 1] & mask)
                };
                let (outer, green) = (sum(0xff00ff), sum(0xff00));
                [_, blue[x], red[x]] =
                    convert([outer & 0xffff, green >> 8, outer >> 16].map(|sum| sum as f32 / 4.0))
                        .map(round);
            }
        }
        planes
    }
}

impl ImageBuffer for Tile<'_> {
    fn get_jpeg_color_type(&self) -> JpegColorType {
        JpegColorType::Ycbcr
    }

    fn width(&self) -> u16 {
        self.whole.width as u16
    }

    fn height(&self) -> u16 {
        self.whole.height as u16
    }

    fn fill_buffers(&self, y: u16, buffers: &mut [Vec<u8>; 4]) {
        let width = self.whole.width as usize;
        for left in (0..width).step_by(SPAN) {
            for (buffer, plane) in buffers.iter_mut().zip(&self.planes(left, y)) {
                buffer.extend_from_slice(&plane[..SPAN.min(width - left)]);
            }
        }
    }
}

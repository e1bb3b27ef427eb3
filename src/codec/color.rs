//! From samples to texels: depth, palettes, inks, luma and chroma, alpha, and nodata.

use half::f16;

use super::Samples;
use crate::texture::{Alpha, Channels, ColorSpace, Encoding, Format};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Number {
    Unsigned,
    Signed,
    Float,
}

#[derive(PartialEq)]
pub(crate) enum Model {
    /// Grey, two channels of data, or RGB.
    Plain,
    Inverted,
    Palette(Vec<[f32; 3]>),
    Cmyk,
    /// The luma coefficients of red, green and blue, and the codes of black and white on each axis.
    YCbCr([f32; 3], [f32; 6]),
}

/// How to turn the samples of one picture into texels.
pub(crate) struct Color {
    pub format: Format,
    pub alpha: Alpha,
    /// Whether the samples are the texels already, but perhaps for a missing alpha.
    pub is_direct: bool,
    /// How many samples a caller can choose from.
    pub choices: usize,
    pub note: Option<String>,
    pub number: Number,
    /// One over the sample that stands for 1.
    pub scale: f32,
    pub model: Model,
    /// The samples that make the colour, and then the one that is alpha, if any is.
    pub picks: Vec<usize>,
    pub colors: usize,
    pub nodata: Option<f32>,
    pub is_masked: bool,
}

impl Color {
    /// The planes that [`convert`](Self::convert) takes a line of.
    pub fn planes(&self, samples: &Samples) -> Vec<usize> {
        if samples.is_planar { self.picks.clone() } else { vec![0] }
    }

    fn store(&self, values: &[f32], out: &mut [u8]) {
        self.format.with_color_space(ColorSpace::Linear).encode(values, out);
    }

    /// Texels that the file leaves out: zero, or nodata.
    pub fn background(&self, out: &mut [u8]) {
        out.fill(0);
        if self.format.channels() == Channels::Rgba
            && self.picks.len() == self.colors
            && self.nodata.is_none()
            && !self.is_masked
        {
            add_alpha(self.format.encoding(), out);
        }
    }

    /// Makes the texels from `first` on, of one row. `values` is scratch space.
    pub fn convert<'a>(
        &self,
        samples: &Samples,
        lines: impl Iterator<Item = &'a [u8]>,
        first: usize,
        values: &mut Vec<[f32; 5]>,
        out: &mut [u8],
    ) {
        let (count, lines): (_, Vec<_>) = (out.len() / self.format.unit_bytes(), lines.collect());
        if self.is_direct {
            let size = samples.count * samples.bits / 8;
            out[..count * size].copy_from_slice(&lines[0][first * size..][..count * size]);
            if samples.count == 3 {
                add_alpha(self.format.encoding(), out);
            }
            return;
        }
        values.clear();
        values.resize(count, [0.0; 5]);
        for (i, &pick) in self.picks.iter().enumerate() {
            let (line, start, step) = if samples.is_planar {
                (lines[i], first, 1)
            } else {
                (lines[0], first * samples.count + pick, samples.count)
            };
            self.unpack(
                samples.bits,
                line,
                start,
                step,
                values.iter_mut().map(|texel| &mut texel[i]),
            );
        }
        let (channels, flat) = (self.format.channels(), values.as_flattened_mut());
        for i in 0..count {
            let color = channels.select(self.color(std::array::from_fn(|c| flat[5 * i + c])));
            flat[i * channels.count()..][..4].copy_from_slice(&color);
        }
        self.store(&flat[..count * channels.count()], out);
    }

    fn unpack<'a>(
        &self,
        bits: usize,
        line: &[u8],
        start: usize,
        step: usize,
        out: impl Iterator<Item = &'a mut f32>,
    ) {
        fn each<'a, const N: usize>(
            line: &[u8],
            start: usize,
            step: usize,
            out: impl Iterator<Item = &'a mut f32>,
            read: impl Fn([u8; N]) -> f32,
        ) {
            out.zip(line.as_chunks().0[start..].iter().step_by(step))
                .for_each(|(out, &bytes)| *out = read(bytes));
        }
        match (self.number, bits) {
            (Number::Unsigned, 8) => each(line, start, step, out, |[byte]| byte.into()),
            (Number::Unsigned, 16) => {
                each(line, start, step, out, |bytes| u16::from_ne_bytes(bytes).into())
            }
            (Number::Unsigned, 32) => {
                each(line, start, step, out, |bytes| u32::from_ne_bytes(bytes) as f32)
            }
            (Number::Signed, 8) => {
                each(line, start, step, out, |bytes| i8::from_ne_bytes(bytes).into())
            }
            (Number::Signed, 16) => {
                each(line, start, step, out, |bytes| i16::from_ne_bytes(bytes).into())
            }
            (Number::Signed, _) => {
                each(line, start, step, out, |bytes| i32::from_ne_bytes(bytes) as f32)
            }
            (Number::Float, 16) => {
                each(line, start, step, out, |bytes| f16::from_ne_bytes(bytes).into())
            }
            (Number::Float, 32) => each(line, start, step, out, f32::from_ne_bytes),
            (Number::Float, _) => {
                each(line, start, step, out, |bytes| f64::from_ne_bytes(bytes) as f32)
            }
            // Packed from the most significant bit, in either byte order.
            (Number::Unsigned, _) => {
                out.zip((start * bits..).step_by(step * bits)).for_each(|(out, bit)| {
                    let word = (0..3).fold(0, |word, i| {
                        word << 8 | u32::from(line.get(bit / 8 + i).copied().unwrap_or(0))
                    });
                    *out = (word >> (24 - bit % 8 - bits) & ((1 << bits) - 1)) as f32;
                })
            }
        }
    }

    #[inline]
    fn color(&self, raw: [f32; 5]) -> [f32; 4] {
        let scale = self.scale;
        let [a, b, c, d, _] = raw.map(|value| value * scale);
        let [red, green, blue] = match &self.model {
            Model::Plain => [a, b, c],
            Model::Inverted => [1.0 - a; 3],
            Model::Palette(palette) => palette[raw[0] as usize],
            Model::Cmyk => [a, b, c].map(|ink| (1.0 - ink) * (1.0 - d)),
            Model::YCbCr([of_red, of_green, of_blue], codes) => {
                let [y, cb, cr] =
                    [0, 1, 2].map(|i| (raw[i] - codes[2 * i]) / (codes[2 * i + 1] - codes[2 * i]));
                let (red, blue) = (
                    y + cr * (2.0 - 2.0 * of_red) * (127.0 / 255.0),
                    y + cb * (2.0 - 2.0 * of_blue) * (127.0 / 255.0),
                );
                [red, (y - of_red * red - of_blue * blue) / of_green, blue]
            }
        };
        let is_nodata = |nodata: f32| {
            raw[..self.colors]
                .iter()
                .all(|&value| value == nodata || value.is_nan() && nodata.is_nan())
        };
        match self.nodata.is_some_and(is_nodata) {
            // Not its colour, which may be huge or NaN, and would spread when filtered.
            true => [0.0; 4],
            false => [
                red,
                green,
                blue,
                if self.picks.len() > self.colors { raw[self.colors] * scale } else { 1.0 },
            ],
        }
    }

    /// Multiplies coverage into the alpha of texels.
    pub fn mask(&self, texels: &mut [u8], coverage: &[u8]) {
        let count = self.format.channels().count();
        let first = if self.alpha == Alpha::Premultiplied { 0 } else { count - 1 };
        for (texel, &coverage) in texels
            .chunks_mut(self.format.unit_bytes())
            .zip(coverage)
            .filter(|(_, coverage)| **coverage != 255)
        {
            let mut values = [0.0; 4];
            self.format.with_color_space(ColorSpace::Linear).decode(texel, &mut values[..count]);
            values[first..].iter_mut().for_each(|value| *value *= f32::from(coverage) / 255.0);
            self.store(&values[..count], texel);
        }
    }
}

/// Spreads the RGB texels in the first three quarters of `texels` over all of it, as opaque RGBA.
pub(crate) fn add_alpha(encoding: Encoding, texels: &mut [u8]) {
    fn spread<const N: usize>(texels: &mut [u8], one: &[u8]) {
        let channels = texels.as_chunks_mut::<N>().0;
        let one = std::array::from_fn(|i| one[i]);
        for i in (0..channels.len() / 4).rev() {
            let texel = [channels[3 * i], channels[3 * i + 1], channels[3 * i + 2], one];
            channels[4 * i..][..4].copy_from_slice(&texel);
        }
    }
    /// Four texels at a time, which is several times as fast.
    fn spread_bytes(texels: &mut [u8]) {
        let (whole, count) = (texels.len() / 16, texels.len() / 4);
        for i in (4 * whole..count).rev() {
            texels.copy_within(3 * i..3 * i + 3, 4 * i);
            texels[4 * i + 3] = 255;
        }
        let words = texels.as_chunks_mut::<4>().0;
        for i in (0..whole).rev() {
            let [a, b, c] = [0, 1, 2].map(|k| u32::from_le_bytes(words[3 * i + k]));
            let four = [a, a >> 24 | b << 8, b >> 16 | c << 16, c >> 8];
            words[4 * i..][..4].copy_from_slice(&four.map(|rgb| (rgb | 255 << 24).to_le_bytes()));
        }
    }
    let mut one = [0; 4];
    Format::new(Channels::Grey, encoding).encode(&[1.0], &mut one);
    match encoding.bytes() {
        1 => spread_bytes(texels),
        2 => spread::<2>(texels, &one),
        _ => spread::<4>(texels, &one),
    }
}

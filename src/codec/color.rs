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

impl Number {
    /// The encoding of texels made from such samples, if any can be.
    pub fn encoding(self, bits: usize) -> Option<Encoding> {
        match (self, bits) {
            (Self::Unsigned, ..=8) => Some(Encoding::Unorm8),
            (Self::Unsigned, ..=16) => Some(Encoding::Unorm16),
            (Self::Float, 16) => Some(Encoding::F16),
            (Self::Signed, 8 | 16) | (_, 32 | 64) => Some(Encoding::F32),
            _ => None,
        }
    }

    /// Such as `uint12`.
    pub fn name(self, bits: usize) -> String {
        format!("{}{bits}", ["uint", "int", "float"][self as usize])
    }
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

/// What a file says of its samples.
pub(crate) struct Meaning {
    pub number: Number,
    /// How many bits the value that stands for 1 has, if it is a whole number.
    pub white_bits: usize,
    pub model: Model,
    /// The samples that make the colour, and then the one that is alpha, if any is.
    pub picks: Vec<usize>,
    pub colors: usize,
    pub alpha: Alpha,
    pub space: ColorSpace,
    /// Exactly as a sample holds it.
    pub nodata: Option<f64>,
    /// Whether something other than the samples makes texels transparent: a mask, or gaps between tiles.
    pub is_masked: bool,
}

impl Meaning {
    /// The stored value that stands for 1.
    pub fn white(&self) -> f64 {
        if self.number == Number::Float { 1.0 } else { 2f64.powi(self.white_bits as i32) - 1.0 }
    }

    /// Grey or colour in all the samples, with no alpha.
    #[cfg(any(feature = "dicom", feature = "zarr"))]
    pub fn plain(samples: &Samples, number: Number) -> Self {
        let colors = samples.count.min(3);
        Self {
            number,
            white_bits: samples.bits,
            model: Model::Plain,
            picks: (0..colors).collect(),
            colors,
            alpha: Alpha::Opaque,
            space: ColorSpace::Srgb,
            nodata: None,
            is_masked: false,
        }
    }
}

/// How to turn the samples of one picture into texels.
pub(crate) struct Color {
    pub meaning: Meaning,
    pub format: Format,
    /// Whether the samples are the texels already, but perhaps for a missing alpha.
    pub is_direct: bool,
    /// One over the sample that stands for 1.
    scale: f32,
    /// As a float of 32 bits. No other stored value is unpacked to this.
    nodata: Option<f32>,
}

impl Color {
    /// The samples must have an [encoding](Number::encoding).
    pub fn new(samples: &Samples, meaning: Meaning) -> Self {
        let Meaning { number, ref model, ref picks, colors, nodata, .. } = meaning;
        let has_alpha = picks.len() > colors || meaning.is_masked || nodata.is_some();
        let channels = match (model, colors, has_alpha) {
            (Model::Plain | Model::Inverted, 1, true) => Channels::GreyAlpha,
            (Model::Plain | Model::Inverted, 1, false) => Channels::Grey,
            (Model::Plain, 2, false) => Channels::Rg,
            _ => Channels::Rgba,
        };
        let encoding = match model {
            Model::Palette(_) => Encoding::Unorm8,
            _ => number.encoding(samples.bits).unwrap_or(Encoding::F32),
        };
        let count = samples.count - usize::from(samples.is_rgba);
        let fills_texel = (count == channels.count() && colors != 2) || channels == Channels::Rg;
        let is_direct = *model == Model::Plain
            && nodata.is_none()
            && !samples.is_planar
            && samples.bits == 8 * encoding.bytes()
            && meaning.white_bits == samples.bits
            && (number == Number::Float || (number == Number::Unsigned && samples.bits < 32))
            && picks.iter().copied().eq(0..count)
            && (fills_texel || (count, colors) == (3, 3));
        let space = if colors == 2 { ColorSpace::Linear } else { meaning.space };
        Self {
            format: Format::new(channels, encoding).with_color_space(space),
            is_direct,
            scale: 1.0 / meaning.white() as f32,
            nodata: nodata.map(|nodata| nodata as f32),
            meaning,
        }
    }

    /// What the texels' alpha means.
    pub fn alpha(&self) -> Alpha {
        let Meaning { alpha, is_masked, nodata, .. } = self.meaning;
        if alpha == Alpha::Opaque && (is_masked || nodata.is_some()) {
            Alpha::Straight
        } else {
            alpha
        }
    }

    /// If one band of a texel can be nodata while others are not, what its channel then holds.
    pub fn nodata_in_a_channel(&self) -> Option<f32> {
        let is_float = matches!(self.format.encoding(), Encoding::F16 | Encoding::F32);
        let is_possible = is_float && self.meaning.colors > 1 && self.alpha() == Alpha::Straight;
        self.nodata.filter(|_| is_possible).map(|nodata| nodata * self.scale)
    }

    /// The planes that [`convert`](Self::convert) takes a line of.
    pub fn planes(&self, samples: &Samples) -> Vec<usize> {
        if samples.is_planar { self.meaning.picks.clone() } else { vec![0] }
    }

    fn store(&self, values: &[f32], out: &mut [u8]) {
        self.format.with_color_space(ColorSpace::Linear).encode(values, out);
    }

    /// Texels that the file leaves out: zero, or nodata.
    pub fn background(&self, out: &mut [u8]) {
        out.fill(0);
        if self.format.channels() == Channels::Rgba
            && self.meaning.picks.len() == self.meaning.colors
            && self.nodata.is_none()
            && !self.meaning.is_masked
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
        for (i, &pick) in self.meaning.picks.iter().enumerate() {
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
        // A valid value that would round to nodata takes the next float instead.
        let narrow = |value: f64| match (value as f32, self.meaning.nodata) {
            // GDAL's overviews of doubles hold nodata as it is rounded to a float.
            (rounded, _) if self.meaning.number == Number::Float && f64::from(rounded) == value => {
                rounded
            }
            (rounded, Some(nodata)) if Some(rounded) == self.nodata && value > nodata => {
                rounded.next_up()
            }
            (rounded, Some(nodata)) if Some(rounded) == self.nodata && value < nodata => {
                rounded.next_down()
            }
            (rounded, _) => rounded,
        };
        match (self.meaning.number, bits) {
            (Number::Unsigned, 64) => {
                each(line, start, step, out, |bytes| narrow(u64::from_ne_bytes(bytes) as f64))
            }
            (Number::Signed, 64) => {
                each(line, start, step, out, |bytes| narrow(i64::from_ne_bytes(bytes) as f64))
            }
            (Number::Unsigned, 8) => each(line, start, step, out, |[byte]| byte.into()),
            (Number::Unsigned, 16) => {
                each(line, start, step, out, |bytes| u16::from_ne_bytes(bytes).into())
            }
            (Number::Unsigned, 32) => {
                each(line, start, step, out, |bytes| narrow(u32::from_ne_bytes(bytes).into()))
            }
            (Number::Signed, 8) => {
                each(line, start, step, out, |bytes| i8::from_ne_bytes(bytes).into())
            }
            (Number::Signed, 16) => {
                each(line, start, step, out, |bytes| i16::from_ne_bytes(bytes).into())
            }
            (Number::Signed, _) => {
                each(line, start, step, out, |bytes| narrow(i32::from_ne_bytes(bytes).into()))
            }
            (Number::Float, 16) => {
                each(line, start, step, out, |bytes| f16::from_ne_bytes(bytes).into())
            }
            (Number::Float, 32) => each(line, start, step, out, f32::from_ne_bytes),
            (Number::Float, _) => {
                each(line, start, step, out, |bytes| narrow(f64::from_ne_bytes(bytes)))
            }
            (Number::Unsigned, _) => out
                .zip((start..).step_by(step))
                .for_each(|(out, index)| *out = packed(line, index, bits).into()),
        }
    }

    #[inline]
    fn color(&self, raw: [f32; 5]) -> [f32; 4] {
        let scale = self.scale;
        let [a, b, c, d, _] = raw.map(|value| value * scale);
        let [red, green, blue] = match &self.meaning.model {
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
            raw[..self.meaning.colors]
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
                if self.meaning.picks.len() > self.meaning.colors {
                    raw[self.meaning.colors] * scale
                } else {
                    1.0
                },
            ],
        }
    }

    /// Multiplies coverage into the alpha of texels.
    pub fn mask(&self, texels: &mut [u8], coverage: &[u8]) {
        let count = self.format.channels().count();
        let first = if self.meaning.alpha == Alpha::Premultiplied { 0 } else { count - 1 };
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

/// One of a row's samples of up to 16 bits, which are packed from the most significant bit in either byte order.
pub(crate) fn packed(line: &[u8], index: usize, bits: usize) -> u16 {
    let bit = index * bits;
    let word = (0..3)
        .fold(0, |word, i| word << 8 | u32::from(line.get(bit / 8 + i).copied().unwrap_or(0)));
    (word >> (24 - bit % 8 - bits) & ((1 << bits) - 1)) as u16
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

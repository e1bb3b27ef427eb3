//! From a page's samples to texels: depth, palettes, inks, luma and chroma, alpha, and nodata.

use half::f16;

use super::chunks::Samples;
use super::directory::Directory;
use super::notes;
use super::tags::{self, compression, extra_sample, photometric, sample_format};
use crate::Result;
use crate::source::OpenOptions;
use crate::source::formats::add_alpha;
use crate::texture::{Alpha, Channels, ColorSpace, Encoding, Format};

#[derive(Clone, Copy, PartialEq)]
enum Number {
    Unsigned,
    Signed,
    Float,
}

#[derive(PartialEq)]
enum Model {
    /// Grey, two channels of data, or RGB.
    Plain,
    Inverted,
    Palette(Vec<[f32; 3]>),
    Cmyk,
    /// The luma coefficients of red, green and blue, and the codes of black and white on each axis.
    YCbCr([f32; 3], [f32; 6]),
}

pub(super) struct Color {
    pub format: Format,
    pub alpha: Alpha,
    /// Whether the samples are the texels already, but perhaps for a missing alpha.
    pub is_direct: bool,
    /// How many samples a caller can choose from.
    pub choices: usize,
    pub note: Option<String>,
    number: Number,
    /// One over the sample that stands for 1.
    scale: f32,
    model: Model,
    /// The samples that make the colour, and then the one that is alpha, if any is.
    picks: Vec<usize>,
    colors: usize,
    nodata: Option<f32>,
    is_masked: bool,
}

fn reals<const N: usize>(directory: &Directory, tag: u16, default: [f32; N]) -> Result<[f32; N]> {
    let values = directory.reals(tag)?.first_chunk().map(|values| values.map(|value| value as f32));
    Ok(values.filter(|values| values.iter().all(|value| value.is_finite())).unwrap_or(default))
}

impl Model {
    /// With how many samples it takes.
    fn new(directory: &Directory, samples: &Samples, number: Number) -> Result<(Self, usize)> {
        let refuse = |what: &str| {
            Err(directory
                .container
                .input
                .error(format!("{what} cannot be read: convert it to RGB")))
        };
        let usual = if samples.count < 3 { photometric::GREY } else { photometric::RGB };
        let is_whole = number == Number::Unsigned && matches!(samples.bits, 8 | 16);
        // These say RGB. Under the second number libvips, which names no software, stores YCbCr, and others RGB.
        let hides_ycbcr = samples.count == 3
            && match directory.value_or(tags::COMPRESSION, 1)? {
                compression::APERIO_YCBCR => true,
                compression::LOSSY_JPEG_2000 => directory.field(tags::SOFTWARE).is_none(),
                _ => false,
            };
        let (model, count) = match directory.value_or(tags::PHOTOMETRIC, usual)? {
            _ if samples.is_rgba => (Self::Plain, 3),
            kind if is_whole
                && samples.count >= 3
                && (kind == photometric::YCBCR || hides_ycbcr) =>
            {
                let (half, white) =
                    ((1 << (samples.bits - 1)) as f32, ((1 << samples.bits) - 1) as f32);
                let full = half + white / 255.0 * 127.0;
                let luma = reals(directory, tags::YCBCR_COEFFICIENTS, [0.299, 0.587, 0.114])?;
                (
                    Self::YCbCr(
                        luma,
                        reals(
                            directory,
                            tags::REFERENCE_BLACK_WHITE,
                            [0.0, white, half, full, half, full],
                        )?,
                    ),
                    3,
                )
            }
            _ if hides_ycbcr => return refuse("YCbCr of such samples"),
            photometric::GREY | photometric::MASK => (Self::Plain, 1),
            photometric::YCBCR if samples.count == 1 => (Self::Plain, 1),
            photometric::INVERTED => (Self::Inverted, 1),
            photometric::RGB => (Self::Plain, 3),
            photometric::INKS if directory.value_or(tags::INK_SET, 1)? == 1 => (Self::Cmyk, 4),
            photometric::PALETTE if number == Number::Unsigned && samples.bits <= 16 => {
                let map = directory.values(tags::COLOR_MAP)?;
                let len = map.len() / 3;
                if len < 1 << samples.bits {
                    return Err(directory.container.input.error("its palette is too short"));
                }
                // Some writers leave the entries as bytes.
                let white = if map.iter().all(|&entry| entry < 256) { 255.0 } else { 65535.0 };
                (
                    Self::Palette(
                        (0..len)
                            .map(|i| [0, 1, 2].map(|c| map[c * len + i] as f32 / white))
                            .collect(),
                    ),
                    1,
                )
            }
            8..=10 => return refuse("L*a*b* colour"),
            32803 | 34892 => return refuse("a camera's raw data"),
            32844 | 32845 => return refuse("LogLuv colour"),
            other => {
                return refuse(&format!("photometric interpretation {other} on these samples"));
            }
        };
        if count > samples.count {
            refuse("colour with too few samples")
        } else {
            Ok((model, count))
        }
    }
}

impl Color {
    pub fn new(
        directory: &Directory,
        samples: &Samples,
        options: &OpenOptions,
        nodata: Option<f32>,
        is_masked: bool,
    ) -> Result<Self> {
        let input = &directory.container.input;
        let (number, encoding) = match (directory.value_or(tags::SAMPLE_FORMAT, 1)?, samples.bits) {
            (sample_format::UNSIGNED | sample_format::UNDEFINED, ..=8) => (Number::Unsigned, Encoding::Unorm8),
            (sample_format::UNSIGNED | sample_format::UNDEFINED, ..=16) => (Number::Unsigned, Encoding::Unorm16),
            (sample_format::UNSIGNED | sample_format::UNDEFINED, 32) => (Number::Unsigned, Encoding::F32),
            (sample_format::SIGNED, 8 | 16 | 32) => (Number::Signed, Encoding::F32),
            (sample_format::FLOAT, 16) => (Number::Float, Encoding::F16),
            (sample_format::FLOAT, 32 | 64) => (Number::Float, Encoding::F32),
            (kind, bits) => return Err(input.error(format!("sample format {kind} with {bits} bits cannot be read: convert it to 16-bit or float"))),
        };
        let (model, mut colors) = Model::new(directory, samples, number)?;
        let (description, extras) =
            (directory.text(tags::DESCRIPTION)?, directory.values(tags::EXTRA_SAMPLES)?);
        let count = samples.count - usize::from(samples.is_rgba);
        let choices = if model == Model::Plain { count } else { 0 };
        if model == Model::Plain && count == 2 && description.starts_with(tags::RG_NOTE) {
            colors = 2;
        }
        // Extra samples come last. A lone one that is unmarked is alpha, and others are data.
        let is_lone = count == colors + 1;
        let unmarked = if is_lone { extra_sample::STRAIGHT } else { extra_sample::DATA };
        let meaning = |sample: usize| {
            (sample + extras.len()).checked_sub(count).map_or(unmarked, |i| extras[i])
        };
        let mut extra = (colors..count)
            .find(|&sample| meaning(sample) != extra_sample::DATA)
            .or((is_lone && nodata.is_none() && !is_masked).then_some(colors));
        let mut picks: Vec<_> = (0..colors).chain(extra).collect();
        if !options.channels.is_empty() && choices > 0 {
            let pick = |name: &String| {
                name.parse().ok().filter(|&sample| sample < choices).ok_or_else(|| {
                    input.error(format!("it has channels 0 to {}, and no {name}", choices - 1))
                })
            };
            picks = options.channels.iter().map(pick).collect::<Result<_>>()?;
            (colors, extra) = (picks.len().min(3), picks.get(3).copied());
        }
        let alpha = match extra.map(meaning) {
            None => Alpha::Opaque,
            Some(extra_sample::DATA) => Alpha::Data,
            Some(extra_sample::PREMULTIPLIED) => Alpha::Premultiplied,
            Some(_) => Alpha::Straight,
        };
        let has_alpha = extra.is_some() || is_masked || nodata.is_some();
        let channels = match (&model, colors) {
            (Model::Plain | Model::Inverted, 1) => {
                if has_alpha {
                    Channels::GreyAlpha
                } else {
                    Channels::Grey
                }
            }
            (Model::Plain, 2) if !has_alpha => Channels::Rg,
            _ => Channels::Rgba,
        };
        let encoding = if matches!(model, Model::Palette(_)) { Encoding::Unorm8 } else { encoding };
        let space = if notes::is_linear(&description) || colors == 2 {
            ColorSpace::Linear
        } else {
            ColorSpace::Srgb
        };
        let is_direct = model == Model::Plain
            && nodata.is_none()
            && !samples.is_planar
            && samples.bits == 8 * encoding.bytes()
            && (number == Number::Float || number == Number::Unsigned && samples.bits < 32)
            && picks.iter().copied().eq(0..count)
            && (count == channels.count() && colors != 2
                || channels == Channels::Rg
                || (count, colors) == (3, 3));
        let note =
            (picks.len() < count).then(|| format!("Of its {count} samples, {picks:?} are read."));
        let format = Format::new(channels, encoding).with_color_space(space);
        // RenderMan's signed textures are white at their largest value.
        let is_pixars =
            number == Number::Signed && directory.field(tags::PIXAR_TEXTURE_FORMAT).is_some();
        let scale = match number {
            Number::Float => 1.0,
            _ => 1.0 / ((1u64 << (samples.bits - usize::from(is_pixars))) - 1) as f32,
        };
        Ok(Self {
            format,
            alpha,
            is_direct,
            choices,
            note,
            number,
            scale,
            model,
            picks,
            colors,
            nodata,
            is_masked,
        })
    }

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

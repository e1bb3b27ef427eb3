//! Reads from a page's tags what its samples mean.

use super::directory::Directory;
use super::notes;
use super::tags::{self, compression, extra_sample, photometric, sample_format};
use crate::Result;
use crate::codec::Samples;
use crate::codec::color::{Color, Meaning, Model, Number};
use crate::source::SampleType;
use crate::texture::{Alpha, ColorSpace};

fn reals<const N: usize>(directory: &Directory, tag: u16, default: [f32; N]) -> Result<[f32; N]> {
    let values = directory.reals(tag)?.first_chunk().map(|values| values.map(|value| value as f32));
    Ok(values.filter(|values| values.iter().all(|value| value.is_finite())).unwrap_or(default))
}

/// The colour model of a page, and how many samples a colour takes in it.
fn model(directory: &Directory, samples: &Samples, number: Number) -> Result<(Model, usize)> {
    let refuse = |what: &str| {
        Err(directory.container.input.error(format!("{what} cannot be read: convert it to RGB")))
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
        _ if samples.is_rgba => (Model::Plain, 3),
        kind if is_whole && samples.count >= 3 && (kind == photometric::YCBCR || hides_ycbcr) => {
            let (half, white) =
                ((1 << (samples.bits - 1)) as f32, ((1 << samples.bits) - 1) as f32);
            let full = half + white / 255.0 * 127.0;
            let luma = reals(directory, tags::YCBCR_COEFFICIENTS, [0.299, 0.587, 0.114])?;
            (
                Model::YCbCr(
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
        photometric::GREY | photometric::MASK => (Model::Plain, 1),
        photometric::YCBCR if samples.count == 1 => (Model::Plain, 1),
        photometric::INVERTED => (Model::Inverted, 1),
        photometric::RGB => (Model::Plain, 3),
        photometric::INKS if directory.value_or(tags::INK_SET, 1)? == 1 => (Model::Cmyk, 4),
        photometric::PALETTE if number == Number::Unsigned && samples.bits <= 16 => {
            let map = directory.values(tags::COLOR_MAP)?;
            let len = map.len() / 3;
            if len < 1 << samples.bits {
                return Err(directory.container.input.error("its palette is too short"));
            }
            let white = palette_white(&map);
            (
                Model::Palette(
                    (0..len).map(|i| [0, 1, 2].map(|c| map[c * len + i] as f32 / white)).collect(),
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
    if count > samples.count { refuse("colour with too few samples") } else { Ok((model, count)) }
}

/// The entry that stands for 1. Some writers leave a palette's entries as bytes, and some multiply those by 256.
pub(super) fn palette_white(map: &[u64]) -> f32 {
    match () {
        () if map.iter().all(|&entry| entry < 256) => 255.0,
        () if map.iter().all(|&entry| entry % 256 == 0) => 255.0 * 256.0,
        () => 65535.0,
    }
}

/// `channels` are those that the caller chose, if any.
pub(super) fn color(
    directory: &Directory,
    samples: &Samples,
    channels: &[String],
    nodata: Option<f64>,
    is_masked: bool,
) -> Result<Color> {
    let (input, kind) = (directory.input(), directory.value_or(tags::SAMPLE_FORMAT, 1)?);
    let number = match kind {
        sample_format::UNSIGNED | sample_format::UNDEFINED => Some(Number::Unsigned),
        sample_format::SIGNED => Some(Number::Signed),
        sample_format::FLOAT => Some(Number::Float),
        _ => None,
    };
    let number = number.filter(|number| number.encoding(samples.bits).is_some()).ok_or_else(|| {
        let bits = samples.bits;
        input.error(format!("sample format {kind} with {bits} bits cannot be read: convert it to 16-bit or float"))
    })?;
    let (model, mut colors) = model(directory, samples, number)?;
    let extras = directory.values(tags::EXTRA_SAMPLES)?;
    let count = samples.count - usize::from(samples.is_rgba);
    let choices = if model == Model::Plain { count } else { 0 };
    if model == Model::Plain
        && count == 2
        && notes::own_notes(directory)?.is_some_and(|notes| notes.contains(tags::RG_NOTE))
    {
        colors = 2;
    }
    // Extra samples come last. A lone one that is unmarked is alpha, and others are data.
    let is_lone = count == colors + 1;
    let unmarked = if is_lone { extra_sample::STRAIGHT } else { extra_sample::DATA };
    let meaning =
        |sample: usize| (sample + extras.len()).checked_sub(count).map_or(unmarked, |i| extras[i]);
    let mut extra = (colors..count)
        .find(|&sample| meaning(sample) != extra_sample::DATA)
        .or((is_lone && nodata.is_none() && !is_masked).then_some(colors));
    let mut picks: Vec<_> = (0..colors).chain(extra).collect();
    if !channels.is_empty() && choices > 0 {
        let pick = |name: &String| {
            name.parse().ok().filter(|&sample| sample < choices).ok_or_else(|| {
                input.error(format!("it has channels 0 to {}, and no {name}", choices - 1))
            })
        };
        picks = channels.iter().map(pick).collect::<Result<_>>()?;
        (colors, extra) = (picks.len().min(3), picks.get(3).copied());
    }
    let alpha = match extra.map(meaning) {
        None => Alpha::Opaque,
        Some(extra_sample::DATA) => Alpha::Data,
        Some(extra_sample::PREMULTIPLIED) => Alpha::Premultiplied,
        Some(_) => Alpha::Straight,
    };
    // RenderMan's signed textures are white at their largest value.
    let is_pixars =
        number == Number::Signed && directory.field(tags::PIXAR_TEXTURE_FORMAT).is_some();
    let nodata = nodata.map(|nodata| SampleType::holding(number, samples.bits).rounded(nodata));
    let (white_bits, space) = (samples.bits - usize::from(is_pixars), ColorSpace::Srgb);
    Ok(Color::new(
        samples,
        Meaning { number, white_bits, model, picks, colors, alpha, space, nodata, is_masked },
    ))
}

//! The display range: which stored values are shown as black and as white.

use std::sync::Arc;

use miptail::{
    Alpha, Channels, ColorSpace, Crop, Encoding, PixelType, ReaderOptions, RegionReader,
    SampleType, TileSource,
};

use crate::Result;
use crate::text::number;

/// The range comes from the coarsest stored level with this many texels, and at most from this many patches
/// a side of it, each of this size.
const ENOUGH_TEXELS: u64 = 1 << 14;
const PATCHES: u32 = 4;
const PATCH_SIDE: u32 = 256;
/// One value in this many, at each end, may be an outlier.
const OUTLIERS: usize = 2000;

pub const HELP: &str = "The stored values that are black and white: LOW,HIGH, or auto, or none [default: auto for data that would be all black or white]";

#[derive(Clone, Copy, PartialEq)]
pub enum Choice {
    Auto,
    None,
    Given([f64; 2]),
}

pub fn parse(text: &str) -> std::result::Result<Choice, String> {
    let ends = text
        .split_once(',')
        .map(|(low, high)| (low.trim().parse::<f64>(), high.trim().parse::<f64>()));
    match (text, ends) {
        ("auto", _) => Ok(Choice::Auto),
        ("none", _) => Ok(Choice::None),
        (_, Some((Ok(low), Ok(high)))) if low != high && (high - low).is_finite() => {
            Ok(Choice::Given([low, high]))
        }
        _ => Err("expected auto, none, or two different numbers, as in 0,4095".into()),
    }
}

/// In stored values.
#[derive(Clone, Copy, PartialEq)]
pub struct Range {
    pub ends: [f64; 2],
    white: f64,
}

impl Range {
    /// In the values that a sampler gives, if it decodes no sRGB.
    pub fn in_texels(&self) -> [f32; 2] {
        self.ends.map(|end| (end / self.white) as f32)
    }
}

impl std::fmt::Display for Range {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} to {}", number(self.ends[0]), number(self.ends[1]))
    }
}

/// The stored value that is 1 in a texel, and whether stored values are whole numbers.
pub fn stored_white(source: &dyn TileSource) -> (f64, bool) {
    let white = source.bands().map_or_else(
        || match source.info().desc().format().encoding() {
            Encoding::Unorm8 | Encoding::Srgb8 => 255.0,
            Encoding::Unorm16 => 65535.0,
            _ => 1.0,
        },
        |bands| bands.white,
    );
    (
        white,
        !matches!(
            source.bands().map(|bands| bands.sample_type),
            Some(SampleType::F16 | SampleType::F32 | SampleType::F64)
        ) && white > 1.0,
    )
}

/// Whether a flat source holds measurements, rather than a picture whose black and white are fixed.
fn may_be_data(source: &dyn TileSource, is_labels: bool) -> bool {
    let (format, metadata) = (source.info().desc().format(), source.metadata());
    let is_bytes = matches!(format.encoding(), Encoding::Unorm8 | Encoding::Srgb8);
    let is_light = format.channels() == Channels::Rgba
        && stored_white(source).0 == 1.0
        && metadata.georeference.is_none();
    let is_for_renderers = ["OpenEXR", "HDR", "DDS", "KTX2"].contains(&metadata.container.as_str())
        || metadata.wrap.is_some();
    (is_labels && format.channels() != Channels::Rgba)
        || !(is_bytes
            || is_light
            || is_for_renderers
            || metadata.color_space == Some(ColorSpace::Srgb))
}

/// The range in which to show a source. With no choice, it has one only if it could not be seen without.
pub fn find(
    source: &Arc<dyn TileSource>,
    choice: Option<Choice>,
    is_labels: bool,
) -> Result<Option<Range>> {
    let (white, is_whole) = stored_white(&**source);
    match choice {
        Some(Choice::Given(ends)) => return Ok(Some(Range { ends, white })),
        Some(Choice::None) => return Ok(None),
        None if !may_be_data(&**source, is_labels) => return Ok(None),
        _ => {}
    }
    let mut values = sample(source)?;
    let Some(last) = values.len().checked_sub(1) else { return Ok(None) };
    values.sort_unstable_by(f32::total_cmp);
    let clipped = [values[last / OUTLIERS], values[last - last / OUTLIERS]];
    let [low, high] = if clipped[0] < clipped[1] { clipped } else { [values[0], values[last]] };
    let is_visible = low >= 0.0 && high > 0.25 && high <= 1.5;
    let ends = [low, high]
        .map(|end| f64::from(end) * white)
        .map(|end| if is_whole { end.round() } else { end });
    Ok((ends[0] < ends[1] && (choice.is_some() || !is_visible)).then_some(Range { ends, white }))
}

/// The values of some texels that hold data, spread over a coarse level.
fn sample(source: &Arc<dyn TileSource>) -> Result<Vec<f32>> {
    let (info, reader) = (
        source.info(),
        RegionReader::with_options(
            source.clone(),
            ReaderOptions::new().cache_budget(16 << 20).top_down(),
        )?,
    );
    let level = info
        .stored_levels()
        .iter()
        .rposition(|level| level.extent.texels() >= ENOUGH_TEXELS)
        .unwrap_or(0);
    let extent = info.stored_levels()[level].extent;
    let spans = |side: u32| {
        let (count, len) =
            if side <= PATCHES * PATCH_SIDE { (1, side) } else { (PATCHES, PATCH_SIDE) };
        (0..count).map(move |index| (i64::from(index * (side - len) / (PATCHES - 1)), len))
    };
    let in_row = |(y, height)| {
        spans(extent.width)
            .map(move |(x, width)| Crop::new(x, y, width, height).stored_level(level as u32))
    };
    let count = extent.depth.min(PATCHES);
    let slices = (0..count).map(|index| (2 * index + 1) * extent.depth / (2 * count));
    let in_slice = |slice| spans(extent.height).flat_map(in_row).map(move |crop| crop.layer(slice));
    let crops: Vec<_> = slices.flat_map(in_slice).collect();
    let mut colors =
        vec![[0f32; 4]; crops.iter().map(|crop| (crop.size()[0] * crop.size()[1]) as usize).sum()];
    reader.read_batch(&crops, PixelType::Float, bytemuck::cast_slice_mut(&mut colors))?;

    let (desc, nodata) = (
        info.desc(),
        source.metadata().nodata.map(|nodata| (nodata / stored_white(&**source).0) as f32),
    );
    let count = if desc.format().channels() == Channels::Rgba {
        3
    } else {
        1 + usize::from(desc.format().channels() == Channels::Rg)
    };
    let covered = colors.iter().filter(|color| color[3] > 0.0 || desc.alpha() == Alpha::Data);
    let values = covered
        .flat_map(|color| &color[..count])
        .copied()
        .filter(|&value| value.is_finite() && Some(value) != nodata);
    let is_srgb = desc.format().encoding() == Encoding::Srgb8;
    Ok(values.map(|value| if is_srgb { to_srgb(value) } else { value }).collect())
}

pub fn to_srgb(linear: f32) -> f32 {
    if linear <= 0.0031308 { 12.92 * linear } else { 1.055 * linear.powf(1.0 / 2.4) - 0.055 }
}

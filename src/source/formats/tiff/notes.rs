//! What a TIFF's writers say in tags of their own, and in free text.

use super::directory::Directory;
use super::tags;
use crate::Result;
use crate::source::{Metadata, PixelSize};

/// Whether a slide's page says that it is its label, or an overview of the glass.
pub(super) fn names_another_picture(directory: &Directory) -> bool {
    let text = directory.text(tags::DESCRIPTION).unwrap_or_default().to_lowercase();
    text.lines()
        .any(|line| ["label", "macro", "thumbnail"].iter().any(|name| line.starts_with(name)))
}

/// Whether a baked file, or one from `maketx`, says that its 8-bit values are not sRGB.
pub(super) fn is_linear(description: &str) -> bool {
    let space = description.split_once("oiio:ColorSpace=").map(|(_, space)| space.to_lowercase());
    description.starts_with(tags::LINEAR_NOTE)
        || space.is_some_and(|space| {
            ["lin", "scene_lin", "raw", "data", "acescg"].iter().any(|name| space.starts_with(name))
        })
}

/// GDAL's value for texels that hold nothing.
pub(super) fn nodata(directory: &Directory) -> Result<Option<f32>> {
    Ok(directory.text(tags::GDAL_NODATA)?.trim().parse::<f64>().ok().map(|value| value as f32))
}

pub(super) fn metadata(directory: &Directory) -> Result<Metadata> {
    let pair = |values: &[f64]| {
        values
            .first_chunk()
            .copied()
            .filter(|pair: &[f64; 2]| pair.iter().all(|size| size.is_finite() && *size > 0.0))
    };
    let description = directory.text(tags::DESCRIPTION)?;
    let microns = description
        .split('|')
        .find_map(|field| field.strip_prefix("MPP = ")?.trim().parse::<f64>().ok());
    let unit = match directory.value_or(tags::RESOLUTION_UNIT, 2)? {
        2 => 0.0254,
        3 => 0.01,
        _ => 0.0,
    };
    let resolution =
        [directory.reals(tags::X_RESOLUTION)?, directory.reals(tags::Y_RESOLUTION)?].concat();
    let pixel_size = (pair(&directory.reals(tags::MODEL_PIXEL_SCALE)?).map(PixelSize::MapUnits))
        .or_else(|| pair(&[microns? * 1e-6; 2]).map(PixelSize::Metres))
        .or_else(|| pair(&pair(&resolution)?.map(|count| unit / count)).map(PixelSize::Metres));
    let icc_profile = Some(directory.bytes_up_to(tags::ICC_PROFILE, 64 << 20)?)
        .filter(|profile| !profile.is_empty());
    Ok(Metadata { pixel_size, icc_profile, ..Metadata::of("TIFF") })
}

//! What a TIFF's writers say of a page, in its tags and in free text.

use super::directory::{Directory, MAX_DOCUMENT_BYTES};
use super::{codec, geo, tags};
use crate::source::metadata::{Origin, find_stamp, wrap_modes};
use crate::source::{Environment, Metadata, PixelSize, Role};
use crate::{ColorSpace, Result};

/// What a description calls its page, if that is one of a slide's associated pictures.
pub(super) fn role(description: &str) -> Option<Role> {
    let names = [
        ("label", Role::Label),
        ("macro", Role::Macro),
        ("overview", Role::Macro),
        ("thumbnail", Role::Thumbnail),
    ];
    // QPTIFF says it in an element of XML.
    let said = description
        .split_once("<ImageType>")
        .map_or(description, |(_, kind)| kind.split('<').next().unwrap_or(kind));
    let first_word = |line: &str| {
        line.split(|c: char| !c.is_alphabetic()).next().unwrap_or_default().to_lowercase()
    };
    said.lines()
        .map(first_word)
        .find_map(|word| Some(names.iter().find(|(name, _)| word == *name)?.1))
}

/// Reads fields of the form `name = value`.
pub(super) fn properties<'a>(
    vendor: &str,
    fields: impl Iterator<Item = &'a str>,
) -> Vec<(String, String)> {
    let pairs = fields.filter_map(|field| field.split_once('='));
    pairs.map(|(name, value)| (format!("{vendor}.{}", name.trim()), value.trim().into())).collect()
}

/// If the page was baked, the notes that say how. They follow the software's name where the description is XML.
pub(super) fn own_notes(page: &Directory) -> Result<Option<String>> {
    let (software, description) = (page.text(tags::SOFTWARE)?, page.text(tags::DESCRIPTION)?);
    let is_own = software.split(' ').next() == Some(tags::OWN_SOFTWARE)
        || description.starts_with(tags::LINEAR_NOTE);
    Ok(is_own.then(|| if description.starts_with('<') { software } else { description }))
}

/// What OpenImageIO's `maketx` says of the colour space.
fn oiio_color_space(description: &str) -> Option<ColorSpace> {
    let space = description.split_once("oiio:ColorSpace=")?.1.to_lowercase();
    match ["lin", "scene_lin", "raw", "data", "acescg"].iter().any(|name| space.starts_with(name)) {
        true => Some(ColorSpace::Linear),
        false => space.starts_with("srgb").then_some(ColorSpace::Srgb),
    }
}

/// How many texels there are in a unit of length, across and down.
pub(super) fn resolution(page: &Directory) -> Result<Option<[f64; 2]>> {
    let (across, down) = (page.reals(tags::X_RESOLUTION)?, page.reals(tags::Y_RESOLUTION)?);
    Ok(across.first().zip(down.first()).map(|(&across, &down)| [across, down]))
}

fn pixel_size(page: &Directory) -> Result<Option<PixelSize>> {
    let unit = match page.value_or(tags::RESOLUTION_UNIT, 2)? {
        2 => 0.0254,
        3 => 0.01,
        _ => 0.0,
    };
    let matrix = page.reals(tags::MODEL_TRANSFORMATION)?;
    let turned = matrix.first_chunk().map(|[a, b, _, _, c, d]| [a.hypot(*c), b.hypot(*d)]);
    let on_map = page.reals(tags::MODEL_PIXEL_SCALE)?.first_chunk().copied().or(turned);
    Ok(match on_map.filter(|&size| PixelSize::metres(size).is_some()) {
        Some(size) => Some(PixelSize::MapUnits(size)),
        None => {
            resolution(page)?.and_then(|counts| PixelSize::metres(counts.map(|count| unit / count)))
        }
    })
}

pub(super) fn metadata(page: &Directory) -> Result<Metadata> {
    let own = own_notes(page)?;
    let says = |note| own.as_ref().is_some_and(|notes| notes.contains(note));
    // A baked file keeps its source's profile, whatever was done to the values, so only its notes count.
    let is_srgb = says(tags::SRGB_NOTE)
        || (!says(tags::LINEAR_NOTE)
            && page.value_or(tags::BITS_PER_SAMPLE, 1)? <= 8
            && page.value_or(tags::SAMPLE_FORMAT, 1)? == 1);
    let color_space = match own {
        Some(_) => Some(if is_srgb { ColorSpace::Srgb } else { ColorSpace::Linear }),
        None => oiio_color_space(&page.text(tags::DESCRIPTION)?),
    };
    let origin = Origin {
        face_side: page
            .values(tags::PIXAR_FULL_WIDTH)?
            .first()
            .and_then(|&side| side.try_into().ok()),
        stamp: own.as_ref().and_then(|notes| find_stamp(notes.as_bytes())),
        multiplies_encoded: own.is_none() || says(tags::ENCODED_ALPHA_NOTE),
        has_nearest_levels: says(tags::NEAREST_NOTE) || geo::is_nearest(page),
        is_labels: says(tags::NEAREST_NOTE),
        has_rpcs: page.field(tags::RPC_COEFFICIENTS).is_some(),
        photometric: page.values(tags::PHOTOMETRIC)?.first().copied(),
        color_map: page.values(tags::COLOR_MAP)?,
        gdal_metadata: page.text(tags::GDAL_METADATA)?,
        ..Origin::default()
    };
    let texts = [
        ("Make", tags::MAKE),
        ("Model", tags::MODEL),
        ("Software", tags::SOFTWARE),
        ("DateTime", tags::DATE_TIME),
        ("Artist", tags::ARTIST),
        ("Copyright", tags::COPYRIGHT),
    ];
    // A damaged name should not cost the picture.
    let texts = texts
        .into_iter()
        .filter_map(|(name, tag)| Some((format!("tiff.{name}"), page.text(tag).ok()?)));
    Ok(Metadata {
        compression: codec::name(page.value_or(tags::COMPRESSION, 1)?).into(),
        color_space,
        icc_profile: Some(page.bytes_up_to(tags::ICC_PROFILE, MAX_DOCUMENT_BYTES)?)
            .filter(|profile| !profile.is_empty()),
        pixel_size: pixel_size(page)?,
        wrap: wrap_modes(&page.text(tags::PIXAR_WRAP_MODES)?),
        environment: match page.text(tags::PIXAR_TEXTURE_FORMAT)?.as_str() {
            tags::LAT_LONG_FORMAT => Some(Environment::LatLong),
            "CubeFace Environment" => Some(Environment::Cube),
            _ => None,
        },
        georeference: geo::georeference(page)?,
        nodata: geo::nodata(page)?,
        properties: texts
            .filter(|(_, text)| !text.is_empty())
            .chain(geo::properties(&origin.gdal_metadata))
            .collect(),
        origin,
        ..Metadata::of("TIFF")
    })
}

//! The tags of a baked page that say what its samples mean, and that carry on what the source's file said.

use std::fmt::Write;

use super::writer::{Tag, Value};
use super::{Container, Plan};
use crate::source::formats::tiff::tags;
use crate::source::{
    Axis, AxisKind, Environment, Georeference, Metadata, PixelSize, SampleType, stamp_note,
};
use crate::texture::{Address, Alpha, Channels, Encoding, Shape};

pub(super) fn tags(plan: &Plan, level: usize, layer: u32) -> Vec<Tag> {
    let (notes, origin) = (notes(plan), &plan.metadata.origin);
    let ome = (level == 0 && layer == 0).then(|| ome_xml(plan)).flatten();
    let software = match ome {
        Some(_) => format!("{} {notes}", tags::OWN_SOFTWARE).trim_end().into(),
        None => tags::OWN_SOFTWARE.into(),
    };
    let mut all = vec![
        (tags::SOFTWARE, Value::Text(software)),
        (tags::DESCRIPTION, Value::Text(ome.unwrap_or(notes))),
    ];
    if plan.is_native {
        // A palette has an entry for each value of the type in which the indices are written.
        let (had, wanted) =
            (origin.color_map.len() / 3, 1 << (8 * plan.samples.bands.sample_type.bytes()).min(16));
        let padded = |own: &[u64]| {
            own.iter().copied().chain(std::iter::repeat(0)).take(wanted).collect::<Vec<_>>()
        };
        let has_palette = plan.samples.photometric == tags::photometric::PALETTE && had > 0;
        all.extend(has_palette.then(|| {
            (
                tags::COLOR_MAP,
                Value::Shorts(origin.color_map.chunks(had).take(3).flat_map(padded).collect()),
            )
        }));
        all.extend(
            plan.metadata.nodata.map(|value| (tags::GDAL_NODATA, Value::Text(number(value)))),
        );
    }
    if plan.container == Container::Tx {
        let is_lat_long = plan.metadata.environment == Some(Environment::LatLong);
        let kind = if is_lat_long { tags::LAT_LONG_FORMAT } else { "Plain Texture" };
        // It is by this tag that OpenImageIO takes the later pages for levels.
        all.push((tags::PIXAR_TEXTURE_FORMAT, Value::Text(kind.into())));
    }
    if level == 0 {
        all.extend(inherited(&plan.metadata, !plan.is_linearised()));
        all.extend(plan.is_native.then(|| {
            (tags::GDAL_METADATA, Value::Text(without_stale_items(&origin.gdal_metadata)))
        }));
    }
    all.retain(|(_, value)| !matches!(value, Value::Text(text) if text.is_empty()));
    all
}

/// As C's `strtod` reads it back.
fn number(value: f64) -> String {
    if value.fract() == 0.0 && value.abs() < 1e20 {
        format!("{value}")
    } else {
        format!("{value:?}").to_lowercase()
    }
}

/// GDAL's items, less those that describe the source's own texels or overviews.
fn without_stale_items(xml: &str) -> String {
    let is_stale = |line: &&str| {
        line.trim_start().starts_with("<Item")
            && line.trim_end().ends_with("</Item>")
            && ["\"STATISTICS_", "RESAMPLING\""].iter().any(|name| line.contains(name))
    };
    xml.lines().filter(|line| !is_stale(line)).collect::<Vec<_>>().join("\n")
}

/// What TIFF has no tags for.
fn notes(plan: &Plan) -> String {
    let (format, origin) = (plan.desc.format, &plan.metadata.origin);
    let space = match () {
        () if format.channels() == Channels::Rg => Some(tags::RG_NOTE),
        () if format.encoding() == Encoding::Unorm8 => Some(tags::LINEAR_NOTE),
        () if format.encoding() == Encoding::Srgb8 => None,
        () => (origin.is_srgb && !plan.is_linearised()).then_some(tags::SRGB_NOTE),
    };
    let is_encoded = origin.multiplies_encoded
        && plan.desc.alpha == Alpha::Premultiplied
        && !plan.is_linearised();
    let alpha = is_encoded.then_some(tags::ENCODED_ALPHA_NOTE);
    let stamp = plan.stamp.map(stamp_note);
    [space, alpha, plan.is_nearest.then_some(tags::NEAREST_NOTE), stamp.as_deref()]
        .into_iter()
        .flatten()
        .collect::<Vec<_>>()
        .join(" ")
}

fn inherited(metadata: &Metadata, keeps_profile: bool) -> Vec<Tag> {
    let profile =
        metadata.icc_profile.clone().filter(|profile| keeps_profile && profile.len() <= 64 << 20);
    let mut all = Vec::from_iter(profile.map(|profile| (tags::ICC_PROFILE, Value::Bytes(profile))));
    if let Some(PixelSize::Metres(size)) = metadata.pixel_size {
        let [x, y] = size.map(|metres| {
            let under = (1e9 * metres / 0.01).clamp(1.0, 1e9).round();
            Value::Fraction([(under * 0.01 / metres).round() as u32, under as u32])
        });
        all.extend([
            (tags::X_RESOLUTION, x),
            (tags::Y_RESOLUTION, y),
            (tags::RESOLUTION_UNIT, Value::Shorts(vec![3])),
        ]);
    }
    let wrap_name = |mode| match mode {
        Address::Wrap => "periodic",
        Address::Clamp => "clamp",
        Address::Mirror => "mirror",
        Address::Border => "black",
    };
    all.extend(
        metadata
            .wrap
            .map(|modes| (tags::PIXAR_WRAP_MODES, Value::Text(modes.map(wrap_name).join(",")))),
    );
    match (&metadata.georeference, metadata.pixel_size) {
        (Some(map), _) => all.extend(geotiff(map)),
        (None, Some(PixelSize::MapUnits([x, y]))) => {
            all.push((tags::MODEL_PIXEL_SCALE, Value::Doubles(vec![x, y, 0.0])))
        }
        _ => {}
    }
    all
}

fn geotiff(map: &Georeference) -> Vec<Tag> {
    let (keys, half) = (&map.keys, 0.5 * f64::from(map.keys.is_point));
    let mut reals = match map.transform.zip(map.to_map([half; 2])) {
        Some(([_, across, 0.0, _, 0.0, down], [x, y])) if across > 0.0 && down < 0.0 => vec![
            (tags::MODEL_PIXEL_SCALE, vec![across, -down, 0.0]),
            (tags::MODEL_TIEPOINT, vec![0.0, 0.0, 0.0, x, y, 0.0]),
        ],
        Some(([_, a, b, _, c, d], [x, y])) => {
            vec![(
                tags::MODEL_TRANSFORMATION,
                [[a, b, 0.0, x], [c, d, 0.0, y], [0.0; 4], [0.0, 0.0, 0.0, 1.0]].concat(),
            )]
        }
        None => vec![(tags::MODEL_TIEPOINT, keys.control_points.concat())],
    };
    reals.push((tags::GEO_DOUBLE_PARAMS, keys.doubles.clone()));
    let reals = reals
        .into_iter()
        .filter(|(_, values)| !values.is_empty())
        .map(|(tag, values)| (tag, Value::Doubles(values)));
    let directory = (!keys.directory.is_empty())
        .then(|| (tags::GEO_KEY_DIRECTORY, Value::Shorts(keys.directory.clone())));
    reals
        .chain(directory)
        .chain([(tags::GEO_ASCII_PARAMS, Value::Text(keys.text.clone()))])
        .collect()
}

fn escaped(text: &str) -> String {
    let escape = |c: char| {
        if c.is_ascii_alphanumeric() || c == ' ' {
            c.into()
        } else {
            format!("&#{};", u32::from(c))
        }
    };
    text.chars().filter(|c| !c.is_control()).map(escape).collect()
}

/// `None` for one plane, and for planes or samples that OME has no words for, which are then plain pages.
fn ome_xml(plan: &Plan) -> Option<String> {
    let (extent, bands) = (plan.desc.extent, plan.samples.bands);
    let mut axes: Vec<_> =
        plan.metadata.axes.iter().filter(|axis| axis.chosen.is_none()).cloned().collect();
    if plan.desc.shape == Shape::Volume && axes.iter().all(|axis| axis.kind != AxisKind::Depth) {
        axes = vec![Axis::new(AxisKind::Depth, extent.depth)];
    }
    let letters = [(AxisKind::Channel, 'C'), (AxisKind::Depth, 'Z'), (AxisKind::Time, 'T')];
    let axis = |kind| axes.iter().find(|axis| axis.kind == kind);
    let [channels, depths, times] =
        letters.map(|(kind, _)| axis(kind).map_or(1, |axis| u64::from(axis.len)));
    let kind = match bands.sample_type {
        _ if extent.depth == 1
            || channels.saturating_mul(depths).saturating_mul(times) != u64::from(extent.depth) =>
        {
            return None;
        }
        SampleType::F16 | SampleType::U64 | SampleType::I64 => return None,
        SampleType::F32 => "float".into(),
        SampleType::F64 => "double".into(),
        whole => whole.to_string(),
    };
    let mut order = letters;
    order.sort_by_key(|(kind, _)| {
        std::cmp::Reverse(axes.iter().position(|axis| axis.kind == *kind))
    });
    let mut xml = format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?><OME xmlns=\"http://www.openmicroscopy.org/Schemas/OME/2016-06\">\
         <Image ID=\"Image:0\"><Pixels ID=\"Pixels:0\" DimensionOrder=\"XY{}\" Type=\"{kind}\" SizeX=\"{}\" SizeY=\"{}\" \
         SizeC=\"{}\" SizeZ=\"{depths}\" SizeT=\"{times}\"",
        String::from_iter(order.map(|(_, letter)| letter)),
        extent.width,
        extent.height,
        channels * u64::from(bands.count),
    );
    let size = if let Some(PixelSize::Metres(size)) = plan.metadata.pixel_size {
        size.map(Some)
    } else {
        [None; 2]
    };
    let step = |kind| axis(kind)?.step;
    // Without units, these are in micrometres and seconds.
    let lengths = [
        ("PhysicalSizeX", size[0]),
        ("PhysicalSizeY", size[1]),
        ("PhysicalSizeZ", step(AxisKind::Depth)),
    ];
    let measures = lengths.map(|(name, metres)| (name, metres.map(|metres| metres * 1e6)));
    for (name, value) in measures.into_iter().chain([("TimeIncrement", step(AxisKind::Time))]) {
        value.map_or(Ok(()), |value| write!(xml, " {name}=\"{}\"", value as f32)).ok()?;
    }
    xml.push('>');
    for index in 0..channels as usize {
        let name = axis(AxisKind::Channel).and_then(|axis| axis.names.get(index));
        let name = name.map(|name| format!(" Name=\"{}\"", escaped(name))).unwrap_or_default();
        write!(
            xml,
            "<Channel ID=\"Channel:0:{index}\"{name} SamplesPerPixel=\"{}\"/>",
            bands.count
        )
        .ok()?;
    }
    Some(
        xml + &format!(
            "<TiffData IFD=\"0\" PlaneCount=\"{}\"/></Pixels></Image></OME>",
            extent.depth
        ),
    )
}

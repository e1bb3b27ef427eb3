//! What `info` says, as lines that each start with a label.

use std::io::Write;

use miptail::{Axis, AxisKind, Metadata, PixelSize, Shape, TileSource, Window};

use super::{alpha_name, color_space_name, environment_name, shape_name, wrap_name};
use crate::text::{escaped, length, length_unit, number};

/// A longer property is cut short. JSON has all of it.
const PROPERTY_CHARS: usize = 100;

type Line = (&'static str, String);

pub fn write(out: &mut impl Write, source: &dyn TileSource) -> std::io::Result<()> {
    let metadata = source.metadata();
    let property = |(name, value): &(String, String)| {
        let end = if value.chars().count() > PROPERTY_CHARS { "…" } else { "" };
        (
            "says",
            format!("{name} = {}{end}", value.chars().take(PROPERTY_CHARS).collect::<String>()),
        )
    };
    let all = [
        texture(source, &metadata),
        place(&metadata),
        color(&metadata),
        choices(&metadata),
        metadata.properties.iter().map(property).collect(),
        metadata.notes.iter().map(|note| ("note", note.clone())).collect(),
    ];
    // Names and notes can come from the file.
    all.iter().flatten().try_for_each(|(label, text)| writeln!(out, "{label:7} {}", escaped(text)))
}

fn joined(parts: impl IntoIterator<Item = String>) -> String {
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(", ")
}

fn texture(source: &dyn TileSource, metadata: &Metadata) -> Vec<Line> {
    let info = source.info();
    let desc = info.desc();
    let shape = if desc.shape() == Shape::Flat { "" } else { shape_name(desc.shape()) };
    let bands = source
        .bands()
        .map(|bands| format!("{} band{}", bands.count, if bands.count == 1 { "" } else { "s" }));
    let compression = match metadata.compression.as_str() {
        "none" => "uncompressed",
        other => other,
    };
    let mut lines = vec![
        ("file", joined([metadata.container.clone(), metadata.dialect.clone()])),
        ("size", joined([desc.extent().to_string(), shape.into()])),
        (
            "samples",
            joined([metadata.stored_type.clone(), bands.unwrap_or_default(), compression.into()]),
        ),
        ("format", desc.format().to_string()),
        ("alpha", alpha_name(desc.alpha()).into()),
        (
            "levels",
            format!("{}, which take {:.1} MiB", desc.levels(), desc.bytes() as f64 / 1048576.0),
        ),
    ];
    for level in info.stored_levels() {
        let tiles = level
            .tile
            .filter(|&tile| tile != level.extent)
            .map(|tile| format!(" in tiles of {tile}"));
        lines.push(("stored", format!("{}{}", level.extent, tiles.unwrap_or_default())));
    }
    lines
}

fn texel_size(size: PixelSize, metadata: &Metadata) -> Option<String> {
    let (size, unit) = match size {
        PixelSize::Metres(size) => {
            (size.map(|side| side / length_unit(size[0]).1), length_unit(size[0]).0)
        }
        PixelSize::MapUnits(size) => (
            size,
            metadata
                .georeference
                .as_ref()
                .and_then(|map| map.unit.as_deref())
                .unwrap_or("map units"),
        ),
        _ => return None,
    };
    let ([across, down], space) = (size.map(number), if unit == "°" { "" } else { " " });
    Some(if across == down {
        format!("{across}{space}{unit}")
    } else {
        format!("{across} by {down}{space}{unit}")
    })
}

fn place(metadata: &Metadata) -> Vec<Line> {
    let window = |Window { x, y, width, height }| format!("{width}x{height} at {x},{y}");
    let map = metadata.georeference.as_ref();
    let lines = [
        ("data", metadata.data_window.map(window)),
        ("display", metadata.display_window.map(window)),
        ("texel", metadata.pixel_size.and_then(|size| texel_size(size, metadata))),
        ("crs", map.and_then(|map| map.crs.clone())),
        ("origin", map.and_then(|map| map.to_map([0.0; 2])).map(|[x, y]| format!("{x}, {y}"))),
        ("nodata", metadata.nodata.map(number)),
        ("wrap", metadata.wrap.map(|modes| joined(modes.map(wrap_name)))),
        ("directions", metadata.environment.map(|kind| environment_name(kind).into())),
    ];
    lines.into_iter().filter_map(|(label, text)| Some((label, text?))).collect()
}

fn color(metadata: &Metadata) -> Vec<Line> {
    let profile = metadata.icc_profile.as_ref().map(|profile| {
        joined([
            format!("{} bytes", profile.len()),
            metadata.icc_profile_name.clone().unwrap_or_default(),
        ])
    });
    let primaries = metadata.primaries.map(|points| {
        joined(
            ["red", "green", "blue", "white"]
                .iter()
                .zip(points)
                .map(|(name, [x, y])| format!("{name} {x} {y}")),
        )
    });
    let lines = [
        ("colour", metadata.color_space.map(|space| color_space_name(space).into())),
        ("icc", profile),
        ("gamut", primaries),
    ];
    lines.into_iter().filter_map(|(label, text)| Some((label, text?))).collect()
}

fn axis(axis: &Axis) -> String {
    let names = (!axis.names.is_empty()).then(|| format!(" ({})", axis.names.join(", ")));
    let step = axis.step.map(|step| {
        format!(
            "{} apart",
            if axis.kind == AxisKind::Time { number(step) + " s" } else { length(step) }
        )
    });
    let chosen = axis.chosen.map(|index| format!("{index} is open"));
    joined([
        format!("{} 0 to {}{}", axis.kind, axis.len - 1, names.unwrap_or_default()),
        step.unwrap_or_default(),
        chosen.unwrap_or_default(),
    ])
}

fn choices(metadata: &Metadata) -> Vec<Line> {
    let picture = |(index, picture): (usize, &miptail::Picture)| {
        let role = Some(picture.role.to_string()).filter(|role| !picture.name.starts_with(role));
        let open = if index == metadata.picture { "open" } else { "" };
        (
            "picture",
            joined([
                format!("{index}: {}", picture.name),
                role.unwrap_or_default(),
                picture.extent.to_string(),
                open.into(),
            ]),
        )
    };
    let pictures =
        metadata.pictures.iter().enumerate().filter(|_| metadata.pictures.len() > 1).map(picture);
    let channels = (!metadata.channels.is_empty())
        .then(|| ("choice", format!("channels {}", metadata.channels.join(", "))));
    pictures.chain(metadata.axes.iter().map(|own| ("planes", axis(own)))).chain(channels).collect()
}

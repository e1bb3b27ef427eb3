//! `miptail info`: what a file holds.

use std::io::Write;

use miptail::{Alpha, PixelSize, Shape, TileSource, UdimMember, Window};
use serde_json::{Value, json};

use crate::{Opened, Result};

pub fn run(opened: &Opened, is_json: bool) -> Result<()> {
    let out = &mut std::io::stdout().lock();
    match opened {
        Opened::One(source) if is_json => writeln!(out, "{}", pretty(&as_json(&**source)))?,
        Opened::One(source) => write_text(out, &**source)?,
        Opened::Set(set) if is_json => {
            let member = |([u, v], source): &UdimMember| json!({ "u": u, "v": v, "texture": as_json(&**source) });
            let members: Vec<_> = set.iter().map(member).collect();
            writeln!(out, "{}", pretty(&json!({ "members": members })))?;
        }
        Opened::Set(set) => {
            for ([u, v], source) in set {
                let desc = source.info().desc();
                writeln!(out, "member  {u},{v}: {} {}", desc.extent(), desc.format())?;
            }
        }
    }
    Ok(())
}

/// Text from a file, with what a terminal would obey written as in JSON.
fn escaped(text: &str) -> String {
    let escape = |c: char| match c.is_control()
        || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    {
        true => format!("\\u{:04x}", u32::from(c)),
        false => c.into(),
    };
    text.chars().map(escape).collect()
}

fn pretty(value: &Value) -> String {
    format!("{value:#}").lines().map(escaped).collect::<Vec<_>>().join("\n")
}

fn shape_name(shape: Shape) -> &'static str {
    match shape {
        Shape::Flat => "flat",
        Shape::Layered => "layered",
        Shape::Volume => "volume",
        _ => "other",
    }
}

fn alpha_name(alpha: Alpha) -> &'static str {
    match alpha {
        Alpha::Opaque => "opaque",
        Alpha::Straight => "straight",
        Alpha::Premultiplied => "premultiplied",
        Alpha::Data => "data",
        _ => "other",
    }
}

fn pixel_size(size: PixelSize) -> ([f64; 2], &'static str) {
    match size {
        PixelSize::Metres(size) => (size, "metres"),
        PixelSize::MapUnits(size) => (size, "map units"),
        _ => ([0.0; 2], "unknown units"),
    }
}

fn as_json(source: &dyn TileSource) -> Value {
    let (info, metadata) = (source.info(), source.metadata());
    let desc = info.desc();
    let stored = info.stored_levels().iter().map(|level| {
        let tile = level.tile.map(|tile| [tile.width, tile.height]);
        json!({ "width": level.extent.width, "height": level.extent.height, "tile": tile })
    });
    let window = |Window { x, y, width, height }| json!({ "x": x, "y": y, "width": width, "height": height });
    json!({
        "container": metadata.container,
        "width": desc.extent().width,
        "height": desc.extent().height,
        "depth": desc.extent().depth,
        "shape": shape_name(desc.shape()),
        "levels": desc.levels(),
        "format": desc.format().to_string(),
        "compressed": desc.format().block().is_some(),
        "alpha": alpha_name(desc.alpha()),
        "bytes": desc.bytes(),
        "stored_levels": stored.collect::<Vec<_>>(),
        "channels": metadata.channels,
        "icc_profile_bytes": metadata.icc_profile.map(|profile| profile.len()),
        "pixel_size": metadata.pixel_size.map(pixel_size).map(|([x, y], unit)| json!({ "x": x, "y": y, "unit": unit })),
        "data_window": metadata.data_window.map(window),
        "display_window": metadata.display_window.map(window),
        "notes": metadata.notes,
    })
}

fn write_text(out: &mut impl Write, source: &dyn TileSource) -> std::io::Result<()> {
    let (info, metadata) = (source.info(), source.metadata());
    // Names and notes can come from the file.
    let mut line = |label: &str, text: String| writeln!(out, "{label:7} {}", escaped(&text));
    let desc = info.desc();
    let shape = if desc.shape() == Shape::Flat {
        String::new()
    } else {
        format!(", {}", shape_name(desc.shape()))
    };
    line("file", metadata.container)?;
    line("size", format!("{}{shape}", desc.extent()))?;
    line("format", desc.format().to_string())?;
    line("alpha", alpha_name(desc.alpha()).into())?;
    line(
        "levels",
        format!("{}, which take {:.1} MiB", desc.levels(), desc.bytes() as f64 / 1048576.0),
    )?;
    for level in info.stored_levels() {
        let tiles = level
            .tile
            .filter(|&tile| tile != level.extent)
            .map(|tile| format!(" in tiles of {tile}"));
        line("stored", format!("{}{}", level.extent, tiles.unwrap_or_default()))?;
    }
    for (label, window) in [("data", metadata.data_window), ("display", metadata.display_window)] {
        window.map_or(Ok(()), |Window { x, y, width, height }| {
            line(label, format!("{width}x{height} at {x},{y}"))
        })?;
    }
    if let Some(([x, y], unit)) = metadata.pixel_size.map(pixel_size) {
        line("texel", format!("{:e} by {:e} {unit}", x as f32, y as f32))?;
    }
    if let Some(profile) = metadata.icc_profile {
        line("icc", format!("{} bytes", profile.len()))?;
    }
    if !metadata.channels.is_empty() {
        line("choice", format!("channels {}", metadata.channels.join(", ")))?;
    }
    metadata.notes.into_iter().try_for_each(|note| line("note", note))
}

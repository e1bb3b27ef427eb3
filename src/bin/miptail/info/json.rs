//! What `info` says, as JSON. Programs rely on these keys, so they are only ever added to.

use miptail::{Axis, Georeference, Picture, PixelSize, TileSource, UdimMember, Window};
use serde_json::{Value, json};

use super::check::Report;
use super::{alpha_name, color_space_name, environment_name, shape_name, wrap_name};
use crate::reading::Opened;
use crate::text::escaped;

pub fn text(opened: &Opened, report: Option<&Report>) -> String {
    let member =
        |([u, v], source): &UdimMember| json!({ "u": u, "v": v, "texture": as_json(&**source) });
    let mut value = match opened {
        Opened::One(source) => as_json(&**source),
        Opened::Set(set) => json!({ "members": set.iter().map(member).collect::<Vec<_>>() }),
    };
    if let Some(Report { tiles, failures, errors }) = report {
        value["check"] = json!({ "tiles": tiles, "failures": failures, "errors": errors });
    }
    format!("{value:#}").lines().map(escaped).collect::<Vec<_>>().join("\n")
}

fn picture(Picture { name, role, extent, .. }: &Picture) -> Value {
    json!({ "name": name, "role": role.to_string(), "width": extent.width, "height": extent.height, "planes": extent.depth })
}

fn axis(Axis { kind, len, names, step, usual, chosen, .. }: &Axis) -> Value {
    json!({ "kind": kind.to_string(), "length": len, "names": names, "step": step, "usual": usual, "chosen": chosen })
}

fn georeference(Georeference { crs, unit, transform, .. }: &Georeference) -> Value {
    json!({ "crs": crs, "unit": unit, "transform": transform, "origin": transform.map(|t| [t[0], t[3]]) })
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
        "dialect": metadata.dialect,
        "pictures": metadata.pictures.iter().map(picture).collect::<Vec<_>>(),
        "picture": metadata.picture,
        "axes": metadata.axes.iter().map(axis).collect::<Vec<_>>(),
        "stored_type": metadata.stored_type,
        "bands": source.bands().map(|bands| bands.count),
        "compression": metadata.compression,
        "color_space": metadata.color_space.map(color_space_name),
        "icc_profile_name": metadata.icc_profile_name,
        "primaries": metadata.primaries,
        "wrap": metadata.wrap.map(|modes| modes.map(wrap_name)),
        "environment": metadata.environment.map(environment_name),
        "georeference": metadata.georeference.as_ref().map(georeference),
        // JSON has no numbers for NaN and the infinities.
        "nodata": metadata.nodata.map(|value| if value.is_finite() { json!(value) } else { json!(value.to_string()) }),
        "properties": metadata.properties.into_iter().collect::<Value>(),
    })
}

//! Ventana's BIF and TIFF. Descriptions name the pages, and XMP says how far the tiles overlap.

use std::sync::Arc;

use roxmltree::Node;

use super::catalog::{Catalog, Level, MAX_PAGES, Scene};
use super::directory::{Chain, Directory};
use super::stitched::{Area, Stitching};
use super::{notes, tags, xml};
use crate::Result;
use crate::source::{PixelSize, Role};
use crate::texture::{Extent, TextureDesc};

pub(super) fn catalog(pages: &Arc<Chain>, first: &Directory) -> Result<Option<Catalog>> {
    let xmp = first.text(tags::XMP).unwrap_or_default();
    let Some(document) = xmp.contains("<iScan").then(|| xml::parse(&xmp).ok()).flatten() else {
        return Ok(None);
    };
    let Some(scan) = xml::all(document.root(), "iScan").next() else { return Ok(None) };
    let (mut levels, mut associated) = (Vec::new(), Vec::new());
    for page in pages.up_to(MAX_PAGES)? {
        let description = page.text(tags::DESCRIPTION)?;
        match notes::role(&description) {
            // What Ventana calls the label is a photograph of the whole glass.
            Some(Role::Label) => associated.push(Scene::of_page(Role::Macro, page)),
            Some(role) => associated.push(Scene::of_page(role, page)),
            None if description.contains("level=") => levels.push(Level::new(page)),
            None => {}
        }
    }
    levels.sort_by_key(|level| std::cmp::Reverse(level.extent().texels()));
    let Some(full) = levels.first().map(|level| level.directory.clone()) else { return Ok(None) };
    let mut scene = Scene::of_planes(Role::Scene, vec![levels]);
    scene.pixel_size = xml::number::<f64>(scan, "ScanRes")
        .and_then(|microns| PixelSize::metres([microns * 1e-6; 2]));
    if let Some(stitching) = stitching(&full)? {
        (scene.extent, scene.stitching) = (stitching.extent(1), Some(stitching.into()));
    }
    let properties =
        scan.attributes().map(|given| (format!("ventana.{}", given.name()), given.value().into()));
    Ok(Catalog::slide(
        "Ventana",
        std::iter::once(scene).chain(associated).collect(),
        properties.collect(),
    ))
}

/// `None` if the tiles lie as they do in any TIFF.
fn stitching(page: &Directory) -> Result<Option<Stitching>> {
    let xmp = page.text(tags::XMP)?;
    if !xmp.contains("<SlideStitchInfo") {
        return Ok(None);
    }
    let damaged = || page.input().error("its description of how its tiles are joined is damaged");
    let document = xml::parse(&xmp).map_err(|_| damaged())?;
    let (stored, tile) = (page.size()?, page.extent(tags::TILE_WIDTH, tags::TILE_HEIGHT)?);
    let stitching = read_stitching(document.root(), stored, tile).ok_or_else(damaged)?;
    Ok(Some(stitching).filter(|stitching| !stitching.is_plain()))
}

fn pair(node: Node, attributes: [&str; 2]) -> Option<[f64; 2]> {
    Some([xml::number(node, attributes[0])?, xml::number(node, attributes[1])?])
}

fn read_stitching(root: Node, stored: Extent, tile: Extent) -> Option<Stitching> {
    let size = [tile.width, tile.height];
    let origins =
        xml::all(root, "AoiOrigin").flat_map(|list| list.children().filter(Node::is_element));
    let images =
        xml::all(root, "SlideStitchInfo").flat_map(|list| xml::children(list, "ImageInfo"));
    let scanned: Vec<_> = images
        .zip(origins)
        .filter(|(image, _)| image.attribute("AOIScanned") != Some("0"))
        .collect();
    let joints: Vec<_> =
        scanned.iter().flat_map(|&(image, _)| xml::children(image, "TileJointInfo")).collect();
    let advance = [
        f64::from(tile.width) - mean_overlap(&joints, ["RIGHT", "LEFT"], "OverlapX"),
        f64::from(tile.height) - mean_overlap(&joints, ["UP", "DOWN"], "OverlapY"),
    ];
    let is_sound = |axis: usize| (1.0..=2.0 * f64::from(size[axis])).contains(&advance[axis]);
    if !(is_sound(0) && is_sound(1) && (1..=MAX_PAGES).contains(&scanned.len())) {
        return None;
    }
    let area = |&(image, origin): &(Node, Node)| {
        let (first, count) =
            (pair(origin, ["OriginX", "OriginY"])?, pair(image, ["NumCols", "NumRows"])?);
        let area = Area {
            first: [0, 1].map(|axis| first[axis] as u32 / size[axis]),
            count: count.map(|count| count as u32),
            corner: pair(image, ["Pos-X", "Pos-Y"])?.map(f64::trunc),
        };
        let is_within = |axis: usize| {
            let tiles = stored.axes()[axis].div_ceil(size[axis]);
            area.count[axis] > 0 && area.first[axis].saturating_add(area.count[axis]) <= tiles
        };
        (is_within(0) && is_within(1) && area.corner[0] >= 0.0).then_some(area)
    };
    let mut stitching = Stitching {
        stored,
        tile: size,
        advance,
        areas: scanned.iter().map(area).collect::<Option<_>>()?,
    };
    // The file measures upwards, to the bottom of each area.
    let tops: Vec<_> = stitching.areas.iter().map(|area| stitching.end(area, 1)).collect();
    let highest = tops.iter().copied().fold(f64::MIN, f64::max);
    stitching.areas.iter_mut().zip(tops).for_each(|(area, top)| area.corner[1] = highest - top);
    let fits =
        |area: &Area| (0..2).all(|axis| stitching.end(area, axis) <= TextureDesc::MAX_SIDE.into());
    stitching.areas.iter().all(fits).then_some(stitching)
}

/// The overlap of the joints in some directions, each weighted by the scanner's confidence in it.
fn mean_overlap(joints: &[Node], directions: [&str; 2], attribute: &str) -> f64 {
    let along = joints
        .iter()
        .filter(|joint| joint.attribute("Direction").is_some_and(|own| directions.contains(&own)));
    let measured = along.filter_map(|&joint| {
        Some((xml::number::<f64>(joint, attribute)?, xml::number::<f64>(joint, "Confidence")?))
    });
    let (sum, weight) = measured.fold((0.0, 0.0), |(sum, weight), (overlap, confidence)| {
        (sum + overlap * confidence, weight + confidence)
    });
    if weight > 0.0 { sum / weight } else { 0.0 }
}

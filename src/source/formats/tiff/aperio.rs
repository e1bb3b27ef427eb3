//! Aperio's SVS: the tiled pages are the levels, and the others are associated pictures.

use std::sync::Arc;

use super::catalog::{Catalog, Level, MAX_PAGES, Scene};
use super::directory::{Chain, Directory};
use super::{notes, plain, tags};
use crate::Result;
use crate::source::{Axis, AxisKind, PixelSize, Role};

/// The flags of the label's page, and of the macro picture's.
const LABEL: u64 = 1;
const MACRO: u64 = 9;

pub(super) fn catalog(pages: &Arc<Chain>, first: &Directory) -> Result<Option<Catalog>> {
    let description = first.text(tags::DESCRIPTION)?;
    if !description.starts_with("Aperio") {
        return Ok(None);
    }
    let properties = notes::properties("aperio", description.split('|').skip(1));
    let microns = properties
        .iter()
        .find(|(name, _)| name == "aperio.MPP")
        .and_then(|(_, value)| value.parse::<f64>().ok());
    let all = pages.up_to(MAX_PAGES)?;
    // A converter may keep the description, and lay the pages out in its own way.
    let mut catalog = match first.is_tiled() && first.field(tags::SUB_IFDS).is_none() {
        true => Catalog::slide("Aperio", scenes(all)?, properties).unwrap_or_default(),
        false => Catalog { properties, ..plain::catalog(pages)? },
    };
    catalog.scenes[catalog.usual].pixel_size =
        microns.and_then(|microns| PixelSize::metres([microns * 1e-6; 2]));
    Ok(Some(catalog))
}

fn scenes(pages: Vec<Directory>) -> Result<Vec<Scene>> {
    let (mut planes, mut associated) = (Vec::<Vec<Level>>::new(), Vec::new());
    for page in pages {
        let (flags, role) =
            (page.value_or(tags::SUBFILE_TYPE, 0)?, notes::role(&page.text(tags::DESCRIPTION)?));
        if planes.is_empty() || (page.is_tiled() && role.is_none() && flags <= LABEL) {
            // A scan at several depths has each size once for each.
            let level = Level::new(page);
            match planes
                .iter_mut()
                .find(|levels| levels.iter().all(|other| other.extent() != level.extent()))
            {
                Some(levels) => levels.push(level),
                None => planes.push(vec![level]),
            }
            continue;
        }
        let by_flags = match flags {
            LABEL => Role::Label,
            MACRO => Role::Macro,
            _ => Role::Thumbnail,
        };
        associated.push(Scene::of_page(role.unwrap_or(by_flags), page));
    }
    let full = planes[0][0].extent();
    planes.retain(|levels| levels.iter().any(|level| level.extent() == full));
    let axes = vec![Axis::new(AxisKind::Depth, planes.len() as u32)];
    Ok(std::iter::once(Scene { axes, ..Scene::of_planes(Role::Scene, planes) })
        .chain(associated)
        .collect())
}

//! The files in which GDAL keeps a picture's overviews and its mask: `a.tif.ovr` and `a.tif.msk`.

use super::catalog::Level;
use super::directory::{Container, Directory};
use super::tags::{self, subfile};
use super::{geo, is_tiff};
use crate::Result;
use crate::source::{OpenOptions, Place};

const MAX_LEVELS: usize = 64;

/// Adds what the files beside a picture hold, where it has none of its own. Returns whether they held any.
pub(super) fn add(levels: &mut Vec<Level>, options: &OpenOptions) -> Result<bool> {
    let (base, count) = (levels[0].directory.clone(), levels.len());
    let place = &base.input().place;
    // Each look at a server costs a request, so only a map that is not complete in itself is worth one.
    if !place.is_local() && (count > 1 || !geo::is_from_gis(&base)) {
        return Ok(false);
    }
    let mut masks = Vec::new();
    if count == 1 {
        for page in overviews(place)? {
            match page.value_or(tags::SUBFILE_TYPE, 0)? & subfile::MASK {
                0 => levels.push(Level::new(page)),
                _ => masks.push(page),
            }
        }
        levels[1..].sort_by_key(|level| std::cmp::Reverse(level.extent().texels()));
    }
    let mut has_mask_file = false;
    if levels[0].mask.is_none() && !options.is_as_stored {
        let pages = pages_beside(place, ".msk")?;
        // Other programs use that ending for other things.
        has_mask_file = pages.first().is_some_and(|page| {
            page.text(tags::GDAL_METADATA).is_ok_and(|text| text.contains("INTERNAL_MASK_FLAGS"))
        });
        if has_mask_file {
            if pages[0].size()? != base.size()? {
                return Err(pages[0].input().error("this mask has another size than its picture: remove it, or open that as stored"));
            }
            masks = [overviews(&pages[0].input().place)?, pages].concat();
        }
    }
    for level in levels.iter_mut().filter(|level| level.mask.is_none()) {
        level.mask = masks.iter().find(|mask| mask.size().ok() == Some(level.extent())).cloned();
    }
    Ok(has_mask_file || levels.len() > count)
}

/// Overviews only save time, so a file of them that cannot be read is passed over.
fn overviews(place: &Place) -> Result<Vec<Directory>> {
    match pages_beside(place, ".ovr") {
        Err(error) if !error.is_transient() => Ok(Vec::new()),
        pages => pages,
    }
}

fn pages_beside(place: &Place, ending: &str) -> Result<Vec<Directory>> {
    let mut input = place.with_suffix(ending).find()?;
    if input.is_none() && place.is_local() {
        input = place.with_suffix(&ending.to_uppercase()).find()?;
    }
    match input {
        Some(input) if is_tiff(&input.read(0, input.len().min(4))?) => {
            Container::new(&input)?.pages()?.up_to(MAX_LEVELS)
        }
        _ => Ok(Vec::new()),
    }
}

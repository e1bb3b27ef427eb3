//! TIFF and BigTIFF: which of a file's pages are the levels of its picture, and which are their masks.

mod chunks;
pub(super) mod codec;
mod color;
mod directory;
mod notes;
mod page;
pub(crate) mod tags;

use std::ops::Range;
use std::sync::Arc;

use image::metadata::Orientation;

use directory::{Container, Directory};
use page::Page;
use tags::subfile;

use super::{Decoder, Opened};
use crate::source::{Input, OpenOptions, SourceInfo, zeroed};
use crate::texture::{Alpha, Extent, Region, TextureDesc};
use crate::{Result, TileCoding};

struct Tiff {
    /// Each with its mask.
    levels: Vec<(Page, Option<Page>)>,
}

/// A directory, and what it is for.
struct Listed {
    directory: Directory,
    kind: u64,
    extent: Extent,
}

pub(super) fn open(input: &Arc<Input>, options: &OpenOptions) -> Result<Opened> {
    let mut all = Vec::new();
    for directory in Container::new(input)?.directories()? {
        all.push(Listed {
            kind: directory.value_or(tags::SUBFILE_TYPE, 0)?,
            extent: directory.extent(tags::WIDTH, tags::HEIGHT)?,
            directory,
        });
    }
    // Some files start with a preview of the picture.
    let is_whole = |listed: &Listed| listed.kind & (subfile::REDUCED | subfile::MASK) == 0;
    let first = &all[all.iter().position(is_whole).unwrap_or(0)];
    let mask_of = |extent| {
        let mask =
            all.iter().find(|listed| listed.kind & subfile::MASK != 0 && listed.extent == extent);
        mask.filter(|mask| !options.is_as_stored && !std::ptr::eq(*mask, first))
            .map(|mask| Page::new(&mask.directory, &OpenOptions::new(), None, false))
            .transpose()
    };
    let mask =
        mask_of(first.extent)?.map(|mask| mask.check_is_mask().map(|()| mask)).transpose()?;
    let nodata = notes::nodata(&first.directory)?.filter(|_| !options.is_as_stored);
    let page = |listed: &Listed| Page::new(&listed.directory, options, nodata, mask.is_some());
    let base = page(first)?;
    let desc = TextureDesc::new(first.extent.width, first.extent.height, base.color.format)
        .with_alpha(base.color.alpha);

    let mut candidates: Vec<_> = all.iter().filter(|listed| is_level_of(listed, first)).collect();
    candidates.sort_by_key(|listed| std::cmp::Reverse(listed.extent.texels()));
    let (mut coarser, mut finer) = (Vec::new(), first.extent);
    for listed in candidates {
        // A level that cannot be read is made instead.
        let (Ok(page), Ok(own_mask)) = (page(listed), mask_of(listed.extent)) else { continue };
        let own_mask = own_mask.filter(|own| mask.is_some() && own.check_is_mask().is_ok());
        let is_alike = page.color.format.with_color_space(crate::ColorSpace::Linear)
            == desc.format.with_color_space(crate::ColorSpace::Linear)
            && own_mask.is_some() == mask.is_some();
        if is_alike && listed.extent != finer && Region::from(listed.extent).is_within(finer) {
            coarser.push((page, own_mask));
            finer = listed.extent;
        }
    }

    let mut metadata = notes::metadata(&first.directory)?;
    metadata.channels = (0..base.color.choices).map(|sample| sample.to_string()).collect();
    metadata.notes.extend(base.color.note.clone());
    metadata.notes.extend(mask.as_ref().map(|_| "Its mask is its alpha.".into()));
    metadata.notes.extend(
        nodata.map(|value| format!("Texels of its nodata value, {value:?}, are transparent.")),
    );
    let others =
        all.iter().filter(|listed| is_whole(listed) && listed.extent == first.extent).count();
    metadata.notes.extend(
        (others > 1).then(|| format!("Of its {others} pages of this size, the first is read.")),
    );
    let desc = if desc.alpha == Alpha::Opaque && (mask.is_some() || nodata.is_some()) {
        desc.with_alpha(Alpha::Straight)
    } else {
        desc
    };
    let levels: Vec<_> = [(base, mask)].into_iter().chain(coarser).collect();
    let info = SourceInfo::with_levels(desc, levels.iter().map(|(page, _)| page.stored_level()));
    let orientation = u8::try_from(first.directory.value_or(tags::ORIENTATION, 1)?)
        .ok()
        .and_then(Orientation::from_exif);
    Ok(Opened {
        orientation: orientation.unwrap_or(Orientation::NoTransforms),
        ..Opened::new(Tiff { levels }, info, metadata)
    })
}

/// Whether a page is a smaller copy of the picture, rather than a mask, a label or some other page.
fn is_level_of(page: &Listed, full: &Listed) -> bool {
    let [width, height, full_width, full_height] =
        [page.extent.width, page.extent.height, full.extent.width, full.extent.height]
            .map(u64::from);
    let is_tiled = |listed: &Listed| listed.directory.field(tags::TILE_WIDTH).is_some();
    // Slides leave their levels unmarked, but those are tiled, and whole fractions of the picture.
    let (long, full_long) = (width.max(height).max(1), full_width.max(full_height));
    let factor = (full_long + long / 2) / long;
    let is_fraction = factor >= 2 && (full_long / factor).abs_diff(long) <= 1;
    let is_marked = page.kind == subfile::REDUCED || page.kind == subfile::REDUCED | subfile::PAGE;
    (is_marked || page.kind == 0 && is_tiled(page) && is_fraction)
        // The same proportions, to within a texel on each side.
        && (width * full_height).abs_diff(height * full_width) <= full_width + full_height
        && (is_tiled(page) || !is_tiled(full))
        && !notes::names_another_picture(&page.directory)
}

impl Decoder for Tiff {
    fn read(&self, level: usize, region: Region, out: &mut [u8]) -> Result<()> {
        let (page, mask) = &self.levels[level];
        page.read(level, region, out)?;
        let Some(mask) = mask else { return Ok(()) };
        let mut coverage = zeroed::<u8>(region.extent().texels())?;
        mask.read(level, region, &mut coverage)?;
        page.color.mask(out, &coverage);
        Ok(())
    }

    fn coding(&self, level: usize) -> Option<TileCoding> {
        let (page, mask) = &self.levels[level];
        page.chunks.coding().filter(|_| page.color.is_direct && mask.is_none())
    }

    fn read_coded(
        &self,
        level: usize,
        tiles: &[Region],
        out: &mut [u8],
    ) -> Result<Option<Vec<Range<usize>>>> {
        self.levels[level].0.chunks.read_coded(tiles, out)
    }

    fn ranges(&self, level: usize, region: Region) -> Vec<Range<u64>> {
        let (page, mask) = &self.levels[level];
        std::iter::once(page).chain(mask).flat_map(|page| page.chunks.ranges(region)).collect()
    }
}

//! Bakes the pages of a TIFF: each plane's levels, and those of its mask.

use std::path::Path;
use std::sync::Arc;

use super::coverage::Coverage;
use super::destination::Destination;
use super::encode::Encoder;
use super::levels::Reducer;
use super::options::Progress;
use super::writer::{Page, Tiles, Writer};
use super::{BakeOptions, Plan, description};
use crate::parallel::Helpers;
use crate::source::Storage;
use crate::{Result, TileSource};

pub(super) fn write(
    source: Arc<dyn TileSource>,
    plan: &Plan,
    path: &Path,
    mut options: BakeOptions,
) -> Result<()> {
    options.report(&plan.losses());
    let storage = plan.storage(&*source);
    let encoder = Encoder::new(plan.samples, storage, plan.tile, &options);
    let mut parts = vec![(Reducer::new(source.clone(), storage, plan)?, encoder)];
    if plan.has_mask {
        let mask: Arc<dyn TileSource> = Arc::new(Coverage::new(source));
        let storage = Storage::texels(&*mask);
        parts.push((Reducer::new(mask, storage, plan)?, Encoder::for_mask(storage, plan.tile)));
    }

    let mut writer = Writer::new(Destination::create(path, &options)?)?;
    let (extents, layers) = (plan.extents(), plan.desc.extent.depth);
    let (mut helpers, mut pages) = (Helpers::new(options.threads), Vec::new());
    let sheets = u64::from(layers) * parts.len() as u64;
    let mut progress = Progress::new(&mut options, path, &extents, sheets);
    for layer in 0..layers {
        for (index, (reducer, encoder)) in parts.iter().enumerate() {
            let mut written: Vec<_> = extents.iter().map(|_| Tiles::default()).collect();
            let keep = |level: usize, _, tiles: Vec<Vec<u8>>| {
                tiles.iter().try_for_each(|tile| writer.add_tile(&mut written[level], tile))?;
                progress.advance(tiles.len())
            };
            reducer.run(layer, &mut helpers, &|size, texels| encoder.encode(size, texels), keep)?;
            let mut levels = written.into_iter().enumerate().map(|(level, tiles)| {
                let mut tags = encoder.tags(level, extents[level]);
                if index == 0 {
                    tags.extend(description::tags(plan, level, layer));
                }
                Page { tags, tiles, children: Vec::new() }
            });
            // A plane of a stack keeps its levels in sub-directories, as OME-TIFF asks.
            match levels.next() {
                Some(first) if layers > 1 => {
                    pages.push(Page { children: levels.collect(), ..first })
                }
                first => pages.extend(first.into_iter().chain(levels)),
            }
        }
    }
    writer.finish(pages)
}

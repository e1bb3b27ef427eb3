//! Bakes BC blocks into a DDS or a KTX2. Every block's place is known beforehand, so each row of tiles is
//! written there as it is made.

mod encode;
mod headers;

use std::path::Path;
use std::sync::Arc;

use encode::Encoder;
use headers::Layout;

use super::destination::Destination;
use super::levels::Reducer;
use super::options::Progress;
use super::{BakeOptions, Plan};
use crate::parallel::Helpers;
use crate::source::Storage;
use crate::texture::{Block, Extent, Region};
use crate::{Result, TileSource};

pub(super) fn write(
    source: Arc<dyn TileSource>,
    plan: &Plan,
    block: Block,
    path: &Path,
    mut options: BakeOptions,
) -> Result<()> {
    let encoder = Encoder::new(plan.desc, block)?;
    options.report(&[plan.losses(), encoder.losses(plan)].concat());
    let storage = Storage::Texels(encoder.from, source.info().reduction);
    let (reducer, extents) = (Reducer::new(source, storage, plan)?, plan.extents());
    let (layout, format) = (Layout::new(plan, encoder.to)?, encoder.to.format);

    let mut file = Destination::create(path, &options)?;
    file.write_at(0, &layout.header)?;
    let (mut helpers, layers) = (Helpers::new(options.threads), plan.desc.extent.depth);
    let mut progress = Progress::new(&mut options, path, &extents, layers.into());
    for layer in 0..layers {
        let keep = |level: usize, row: u32, tiles: Vec<Vec<u8>>| {
            let extent = extents[level];
            let band =
                Region::of_tile([0, row, 0], Extent { width: extent.width, ..plan.tile }, extent);
            let mut blocks = vec![0; format.bytes_for(band.extent()) as usize];
            for (column, tile) in (0..).zip(&tiles) {
                format.blit(
                    Region::of_tile([column, row, 0], plan.tile, extent),
                    tile,
                    band,
                    &mut blocks,
                );
            }
            let above = format.bytes_for(Extent::new(extent.width, band.y));
            file.write_at(layout.offset(level, layer) + above, &blocks)?;
            progress.advance(tiles.len())
        };
        reducer.run(layer, &mut helpers, &|size, texels| encoder.encode(size, texels), keep)?;
    }
    file.finish()
}

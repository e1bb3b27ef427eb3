//! The levels of a picture's planes, as the layers of one texture.
//!
//! A file can have many thousands of planes, so each is opened when it is first read.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::Decoder;
use crate::codec::color::Color;
use crate::source::contents::Selection;
use crate::source::resample::Reduction;
use crate::source::{Bands, Input, Prefetched, SourceInfo, StoredLevel};
use crate::texture::{ColorSpace, Region, TextureDesc};
use crate::{Result, TileCoding};

/// One level of one plane. Any region of it can be read, and `level` is for messages.
pub(super) trait Sheet: Send + Sync {
    fn stored_level(&self) -> StoredLevel;

    fn color(&self) -> &Color;

    fn read(&self, level: usize, region: Region, out: &mut [u8]) -> Result<()>;

    fn bands(&self) -> Option<Bands>;

    fn read_bands(&self, level: usize, region: Region, out: &mut [u8]) -> Result<()>;

    fn prefetch(&self, regions: &[Region]) -> Option<Prefetched>;

    fn coding(&self) -> Option<TileCoding>;

    fn read_coded(&self, tiles: &[Region], out: &mut [u8]) -> Result<Option<Vec<Range<usize>>>>;
}

/// A plane's levels, finest first. A plane that was never acquired has none, and is zero.
pub(super) type Sheets = Vec<Box<dyn Sheet>>;

/// Whether two sheets can be parts of one texture.
fn are_alike(a: &dyn Sheet, b: &dyn Sheet) -> bool {
    let format = |sheet: &dyn Sheet| sheet.color().format.with_color_space(ColorSpace::Linear);
    format(a) == format(b) && a.bands().zip(b.bands()).is_none_or(|(a, b)| a == b)
}

/// Adds a coarser level, unless it does not fit the last. It is then made instead.
pub(super) fn push_level(sheets: &mut Sheets, sheet: Box<dyn Sheet>) {
    let extent = sheet.stored_level().extent;
    let follows = |finer: &dyn Sheet| {
        let finer_extent = finer.stored_level().extent;
        are_alike(finer, &*sheet)
            && extent != finer_extent
            && Region::from(extent).is_within(finer_extent)
    };
    if sheets.last().is_none_or(|finer| follows(&**finer)) {
        sheets.push(sheet);
    }
}

pub(super) struct Stack {
    input: Arc<Input>,
    selection: Selection,
    /// The plane that all the others must be like.
    model: Arc<Sheets>,
    /// Opens a plane by its number.
    open: Box<dyn Fn(u64) -> Result<Sheets> + Send + Sync>,
    opened: Mutex<FxHashMap<u64, Arc<Sheets>>>,
}

impl Stack {
    /// `model` is a plane's number and its levels, of which it has at least one.
    pub fn new(
        input: &Arc<Input>,
        selection: Selection,
        (number, model): (u64, Sheets),
        open: impl Fn(u64) -> Result<Sheets> + Send + Sync + 'static,
    ) -> Self {
        let model = Arc::new(model);
        let opened = FxHashMap::from_iter([(number, model.clone())]).into();
        Self { input: input.clone(), selection, model, open: Box::new(open), opened }
    }

    pub fn info(&self) -> SourceInfo {
        let (color, extent) = (self.model[0].color(), self.model[0].stored_level().extent);
        let flat =
            TextureDesc::new(extent.width, extent.height, color.format).with_alpha(color.alpha());
        let depth = self.selection.layers();
        let level = |sheet: &dyn Sheet| match sheet.stored_level() {
            level if depth == 1 => level,
            // Only a flat picture can be read in order. A plane of a stack is then one tile.
            StoredLevel { extent, tile, is_in_order } => {
                let tile = if is_in_order { Some(extent) } else { tile };
                StoredLevel::new(crate::Extent { depth, ..extent }, tile)
            }
        };
        let info = SourceInfo::with_levels(
            self.selection.shape(flat),
            self.model.iter().map(|sheet| level(&**sheet)),
        );
        match color.nodata_in_a_channel() {
            Some(nodata) => {
                SourceInfo { reduction: Reduction::MeanWithout(nodata.to_bits()), ..info }
            }
            None => info,
        }
    }

    /// Calls `work` with one level of a layer, unless the file leaves that layer out.
    fn with_sheet<T>(
        &self,
        level: usize,
        layer: u32,
        work: impl FnOnce(&dyn Sheet) -> Result<T>,
    ) -> Result<Option<T>> {
        let number = self.selection.plane(layer);
        let known = self.opened.lock().get(&number).cloned();
        let sheets = match known {
            Some(sheets) => sheets,
            None => {
                let sheets = crate::source::io::unless_interrupted(|| (self.open)(number))??;
                self.opened.lock().entry(number).or_insert(sheets.into()).clone()
            }
        };
        let model = &*self.model[level];
        let extent = model.stored_level().extent;
        match sheets.iter().find(|sheet| sheet.stored_level().extent == extent) {
            Some(sheet) if are_alike(&**sheet, model) => work(&**sheet).map(Some),
            None if sheets.is_empty() => Ok(None),
            _ => Err(self.input.error(format!(
                "layer {layer} has no level of {extent} that is like the first layer's: open it as a layer by itself"
            ))),
        }
    }
}

fn flattened(regions: &[Region]) -> Vec<Region> {
    regions.iter().map(|region| region.with_depth(0, 1)).collect()
}

impl Decoder for Stack {
    fn read(&self, level: usize, region: Region, out: &mut [u8]) -> Result<()> {
        let read = self
            .with_sheet(level, region.z, |sheet| sheet.read(level, region.with_depth(0, 1), out))?;
        read.unwrap_or_else(|| self.model[level].color().background(out));
        Ok(())
    }

    fn bands(&self) -> Option<Bands> {
        self.model.iter().map(|sheet| sheet.bands()).reduce(Option::and)?
    }

    fn read_bands(&self, level: usize, region: Region, out: &mut [u8]) -> Result<()> {
        let flat = region.with_depth(0, 1);
        self.with_sheet(level, region.z, |sheet| sheet.read_bands(level, flat, out))?
            .unwrap_or_else(|| out.fill(0));
        Ok(())
    }

    fn prefetch(&self, level: usize, tiles: &[Region]) -> Option<Prefetched> {
        let of_layer = |tiles: &[Region]| {
            self.with_sheet(level, tiles[0].z, |sheet| Ok(sheet.prefetch(&flattened(tiles))))
                .ok()??
        };
        Some(Box::new(tiles.chunk_by(|a, b| a.z == b.z).filter_map(of_layer).collect::<Vec<_>>()))
    }

    fn coding(&self, level: usize) -> Option<TileCoding> {
        self.model[level].coding()
    }

    fn read_coded(
        &self,
        level: usize,
        tiles: &[Region],
        out: &mut [u8],
    ) -> Result<Option<Vec<Range<usize>>>> {
        let Some(layer) =
            tiles.first().map(|first| first.z).filter(|&z| tiles.iter().all(|tile| tile.z == z))
        else {
            return Ok(None);
        };
        let model = &*self.model[level];
        let read = self.with_sheet(level, layer, |sheet| {
            let is_alike = std::ptr::addr_eq(sheet, model)
                || (sheet.coding() == model.coding()
                    && sheet.stored_level() == model.stored_level());
            if is_alike { sheet.read_coded(&flattened(tiles), out) } else { Ok(None) }
        });
        read.map(Option::flatten)
    }
}

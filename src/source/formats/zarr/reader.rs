//! Cuts tiles of texels or of bands from the chunks of a Zarr's arrays.

use std::collections::hash_map::Entry;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::array::Array;
use crate::codec::Samples;
use crate::codec::color::Color;
use crate::source::contents::Selection;
use crate::source::formats::{Decoder, one_after_another};
use crate::source::{Bands, Prefetched, StoredLevel, zeroed};
use crate::texture::{Extent, Region};
use crate::{Result, TileCoding};

pub(super) struct Reader {
    /// The finest first.
    pub levels: Vec<Array>,
    /// The dimensions of the columns and of the rows.
    pub xy: [usize; 2],
    pub selection: Selection,
    /// The dimension of each of the selection's axes.
    pub dimensions: Vec<usize>,
    /// If the caller chose channels to make a colour of: their dimension, and their indices.
    pub channels: Option<(usize, Vec<u64>)>,
    pub samples: Samples,
    pub color: Color,
}

impl Reader {
    /// The dimensions along which the layers run, the slowest first.
    pub fn free_dimensions(&self) -> Vec<usize> {
        let free = self
            .selection
            .axes
            .iter()
            .zip(&self.dimensions)
            .filter(|(axis, _)| axis.chosen.is_none());
        free.map(|(_, &dimension)| dimension).collect()
    }

    pub fn stored_level(&self, array: &Array) -> StoredLevel {
        let free = self.free_dimensions();
        let sides = |shape: &[u64], depth: u64| {
            Extent::from_axes([shape[self.xy[0]], shape[self.xy[1]], depth].map(|side| side as u32))
        };
        // A tile takes all the layers of its chunk, where those are consecutive in every chunk.
        let together = free.last().filter(|&&last| {
            free.len() == 1 || array.shape[last].is_multiple_of(array.chunk[last])
        });
        let layers = free.iter().map(|&dimension| array.shape[dimension]).product();
        StoredLevel::new(
            sides(&array.shape, layers),
            Some(sides(&array.chunk, together.map_or(1, |&last| array.chunk[last]))),
        )
    }

    /// The position in an array of the first sample of a texel.
    fn position(&self, [x, y, layer]: [u32; 3], band: usize) -> Vec<u64> {
        let mut position = vec![0; self.levels[0].shape.len()];
        let on_axes = self.dimensions.iter().copied().zip(self.selection.position(layer));
        on_axes
            .chain(self.xy.into_iter().zip([x, y]))
            .for_each(|(dimension, at)| position[dimension] = at.into());
        if let Some((dimension, indices)) = &self.channels {
            position[*dimension] = indices[band];
        }
        position
    }

    /// The chunk that holds the first sample of one band of a tile.
    fn chunk_of(&self, array: &Array, tile: &Region, band: usize) -> Vec<u64> {
        self.position(tile.start(), band)
            .iter()
            .zip(&array.chunk)
            .map(|(at, side)| at / side)
            .collect()
    }

    /// Writes one band of a tile to every `step`th sample of `out`. `chunks` keeps what has been decoded.
    fn read_band(
        &self,
        (array, region, band): (&Array, Region, usize),
        chunks: &mut FxHashMap<Vec<u64>, Option<Vec<u8>>>,
        step: usize,
        out: &mut [u8],
    ) -> Result<()> {
        let (size, [across, down]) =
            (array.sample_type.bytes(), self.xy.map(|dimension| array.stride(dimension)));
        let mut rows = out.chunks_mut(region.width as usize * step * size);
        for layer in region.z..region.z + region.depth {
            let position = self.position([region.x, region.y, layer], band);
            let sides = || position.iter().zip(&array.chunk);
            let chunk = match chunks.entry(sides().map(|(at, side)| at / side).collect()) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => {
                    let chunk = array.read(new.key())?;
                    new.insert(chunk)
                }
            };
            let first: usize = sides()
                .enumerate()
                .map(|(dimension, (at, side))| (at % side) as usize * array.stride(dimension))
                .sum();
            for (y, row) in rows.by_ref().take(region.height as usize).enumerate() {
                match chunk.as_ref().map(|chunk| &chunk[(first + y * down) * size..]) {
                    None => row
                        .chunks_mut(step * size)
                        .for_each(|out| array.sample_type.store(array.fill, out)),
                    Some(line) if step == 1 && across == 1 => {
                        row.copy_from_slice(&line[..row.len()])
                    }
                    Some(line) => {
                        let pairs = row.chunks_mut(step * size).zip(line.chunks(across * size));
                        pairs
                            .for_each(|(out, sample)| out[..size].copy_from_slice(&sample[..size]));
                    }
                }
            }
        }
        Ok(())
    }
}

impl Decoder for Reader {
    fn read(&self, level: usize, region: Region, out: &mut [u8]) -> Result<()> {
        let (size, width) = (self.samples.count * self.samples.bits / 8, region.width as usize);
        if self.color.is_direct && size == self.color.format.unit_bytes() {
            return self.read_bands(level, region, out);
        }
        let (mut bands, mut values) = (zeroed(region.extent().texels() * size as u64)?, Vec::new());
        self.read_bands(level, region, &mut bands)?;
        for (line, out) in
            bands.chunks(width * size).zip(out.chunks_mut(width * self.color.format.unit_bytes()))
        {
            self.color.convert(&self.samples, std::iter::once(line), 0, &mut values, out);
        }
        Ok(())
    }

    fn bands(&self) -> Option<Bands> {
        Some(Bands::new(self.samples.count as u32, self.levels[0].sample_type))
    }

    fn read_bands(&self, level: usize, region: Region, out: &mut [u8]) -> Result<()> {
        let (array, chunks) = (&self.levels[level], &mut FxHashMap::default());
        (0..self.samples.count).try_for_each(|band| {
            self.read_band(
                (array, region, band),
                chunks,
                self.samples.count,
                &mut out[band * array.sample_type.bytes()..],
            )
        })
    }

    fn coding(&self, level: usize) -> Option<TileCoding> {
        let array = &self.levels[level];
        let texels = self.xy.map(|dimension| array.chunk[dimension] as usize);
        let is_one_tile = array.stride(self.xy[0]) == 1
            && array.chunk_bytes() == texels[0] * texels[1] * self.color.format.unit_bytes();
        array.coding().filter(|_| is_one_tile && self.color.is_direct && self.samples.count == 1)
    }

    fn read_coded(
        &self,
        level: usize,
        tiles: &[Region],
        out: &mut [u8],
    ) -> Result<Option<Vec<Range<usize>>>> {
        let array = &self.levels[level];
        one_after_another(
            tiles.iter().map(|tile| array.read_coded(&self.chunk_of(array, tile, 0))),
            out,
        )
    }

    fn prefetch(&self, level: usize, tiles: &[Region]) -> Option<Prefetched> {
        let array = &self.levels[level];
        let of_tile =
            |tile| (0..self.samples.count).map(move |band| self.chunk_of(array, tile, band));
        let mut chunks: Vec<_> = tiles.iter().flat_map(of_tile).collect();
        chunks.dedup();
        Some(array.prefetch(chunks))
    }
}

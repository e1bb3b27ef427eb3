//! What a worker is given, how it carries that out, and what it gives back.

use std::sync::Arc;

use super::pace::Preemption;
use super::staging::Staging;
use super::{Cost, TaskId};
use crate::codec::batch::{Batch, Target};
use crate::source::{Inputs, Packing, Part, Pyramid, Reading, StepId, Watch, zeroed};
use crate::texture::{Extent, Layout, Piece, Region, STAGING_BYTES, Tile, Uniform};
use crate::{Error, Result};

pub(crate) struct Task {
    pub id: TaskId,
    pub pyramid: Arc<Pyramid>,
    pub watch: Arc<Watch>,
    pub inputs: Inputs,
    pub job: Job,
}

pub(crate) enum Job {
    Load(LoadJob),
    Step(StepId),
}

/// Reads one tail, or sorted tiles of one level, into one buffer.
pub(crate) struct LoadJob {
    pub layout: Layout,
    pub tiles: Vec<Tile>,
    /// A unit of the source that is worth decoding in place.
    pub unit: Option<Extent>,
    /// Without one, ordinary memory is used.
    pub staging: Option<Staging>,
    /// Cache what is decoded, even if this load uses all of it.
    pub keeps_all: bool,
    pub may_patch: bool,
    /// If the device is to decode the tiles, the most scratch memory that one of them may take.
    pub device_scratch: Option<u64>,
}

pub(crate) struct Done {
    pub id: TaskId,
    /// `None` if it was cancelled before it read anything.
    pub cost: Option<Cost>,
    pub result: Result<Output>,
}

pub(crate) enum Output {
    Load(Content),
    Step(Part),
}

/// What a load has read.
pub(crate) struct Content {
    pub pieces: Vec<Piece>,
    pub buffer: Buffer,
    /// If the buffer holds stored tiles for the device to decode, rather than the pieces' texels.
    pub batch: Option<Batch>,
    /// Why a part of the texels is zeros.
    pub hole: Option<Error>,
    /// The tiles that are of one colour.
    pub colors: Vec<(Tile, Uniform)>,
}

pub(crate) enum Buffer {
    Staged(Staging),
    Unstaged(Vec<u8>),
}

/// What a thread keeps from one task to the next.
#[derive(Default)]
pub(super) struct Scratch {
    tile: Vec<u8>,
    load: Vec<u8>,
    packing: Packing,
    pub preemption: Preemption,
}

/// Lays out sorted tiles of one level, or a tail, as pieces of one buffer.
///
/// Tiles that make up a whole `unit` of the source are a piece, which is then decoded in place.
pub(crate) fn pieces(layout: &Layout, tiles: &[Tile], unit: Option<Extent>) -> Vec<Piece> {
    let (mut pieces, mut end, mut loose) = (Vec::new(), 0, tiles.to_vec());
    let mut add = |tile, level, region: Region| {
        let start = end;
        end += layout.desc.format.bytes_for(region.extent()) as usize;
        pieces.push(Piece { tile, level, region, bytes: start..end });
    };
    let (slot, level) = (tiles[0].slot(), tiles[0].level());
    let is_of_tiles =
        |unit: &Extent| (0..3).all(|i| unit.axes()[i].is_multiple_of(layout.tile.axes()[i]));
    if let Some(unit) = unit.filter(|unit| !tiles[0].is_tail() && is_of_tiles(unit)) {
        for &tile in tiles {
            let index = layout.row_region(tile, 1).in_tiles(unit).start();
            let region = Region::of_tile(index, unit, layout.desc.level_extent(level));
            if layout.tiles_in(slot, level, region).all(|part| loose.contains(&part)) {
                layout
                    .tiles_in(slot, level, region)
                    .for_each(|part| loose.retain(|&tile| tile != part));
                add(tile, level, region);
            }
        }
    }
    for row in loose.chunk_by(|left, right| left.precedes(*right)) {
        layout
            .regions(row[0], row.len() as u32)
            .for_each(|(level, region)| add(row[0], level, region));
    }
    pieces
}

impl Job {
    /// If staging memory `is_write_only`, texels are decoded elsewhere and copied into it.
    pub(super) fn run(
        self,
        (pyramid, watch, inputs): (&Pyramid, &Arc<Watch>, Inputs),
        scratch: &mut Scratch,
        is_write_only: bool,
    ) -> Result<Output> {
        let mut reading = Reading { inputs, ..Reading::new(watch, &mut scratch.tile) };
        let content = match self {
            Self::Step(step) => return pyramid.run_step(step, &mut reading).map(Output::Step),
            Self::Load(mut load) => match load.pack(pyramid, watch, &mut scratch.packing)? {
                Some(content) => content,
                None => {
                    load.decode(pyramid, reading, is_write_only.then_some(&mut scratch.load))?
                }
            },
        };
        Ok(Output::Load(content))
    }
}

impl LoadJob {
    /// Reads the stored tiles as they are, if the device is to decode them and can.
    fn pack(
        &mut self,
        pyramid: &Pyramid,
        watch: &Watch,
        packing: &mut Packing,
    ) -> Result<Option<Content>> {
        let Some(most_scratch) = self.device_scratch else { return Ok(None) };
        let pieces = pieces(&self.layout, &self.tiles, None);
        let place = |piece: &Piece| (piece.level, piece.region.z);
        if pieces.iter().any(|piece| place(piece) != place(&pieces[0]) || piece.region.depth > 1) {
            return Ok(None);
        }
        let mut unstaged = zeroed(if self.staging.is_some() { 0 } else { STAGING_BYTES as u64 })?;
        let out = self.staging.as_mut().map_or(&mut unstaged[..], Staging::as_mut);
        let targets = Target::all_of(&self.layout, &pieces);
        let Some(batch) =
            pyramid.pack(place(&pieces[0]), &targets, most_scratch, packing, watch, out)?
        else {
            return Ok(None);
        };
        unstaged.truncate(batch.len);
        let buffer = self.staging.take().map_or(Buffer::Unstaged(unstaged), Buffer::Staged);
        let color = |(tile, region)| Some((tile, packing.color_of(region)?));
        let colors =
            whole_tiles(&self.layout, &pieces).filter_map(|(_, part)| color(part)).collect();
        Ok(Some(Content { pieces, buffer, batch: Some(batch), hole: None, colors }))
    }

    /// With a `detour`, the texels are decoded into that, and copied to the staging buffer.
    fn decode(
        self,
        pyramid: &Pyramid,
        mut reading: Reading,
        detour: Option<&mut Vec<u8>>,
    ) -> Result<Content> {
        (reading.keeps_all, reading.may_patch) = (self.keeps_all, self.may_patch);
        let pieces = pieces(&self.layout, &self.tiles, self.unit);
        let len = pieces.last().map_or(0, |piece| piece.bytes.end);
        let mut colors = Vec::new();
        let mut read = |out: &mut [u8]| {
            read_pieces(pyramid, &pieces, out, &mut reading)
                .map(|()| colors = find_colors(&self.layout, &pieces, out))
        };
        let buffer = match (self.staging.filter(|_| len <= STAGING_BYTES), detour) {
            (Some(mut staging), Some(detour)) => {
                detour.resize(STAGING_BYTES, 0);
                read(&mut detour[..len])?;
                staging.as_mut()[..len].copy_from_slice(&detour[..len]);
                Buffer::Staged(staging)
            }
            (Some(mut staging), None) => {
                read(&mut staging.as_mut()[..len]).map(|()| Buffer::Staged(staging))?
            }
            (None, _) => {
                let mut texels = zeroed(len as u64)?;
                read(&mut texels).map(|()| Buffer::Unstaged(texels))?
            }
        };
        match reading.coverage.hole {
            // Zeros alone are no better than the fallback colour.
            Some(error) if !reading.coverage.has_texels => Err(error),
            hole => Ok(Content { pieces, buffer, batch: None, hole, colors }),
        }
    }
}

/// The tiles of some pieces that fill their pages, each with its piece and its texels.
fn whole_tiles<'a>(
    layout: &'a Layout,
    pieces: &'a [Piece],
) -> impl Iterator<Item = (&'a Piece, (Tile, Region))> {
    let parts = pieces.iter().flat_map(|piece| piece.parts(layout).map(move |part| (piece, part)));
    parts.filter(|(_, (tile, region))| !tile.is_tail() && region.extent() == layout.tile)
}

/// The tiles among some decoded pieces that are of one colour. It tells most others by their first texels.
fn find_colors(layout: &Layout, pieces: &[Piece], bytes: &[u8]) -> Vec<(Tile, Uniform)> {
    let (format, size) = (layout.desc.format, layout.desc.format.unit_bytes());
    let color = |(piece, (tile, region)): (&Piece, (Tile, Region))| {
        let (whole, own) = (format.in_units(piece.region), format.in_units(region));
        let row = |start| {
            &bytes[piece.bytes.start + whole.index_of(start) * size..][..own.width as usize * size]
        };
        let (first, mut texel) = (row(own.start()), [0; 16]);
        texel[..size].copy_from_slice(&first[..size]);
        let is_uniform = first[size..] == first[..first.len() - size]
            && own.rows().all(|start| row(start) == first);
        is_uniform.then_some((tile, Uniform::Texel(texel)))
    };
    whole_tiles(layout, pieces).filter_map(color).collect()
}

fn read_pieces(
    pyramid: &Pyramid,
    pieces: &[Piece],
    mut out: &mut [u8],
    reading: &mut Reading,
) -> Result<()> {
    for pieces in pieces.chunk_by(|a, b| a.level == b.level) {
        let target = |piece: &Piece| Some((piece.region, out.split_off_mut(..piece.bytes.len())?));
        let mut targets: Vec<_> = pieces.iter().filter_map(target).collect();
        pyramid.read(pieces[0].level, &mut targets, reading)?;
    }
    Ok(())
}

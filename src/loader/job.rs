//! What a worker is given, how it carries that out, and what it gives back.

use std::sync::Arc;

use super::pace::Preemption;
use super::staging::Staging;
use super::{Cost, TaskId};
use crate::source::{Inputs, Part, Pyramid, Reading, StepId, Watch, zeroed};
use crate::texture::{Extent, Layout, Piece, Region, STAGING_BYTES, Tile};
use crate::{Error, Result};

pub(crate) struct Task {
    pub id: TaskId,
    pub pyramid: Arc<Pyramid>,
    pub watch: Arc<Watch>,
    pub inputs: Inputs,
    pub job: Job,
}

pub(crate) enum Job {
    /// Reads the pieces into one buffer.
    Load {
        pieces: Vec<Piece>,
        /// Without one, the texels are decoded into ordinary memory.
        staging: Option<Staging>,
        /// Cache what is decoded, even if this load uses all of it.
        keeps_all: bool,
        may_patch: bool,
    },
    Step(StepId),
}

pub(crate) struct Done {
    pub id: TaskId,
    /// `None` if it was cancelled before it read anything.
    pub cost: Option<Cost>,
    pub result: Result<Output>,
}

pub(crate) enum Output {
    Load {
        pieces: Vec<Piece>,
        texels: Texels,
        /// Why a part of them is zeros.
        hole: Option<Error>,
    },
    Step(Part),
}

pub(crate) enum Texels {
    Staged(Staging),
    Unstaged(Vec<u8>),
}

/// What a thread keeps from one task to the next.
#[derive(Default)]
pub(super) struct Scratch {
    tile: Vec<u8>,
    load: Vec<u8>,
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
        let (pieces, staging) = match self {
            Self::Step(step) => return pyramid.run_step(step, &mut reading).map(Output::Step),
            Self::Load { pieces, staging, keeps_all, may_patch } => {
                (reading.keeps_all, reading.may_patch) = (keeps_all, may_patch);
                (pieces, staging)
            }
        };
        let len = pieces.last().map_or(0, |piece| piece.bytes.end);
        let mut read = |out: &mut [u8]| read_pieces(pyramid, &pieces, out, &mut reading);
        let texels = match staging.filter(|_| len <= STAGING_BYTES) {
            Some(mut staging) if is_write_only => {
                scratch.load.resize(STAGING_BYTES, 0);
                read(&mut scratch.load[..len])?;
                staging.as_mut()[..len].copy_from_slice(&scratch.load[..len]);
                Texels::Staged(staging)
            }
            Some(mut staging) => {
                read(&mut staging.as_mut()[..len]).map(|()| Texels::Staged(staging))?
            }
            None => {
                let mut texels = zeroed(len as u64)?;
                read(&mut texels).map(|()| Texels::Unstaged(texels))?
            }
        };
        match reading.coverage.hole {
            // Zeros alone are no better than the fallback colour.
            Some(error) if !reading.coverage.has_texels => Err(error),
            hole => Ok(Output::Load { pieces, texels, hole }),
        }
    }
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

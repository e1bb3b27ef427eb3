//! Asking for tiles from the host, and waiting for them.

use std::sync::{Arc, Weak};
use std::time::Duration;

use super::state::{Shared, State};
use super::{Streamer, Waited};
use crate::backend::{Backend, Front};
use crate::residency::Progress;
use crate::source::zeroed;
use crate::texture::{Extent, Hints, PAGE_BYTES, Region, Slot, TextureId, Tile, blit};
use crate::{Error, Result};

/// [`Streamer::read`] goes through a large region in steps of at most this many tiles.
const READ_TILES: u32 = 64;
/// It gives up after this many frames that made no room.
const READ_ATTEMPTS: u32 = 4;

/// Keeps a region resident until it is dropped, or its texture is replaced or removed.
#[must_use = "dropping this unpins the region"]
#[derive(Debug)]
pub struct Pinned {
    shared: Weak<Shared>,
    slot: Slot,
    serial: u64,
    tiles: Vec<Tile>,
}

impl Drop for Pinned {
    fn drop(&mut self) {
        let Some(shared) = self.shared.upgrade() else { return };
        // A stopped engine has nothing to unpin.
        let _ = shared.edit(|state| {
            if state.slot(self.slot).is_some_and(|texture| texture.pyramid.serial == self.serial) {
                state.residency.unpin(&self.tiles);
            }
            Ok(())
        });
    }
}

/// The tiles of regions of levels, with their tails, if they fit beside what is pinned.
/// A pin must fit beside the tails that are in use as well, since it cannot wait for them to idle.
fn tiles_that_fit(
    state: &State,
    what: &'static str,
    is_pin: bool,
    id: TextureId,
    regions: &[(u32, Region)],
) -> Result<Vec<Tile>> {
    let (layout, residency) = (state.layout(id)?, &state.residency);
    regions.iter().try_for_each(|&(level, region)| layout.desc.check_region(level, region))?;
    let refuse = |pages: u64, room: u32| {
        let [needed, available] =
            [pages, room.into()].map(|pages| pages.saturating_mul(PAGE_BYTES as u64));
        Err(Error::Budget { what: what.into(), needed, available })
    };
    // Counted before they are listed, since there could be billions.
    let tiled = regions.iter().filter(|(level, _)| !layout.in_tail(*level));
    let count =
        tiled.map(|(_, region)| region.in_tiles(layout.tile).extent().texels()).sum::<u64>();
    if count > residency.capacity().into() {
        return refuse(count, residency.room_for(&[]));
    }
    let tiles =
        regions.iter().flat_map(|&(level, region)| layout.tiles_in(id.slot(), level, region));
    let tiles = residency.with_tails(id.slot(), tiles);
    match (residency.pages_to_pin(&tiles), residency.room_for(&tiles)) {
        (pages, room)
            if pages > room.into() && is_pin
                || pages > u64::from(residency.capacity() - residency.pinned_pages()) =>
        {
            refuse(pages, room)
        }
        _ => Ok(tiles),
    }
}

impl<B: Backend> Streamer<B> {
    /// Starts to load a region of a level, and the texture's tail, ahead of other tiles.
    ///
    /// They stay at least until a frame that could read them has ended. A region that cannot fit
    /// in the budget is refused. A request does not lapse: ahead of a moving camera, use pins, whose
    /// loads are withdrawn when they are dropped.
    pub fn request(&mut self, id: TextureId, level: u32, region: Region) -> Result<()> {
        self.shared.edit(|state| {
            let tiles = tiles_that_fit(state, "the region", false, id, &[(level, region)])?;
            state.residency.request(&tiles, self.shared.now());
            Ok(())
        })
    }

    /// Like [`request`](Self::request), but the tiles stay until the result is dropped.
    ///
    /// On a texture that nothing has touched yet, this waits while its array is made.
    pub fn pin(&mut self, id: TextureId, level: u32, region: Region) -> Result<Pinned> {
        self.open(id)?;
        self.shared.edit(|state| {
            let tiles = tiles_that_fit(state, "the pin", true, id, &[(level, region)])?;
            state.residency.pin(&tiles, self.shared.now());
            let serial = state.texture(id)?.pyramid.serial;
            Ok(Pinned { shared: Arc::downgrade(&self.shared), slot: id.slot(), serial, tiles })
        })
    }

    /// Drops what the frames so far have missed, and cancels its loads, as when the camera jumps.
    /// Otherwise a miss stands for four frames. Requests and pins stay.
    pub fn drop_misses(&mut self) -> Result<()> {
        self.shared.edit(|state| {
            state.residency.drop_misses();
            Ok(())
        })
    }

    /// Pins all of a texture for good, if its hints say so.
    pub(super) fn pin_if_small(&mut self, id: TextureId) -> Result<()> {
        let pyramid = self.shared.state.lock().texture(id)?.pyramid.clone();
        if !pyramid.hints.contains(Hints::SMALL) {
            return Ok(());
        }
        self.open(id)?;
        let desc = pyramid.desc();
        let levels: Vec<_> =
            (0..desc.levels()).map(|level| (level, desc.level_extent(level).into())).collect();
        self.shared.edit(|state| {
            let tiles = tiles_that_fit(state, "a texture with the hint SMALL", true, id, &levels)?;
            state.residency.pin(&tiles, self.shared.now());
            Ok(())
        })
    }

    /// Waits until the size of a texture's tail is known.
    fn open(&mut self, id: TextureId) -> Result<()> {
        self.end_frame()?;
        self.shared.edit(|state| {
            if state.layout(id)?.tail.is_none() {
                state.residency.want_open(id.slot());
            }
            Ok(())
        })?;
        let outcome =
            |state: &State| match (state.residency.open_outcome(id.slot()), state.texture(id)) {
                (Some(true), _) => Some(Ok(())),
                (Some(false), Ok(texture)) => texture.open_error.clone().map(Err),
                (None, Ok(texture)) => {
                    state.residency.opens_are_blocked().then_some(Err(Error::Budget {
                        what: "the texture's array".into(),
                        needed: texture.array_bytes,
                        available: state
                            .shares
                            .array_room
                            .saturating_sub(state.residency.array_bytes()),
                    }))
                }
                (_, Err(error)) => Some(Err(error)),
            };
        self.shared.wait_for(Duration::MAX, outcome)?.unwrap_or(Ok(()))
    }

    /// Waits for the finished frames to end, and then until what they and the host have asked for
    /// is resident, cannot be, or `limit` has passed.
    pub fn wait(&mut self, limit: Duration) -> Result<Waited> {
        self.end_frame()?;
        self.has_waited = true;
        let begun = self.shared.table.lock().begun().0;
        let outcome = |state: &State| match state.residency.progress() {
            _ if state.residency.completed() < begun => None,
            Progress::Busy => None,
            Progress::Done => Some(Waited::Resident),
            Progress::NoRoom => Some(Waited::OverBudget),
            Progress::Failed => Some(Waited::Failed),
        };
        Ok(self.shared.wait_for(limit, outcome)?.unwrap_or(Waited::TimedOut))
    }

    /// The unfiltered colours of a region of a level, row by row, exactly as kernels would fetch them.
    ///
    /// This runs frames of its own, and waits for the tiles. The region can be larger than the budget.
    pub fn read(&mut self, id: TextureId, level: u32, region: Region) -> Result<Vec<[f32; 4]>> {
        self.desc(id)?.check_region(level, region)?;
        self.open(id)?;
        let mut colors = zeroed::<[f32; 4]>(region.extent().texels())?;
        let room = |state: &State| state.residency.capacity() - state.residency.pinned_pages();
        // The room can shrink meanwhile, if the device turns out to be full.
        'again: loop {
            let (tile, before) =
                self.shared.edit(|state| Ok((state.layout(id)?.tile, room(state))))?;
            let side = (before / 2).clamp(1, READ_TILES).isqrt();
            let step = Extent { width: tile.width * side, height: tile.height * side, ..tile };
            for index in region.in_tiles(step).positions() {
                let part =
                    Region::of_tile(index, step, Extent::from_axes(region.end())).intersect(region);
                match self.read_part(id, level, part) {
                    Err(Error::Budget { .. }) if room(&self.shared.state.lock()) < before => {
                        continue 'again;
                    }
                    read => blit(1, part, &read?, region, &mut colors),
                }
            }
            return Ok(colors);
        }
    }

    fn read_part(&mut self, id: TextureId, level: u32, region: Region) -> Result<Vec<[f32; 4]>> {
        let layout = self.shared.state.lock().layout(id)?;
        let tiles: Vec<_> = layout.tiles_in(id.slot(), level, region).collect();
        for _ in 0..READ_ATTEMPTS {
            self.request(id, level, region)?;
            let begun = self.shared.table.lock().begun().0;
            // Not for the tail, which can take a pass over the whole file.
            let outcome = |state: &State| {
                let (texture, residency) = (state.texture(id).ok()?, &state.residency);
                if let Some(tile) = tiles.iter().find(|&&tile| residency.has_failed(tile)) {
                    return texture
                        .tile_errors
                        .get(tile)
                        .or(texture.open_error.as_ref())
                        .cloned()
                        .map(Err);
                }
                let is_stuck =
                    residency.completed() == begun && residency.progress() != Progress::Busy;
                (is_stuck || tiles.iter().all(|&tile| residency.is_resident(tile)))
                    .then_some(Ok(()))
            };
            self.shared.wait_for(Duration::MAX, outcome)?.transpose()?;
            self.has_waited = true;
            let samples = self.own_frame(|front| front.read(id, level, region))?;
            if samples.iter().all(|sample| sample.exact) {
                return Ok(samples.iter().map(|sample| sample.color).collect());
            }
        }
        Err(Error::Budget {
            what: "the region".into(),
            needed: (tiles.len() * PAGE_BYTES) as u64,
            available: 0,
        })
    }
}

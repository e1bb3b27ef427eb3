//! Asking for tiles from the host, and waiting for them.

use std::sync::{Arc, Weak};
use std::time::Duration;

use super::{Streamer, Ticket, TicketStatus, Waited};
use crate::backend::{Backend, Front};
use crate::engine::{Shared, State};
use crate::residency::{Progress, Residency, Wanted};
use crate::source::{SourceId, zeroed};
use crate::texture::{Extent, PAGE_BYTES, Region, TextureId, blit};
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
    id: TextureId,
    source: SourceId,
    tiles: Wanted,
}

impl Drop for Pinned {
    fn drop(&mut self) {
        let Some(shared) = self.shared.upgrade() else { return };
        // A stopped engine, or a texture that is gone, has nothing to unpin.
        let _ = shared.edit(|state| {
            if state.texture(self.id)?.pyramid.id == self.source {
                state.residency.unpin(&self.tiles);
            }
            Ok(())
        });
    }
}

/// What the host is asking for.
#[derive(Clone, Copy, PartialEq)]
enum Asking {
    Request,
    Pin,
    WholeTexture,
}

/// The tiles of regions of levels, with their tails, if they fit beside what is pinned.
/// A pin must fit beside the tails that are in use as well, since it cannot wait for them to idle.
fn tiles_that_fit(
    state: &State,
    asking: Asking,
    id: TextureId,
    regions: &[(u32, Region)],
) -> Result<Wanted> {
    let (layout, residency) = (state.layout(id)?, &state.residency);
    regions.iter().try_for_each(|&(level, region)| layout.desc.check_region(level, region))?;
    let refuse = |pages: u64, room: u32| {
        let what = match asking {
            Asking::Request => "the region",
            Asking::Pin => "the pin",
            Asking::WholeTexture => "a texture with the hint SMALL",
        };
        let [needed, available] =
            [pages, room.into()].map(|pages| pages.saturating_mul(PAGE_BYTES as u64));
        Err(Error::Budget { what: what.into(), needed, available })
    };
    let unpinned = residency.capacity() - residency.pinned_pages();
    // They are counted before they are listed, since there could be billions.
    let tiled = regions.iter().filter(|(level, _)| !layout.in_tail(*level));
    let count =
        tiled.map(|(_, region)| region.in_tiles(layout.tile).extent().texels()).sum::<u64>();
    if count > residency.capacity().into() {
        return refuse(count, unpinned);
    }
    let tiles =
        regions.iter().flat_map(|&(level, region)| layout.tiles_in(id.slot(), level, region));
    let wanted = residency.with_tails(id.slot(), tiles);
    let room = if asking == Asking::Request { unpinned } else { residency.room_for(&wanted) };
    match residency.pages_to_pin(&wanted) {
        pages if pages > room.into() => refuse(pages, room),
        _ => Ok(wanted),
    }
}

impl<B: Backend> Streamer<B> {
    /// Starts to load a region of a level, and the texture's tail, ahead of other tiles.
    ///
    /// They stay at least until a frame that could read them has ended. A region that cannot fit
    /// in the budget is refused. A request does not lapse: ahead of a moving camera, use
    /// [tickets](Self::request_with_ticket) or pins, which can be withdrawn.
    pub fn request(&mut self, id: TextureId, level: u32, region: Region) -> Result<()> {
        self.ask(Asking::Request, id, &[(level, region)], |state, tiles, now| {
            state.residency.request(&tiles, now)
        })
    }

    /// Does something with the tiles of some regions, if they fit.
    fn ask<T>(
        &mut self,
        asking: Asking,
        id: TextureId,
        regions: &[(u32, Region)],
        act: impl Fn(&mut State, Wanted, Duration) -> T,
    ) -> Result<T> {
        self.yielding_scratch(|Self { shared, .. }| {
            shared.edit(|state| {
                let tiles = tiles_that_fit(state, asking, id, regions)?;
                Ok(act(state, tiles, shared.now()))
            })
        })
    }

    /// Like [`request`](Self::request), with a ticket through which the request can be polled, waited for
    /// and cancelled. The ticket follows only the region's own tiles. The tail is loaded too, unless it
    /// would have to be made from over 64 MiB of finer levels.
    pub fn request_with_ticket(
        &mut self,
        id: TextureId,
        level: u32,
        region: Region,
    ) -> Result<Ticket> {
        let id = self.ask(Asking::Request, id, &[(level, region)], |state, tiles, now| {
            state.residency.request_with_ticket(&tiles, now)
        })?;
        Ok(Ticket { shared: Arc::downgrade(&self.shared), id })
    }

    /// Like [`request`](Self::request), but the tiles stay until the result is dropped.
    ///
    /// On a texture that nothing has touched yet, this waits while its array is made.
    pub fn pin(&mut self, id: TextureId, level: u32, region: Region) -> Result<Pinned> {
        self.open(id)?;
        let (source, tiles) =
            self.ask(Asking::Pin, id, &[(level, region)], |state, tiles, now| {
                state.residency.pin(&tiles, now);
                (state.textures[id.slot()].pyramid.id, tiles)
            })?;
        Ok(Pinned { shared: Arc::downgrade(&self.shared), id, source, tiles })
    }

    /// Drops what the frames so far have missed, and cancels its loads, as when the camera jumps.
    /// Otherwise a miss stands until the host has redrawn its views four times without it. Requests and
    /// pins stay.
    pub fn drop_misses(&mut self) -> Result<()> {
        self.shared.edit(|state| {
            state.residency.drop_misses();
            Ok(())
        })
    }

    /// Pins all of a texture for good, if its hints say so.
    pub(super) fn pin_if_small(&mut self, id: TextureId) -> Result<()> {
        let pyramid = self.shared.state.lock().texture(id)?.pyramid.clone();
        if !pyramid.policy.is_pinned_whole {
            return Ok(());
        }
        self.open(id)?;
        let desc = pyramid.desc();
        let levels: Vec<_> =
            (0..desc.levels()).map(|level| (level, desc.level_extent(level).into())).collect();
        self.ask(Asking::WholeTexture, id, &levels, |state, tiles, now| {
            state.residency.pin(&tiles, now)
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
        let outcome = |State { residency, shares, .. }: &State| {
            if residency.layout(id.slot())?.tail.is_some() {
                return Some(Ok(()));
            }
            let no_room = || Error::Budget {
                what: "the texture's array".into(),
                needed: residency.array_bytes_of(id.slot()),
                available: shares.array_room.saturating_sub(residency.array_bytes()),
            };
            residency.are_arrays_blocked().then(no_room).map(Err)
        };
        let outcome = |state: &mut State| match state.residency.open_error(id.slot()) {
            Some(error) => Some(Err(state.describe(id.slot(), None, error.clone()))),
            None => outcome(state),
        };
        self.shared.wait_for(Duration::MAX, outcome)?.unwrap_or(Ok(()))
    }

    /// Waits for the finished frames to end, and then until what they and the host have asked for
    /// is resident, cannot be, or `limit` has passed.
    ///
    /// A tile whose failure [is transient](Error::is_transient) counts as failed after its third attempt,
    /// although it is still being tried in the background.
    ///
    /// A tail that nobody has named is not waited for if it must be made from much of the source: over
    /// 64 MiB for a frame's misses, or over 1 GiB for a request or a pin. It is made in the background.
    pub fn wait(&mut self, limit: Duration) -> Result<Waited> {
        self.wait_and(limit, Residency::progress, |_| ())
            .map(|outcome| outcome.map_or(Waited::TimedOut, |outcome| outcome.0))
    }

    /// Waits likewise, and lets the caller look at the state in which the wait ended.
    pub(super) fn wait_and<T>(
        &mut self,
        limit: Duration,
        progress: fn(&Residency) -> Progress,
        look: impl Fn(&State) -> T,
    ) -> Result<Option<(Waited, T)>> {
        self.end_frame()?;
        self.has_waited = true;
        let begun = self.shared.table.lock().begun();
        self.shared.wait_for(limit, |state| {
            let waited = match progress(&state.residency) {
                _ if state.residency.completed() < begun => return None,
                Progress::Busy => return None,
                Progress::Done => Waited::Resident,
                Progress::NoRoom => Waited::OverBudget,
                Progress::Failed => Waited::Failed,
            };
            let seen = look(state);
            state.residency.note_wait();
            Some((waited, seen))
        })
    }

    /// Has a texture's failed tiles tried again, as when its file has been mended or its server is back.
    /// Those that are pinned, requested or in view start to load at once, and the others when they are
    /// next asked for. Resident tiles stay. The id can be that of a UDIM set.
    ///
    /// Tiles whose failure [is transient](Error::is_transient) are tried again without this.
    pub fn retry_failed(&mut self, id: TextureId) -> Result<()> {
        self.shared.edit(|state| {
            let Some(members) = self.sets.get(&id) else {
                state.texture(id)?;
                state.retry_failed(id.slot());
                return Ok(());
            };
            for (_, member) in members {
                if state.texture(*member).is_ok() {
                    state.retry_failed(member.slot());
                }
            }
            Ok(())
        })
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
        let tile = self.shared.state.lock().layout(id)?.tile;
        for _ in 0..READ_ATTEMPTS {
            let ticket = self.request_with_ticket(id, level, region)?;
            let status = ticket.wait(Duration::MAX);
            ticket.cancel();
            if let TicketStatus::Failed(error) = status {
                return Err(error);
            }
            self.has_waited = true;
            let samples = self.own_frame(|front| front.read(id, level, region))?;
            if samples.iter().all(|sample| sample.exact) {
                return Ok(samples.iter().map(|sample| sample.color).collect());
            }
        }
        Err(Error::Budget {
            what: "the region".into(),
            needed: region.in_tiles(tile).extent().texels() * PAGE_BYTES as u64,
            available: 0,
        })
    }
}

//! Changing the device budget, and how it is divided.

use std::time::Duration;

use super::Streamer;
use crate::backend::Backend;
use crate::engine::{Needs, Shares, State};
use crate::texture::{BLOCK_PAGES, PAGE_BYTES, TextureId};
use crate::{Error, Result};

/// How long shrinking waits for the frames in flight and for pins, and how long for tails that moved.
const SHRINK_LIMIT: Duration = Duration::from_secs(60);
const RELOAD_LIMIT: Duration = Duration::from_secs(2);

impl<B: Backend> Streamer<B> {
    /// Changes the device budget. It is refused if the pinned tiles would not fit.
    ///
    /// If memory must be given back, this waits for the frames in flight, until every pinned tile
    /// is resident, and up to 2 s for the tails that had to move. On `wgpu`, whose slabs are each a
    /// fixed share of the budget, any change that alters their size does that, and every tile loads again.
    pub fn set_device_budget(&mut self, bytes: u64) -> Result<()> {
        self.yielding_scratch(|own| {
            own.share_out(Shares::new(own.capabilities.costs, bytes, own.needs)?)
        })
    }

    /// Makes room in the budget for a slot, for arrays that take this much more, and for the device's
    /// decoders if the slot's texture `is_coded`.
    pub(super) fn reserve(
        &mut self,
        id: TextureId,
        array_bytes: i64,
        is_coded: bool,
    ) -> Result<()> {
        let needs = Needs {
            slots: self.needs.slots.max(id.slot().index() + 1),
            array_bytes: self.needs.array_bytes.saturating_add_signed(array_bytes),
            ..self.needs
        };
        let decodes = self.needs.decodes || (is_coded && self.capabilities.decodes);
        match self.provide_for(Needs { decodes, ..needs }) {
            Err(Error::Budget { .. }) if decodes => {
                self.provide_for(Needs { decodes: false, ..needs })
            }
            result => result,
        }
    }

    fn provide_for(&mut self, needs: Needs) -> Result<()> {
        let before = self.shared.state.lock().shares;
        let shares = Shares::new(self.capabilities.costs, before.budget, needs)?;
        if shares != before {
            self.share_out(shares)?;
        }
        self.needs = needs;
        Ok(())
    }

    /// Makes a call. If it is refused for lack of room that the device's decoders have, they give that
    /// up, and it is made again. If it is refused even so, they keep their room.
    pub(super) fn yielding_scratch<T>(
        &mut self,
        call: impl Fn(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let result = call(self);
        let scratch = self.shared.state.lock().shares.scratch;
        if !matches!(result, Err(Error::Budget { needed, available, .. }) if needed <= available + scratch && scratch > 0)
        {
            return result;
        }
        self.provide_for(Needs { decodes: false, ..self.needs })?;
        self.capabilities.decodes = false;
        let result = call(self);
        if matches!(result, Err(Error::Budget { .. })) {
            self.capabilities.decodes = true;
            self.provide_for(Needs { decodes: true, ..self.needs })?;
        } else {
            tracing::info!("decoding on the GPU has given up its memory, and is off from now on");
        }
        result
    }

    fn share_out(&mut self, shares: Shares) -> Result<()> {
        self.end_frame()?;
        let (mut has_moved, mut moved_tails) = self.shared.edit(|state| {
            let pages = [
                state.residency.pinned_footprint(shares.blocks, None),
                shares.blocks * BLOCK_PAGES,
            ];
            let [needed, available] = pages.map(|pages| u64::from(pages) * PAGE_BYTES as u64);
            if needed > available {
                return Err(Error::Budget { what: "what is pinned".into(), needed, available });
            }
            // Nothing may grow yet, or the engine could fill more pages than the table has cells.
            let blocks = shares.blocks.min(state.shares.blocks);
            state.shares.scratch = state.shares.scratch.min(shares.scratch);
            state.residency.limit_sharing(shares.sharing_tiles.min(state.shares.sharing_tiles));
            let moved_tails =
                state.residency.resize(blocks, shares.array_room.min(state.shares.array_room));
            Ok((
                !state.residency.is_within_limits() || state.residency.is_moving_tiles(),
                moved_tails,
            ))
        })?;
        let fits = |state: &mut State| {
            (state.residency.is_within_limits() && state.scratch_bytes <= shares.scratch)
                .then_some(())
        };
        let released = self.shared.wait_for(SHRINK_LIMIT, fits)?;
        // Only now can the tables and arrays have what the pages gave up.
        self.shared.edit(|state| {
            state.shares = shares;
            state.residency.limit_sharing(shares.sharing_tiles);
            // A backend that has few slabs must replace them to grow.
            moved_tails.extend(state.residency.resize(shares.blocks, shares.array_room));
            has_moved |= state.residency.is_moving_tiles();
            state.note_peak();
            self.shared.table.lock().resize(shares.table);
            Ok(())
        })?;
        released.ok_or(Error::TimedOut("frames to end, so that memory could be given back"))?;
        if has_moved {
            let has_tails = |state: &mut State| {
                while moved_tails.pop_if(|tail| !state.residency.is_coming(*tail)).is_some() {}
                moved_tails.is_empty().then_some(())
            };
            self.shared.wait_for(RELOAD_LIMIT, has_tails)?;
            let has_pins = |state: &mut State| state.residency.has_all_pins().then_some(());
            self.shared
                .wait_for(SHRINK_LIMIT, has_pins)?
                .ok_or(Error::TimedOut("pinned tiles to load again"))?;
        }
        Ok(())
    }
}

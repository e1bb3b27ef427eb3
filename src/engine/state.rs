//! Everything behind the streamer's main lock, and the carrying out of residency's changes.

use std::collections::VecDeque;
use std::sync::Arc;

use super::errors::{ErrorLog, ErrorQueue};
use super::shares::Shares;
use crate::backend::{Array, Binding, Cell, Record, Table};
use crate::residency::{Change, LoadId, Residency};
use crate::source::{Pyramid, SourceId};
use crate::texture::{
    BLOCK_BYTES, FrameIndex, Layout, Region, Run, Sampler, Slot, Slots, TextureId, Tile,
};
use crate::{Error, Result};

/// What a texture is to the host, its source and the backend. Its tiles are residency's concern.
pub(crate) struct Texture {
    pub id: TextureId,
    pub name: String,
    pub pyramid: Arc<Pyramid>,
    pub sampler: Sampler,
    /// Its blocks have no alpha, even if they are decoded to texels that have.
    pub is_rgb: bool,
    /// As in its [`Record`].
    pub edge_levels: u32,
    pub array: Option<Arc<dyn Array>>,
    pub binding: Option<Binding>,
    pub errors: ErrorLog,
    /// How many of its loads the device could not decode.
    pub refusals: u64,
}

/// Something that a frame in flight may still be reading.
pub(super) enum Retired {
    /// Pages, and the array that they are mapped into.
    Pages(Option<Arc<dyn Array>>, Run),
    Binding(Binding),
    /// An array, and what it takes out of the budget.
    Array(Option<Arc<dyn Array>>, u64),
}

pub(crate) struct State {
    pub residency: Residency,
    pub shares: Shares,
    pub textures: Slots<Texture>,
    pub errors: ErrorQueue,
    pub peak_bytes: u64,
    /// The scratch memory that the store has. It follows `shares`, on the engine's thread.
    pub scratch_bytes: u64,
    /// Another frame would show something else, or there is a new error to take.
    pub has_news_for_host: bool,
    /// In order, each with the last frame that could read it.
    retired: VecDeque<(FrameIndex, Retired)>,
    /// These four are what the engine's thread has yet to act on.
    pub(super) releases: Vec<usize>,
    pub(super) cancelled: Vec<LoadId>,
    pub(super) invalidated: Vec<SourceId>,
    pub(super) removed: Vec<SourceId>,
}

impl State {
    pub fn new(shares: Shares, mut residency: Residency) -> Self {
        residency.resize(shares.blocks, shares.array_room);
        residency.limit_sharing(shares.sharing_tiles);
        Self {
            residency,
            shares,
            textures: Slots::default(),
            errors: ErrorQueue::default(),
            peak_bytes: shares.table_bytes,
            scratch_bytes: 0,
            has_news_for_host: false,
            retired: VecDeque::new(),
            releases: Vec::new(),
            cancelled: Vec::new(),
            invalidated: Vec::new(),
            removed: Vec::new(),
        }
    }

    pub fn texture(&self, id: TextureId) -> Result<&Texture> {
        self.textures
            .get(id.slot())
            .filter(|texture| texture.id == id)
            .ok_or(Error::UnknownTexture(id))
    }

    pub fn texture_mut(&mut self, id: TextureId) -> Result<&mut Texture> {
        let texture = self.textures.get_mut(id.slot());
        texture.filter(|texture| texture.id == id).ok_or(Error::UnknownTexture(id))
    }

    pub fn layout(&self, id: TextureId) -> Result<Layout> {
        self.texture(id)?;
        self.residency.layout(id.slot()).ok_or(Error::UnknownTexture(id))
    }

    pub fn device_bytes(&self) -> u64 {
        let pages = u64::from(self.residency.committed_blocks()) * BLOCK_BYTES;
        pages + self.scratch_bytes + self.shares.table_bytes + self.residency.array_bytes()
    }

    pub fn note_peak(&mut self) {
        self.peak_bytes = self.peak_bytes.max(self.device_bytes());
    }

    /// Removes the texture in a slot. It is returned so that its source can be dropped outside the locks.
    pub fn vacate(&mut self, slot: Slot, table: &mut Table) -> Option<Texture> {
        self.removed.push(self.textures.get(slot)?.pyramid.id);
        self.has_news_for_host = true;
        self.residency.remove(slot);
        self.apply(table);
        table.set_record(slot, None);
        self.textures.remove(slot)
    }

    /// Drops all that shows `region` of a texture's level 0, wherever it is.
    pub fn invalidate(&mut self, slot: Slot, region: Region) {
        let texture = &mut self.textures[slot];
        texture.pyramid.invalidate(region);
        texture.errors = ErrorLog::default();
        self.invalidated.push(texture.pyramid.id);
        self.residency.invalidate(slot, region);
        self.has_news_for_host = true;
    }

    /// Forgets a texture's failures, so that what is still wanted is tried again.
    pub fn retry_failed(&mut self, slot: Slot) {
        let texture = &mut self.textures[slot];
        texture.pyramid.forget_failures();
        texture.errors = ErrorLog::default();
        self.has_news_for_host |= self.residency.has_failures(slot);
        self.residency.retry_failed(slot);
    }

    /// Shows the next frame what the slot holds now.
    pub fn publish_record(&self, slot: Slot, table: &mut Table) {
        let record =
            self.textures.get(slot).zip(self.residency.layout(slot)).map(|(texture, layout)| {
                let sampler =
                    if texture.is_rgb { texture.sampler.opaque_border() } else { texture.sampler };
                Record {
                    id: texture.id,
                    layout,
                    sampler,
                    binding: texture.binding.clone(),
                    is_set: false,
                    edge_levels: texture.edge_levels,
                }
            });
        table.set_record(slot, record);
    }

    /// Swaps a texture's binding. The old one outlasts the frames that have begun.
    pub fn rebind(&mut self, slot: Slot, binding: Option<Binding>, table: &mut Table) {
        let texture = self.textures.get_mut(slot);
        let old = texture.and_then(|texture| std::mem::replace(&mut texture.binding, binding));
        self.retired.extend(old.map(|old| (table.begun(), Retired::Binding(old))));
        self.publish_record(slot, table);
    }

    /// Carries out the changes that residency has planned, or leaves them for the engine's thread.
    pub fn apply(&mut self, table: &mut Table) {
        let last_reader = table.begun();
        for change in self.residency.take_changes() {
            match change {
                Change::Publish(tile, page) => table.insert(Cell { tile, page }),
                Change::Unpublish(tile) => table.remove(tile),
                Change::Retire(run) => self.retire(run, last_reader),
                Change::Close(slot, bytes) => {
                    self.rebind(slot, None, table);
                    let array =
                        self.textures.get_mut(slot).and_then(|texture| texture.array.take());
                    self.retired.push_back((last_reader, Retired::Array(array, bytes)));
                }
                Change::Cancel(load) => self.cancelled.push(load),
                Change::Release(slab) => self.releases.push(slab),
            }
        }
    }

    fn array(&self, slot: Slot) -> Option<&Arc<dyn Array>> {
        self.textures.get(slot)?.array.as_ref()
    }

    fn retire(&mut self, run: Run, last_reader: FrameIndex) {
        if let Some((frame, Retired::Pages(Some(_), last))) = self.retired.back_mut()
            && *frame == last_reader
            && last.absorb(run)
        {
            return;
        }
        let array = self.array(run.tile.slot()).cloned();
        self.retired.push_back((last_reader, Retired::Pages(array, run)));
    }

    /// The oldest retired thing, if no frame after `frames_done` can read it.
    pub(super) fn next_due(&mut self, frames_done: FrameIndex) -> Option<Retired> {
        let (_, mut due) = self.retired.pop_front_if(|(frame, _)| *frame <= frames_done)?;
        if let Retired::Pages(mapped, run) = &mut due {
            // A closed array is about to be destroyed, so it need not be unmapped.
            let open = self.array(run.tile.slot());
            mapped.take_if(|mapped| open.is_none_or(|open| !Arc::ptr_eq(open, mapped)));
        }
        Some(due)
    }

    /// Says which texels a cause has cost: a tile's or, with no tile, a whole texture's.
    pub fn describe(&self, slot: Slot, tile: Option<Tile>, cause: Error) -> Error {
        let (Some(layout), Some(texture)) = (self.residency.layout(slot), self.textures.get(slot))
        else {
            return cause;
        };
        let part =
            tile.filter(|_| layout.tail.is_some()).and_then(|tile| layout.regions(tile, 1).next());
        let (level, region) = part.unwrap_or((0, layout.desc.extent.into()));
        Error::Load {
            texture: texture.id,
            name: texture.name.clone(),
            level,
            region,
            cause: cause.into(),
        }
    }

    /// The error of a tile that has failed.
    pub fn error_of(&self, tile: Tile) -> Option<Error> {
        Some(self.describe(tile.slot(), Some(tile), self.residency.failure_of(tile)?.clone()))
    }

    /// Notes why a tile, or with no tile a whole texture, is lost. The host hears of each cause once.
    pub(super) fn note_error(&mut self, slot: Slot, tile: Option<Tile>, cause: Error) {
        let error = self.describe(slot, tile, cause.clone());
        let Some(texture) = self.textures.get_mut(slot) else { return };
        if self.errors.report(&mut texture.errors, &error, &cause) {
            tracing::warn!(id = %texture.id, name = ?texture.name, %error, "load failed");
            self.has_news_for_host = true;
        }
    }

    pub(super) fn note_streamer_error(&mut self, error: Error) {
        self.errors.push(error);
        self.has_news_for_host = true;
    }

    /// Notes that tiles have landed. If their texture has got over an outage, the next one is news again.
    pub(super) fn note_load(&mut self, slot: Slot) {
        if let Some(texture) = self.textures.get_mut(slot)
            && texture.errors.first.as_ref().is_some_and(Error::is_transient)
            && !self.residency.has_failures(slot)
        {
            texture.errors = ErrorLog::default();
        }
    }
}

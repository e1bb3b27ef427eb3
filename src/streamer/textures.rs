//! Adding, changing and removing textures. Each change shows from the next frame on.

use std::sync::Arc;

use super::config::{Needs, Shares};
use super::state::{State, Texture};
use super::{Streamer, TextureStats};
use crate::backend::{Backend, Front, Table};
use crate::error::require;
use crate::residency::{Grain, MAX_LOAD_TILES};
use crate::source::{Pyramid, decompressed};
use crate::texture::{Block, Hints, Layout, Region, Sampler, Slot, TextureDesc, TextureId};
use crate::{Result, TileSource};

impl<B: Backend> Streamer<B> {
    /// Adds a texture. Nothing is read or allocated for it until it is sampled or requested.
    ///
    /// Bookkeeping counts against the device budget. When that is full and bookkeeping needs one
    /// more block of it, this waits as [`set_device_budget`](Self::set_device_budget) does.
    pub fn add(
        &mut self,
        source: impl TileSource + 'static,
        sampler: Sampler,
    ) -> Result<TextureId> {
        self.add_with(source, sampler, Hints::empty())
    }

    /// Like [`add`](Self::add), with hints of the texture's own.
    pub fn add_with(
        &mut self,
        source: impl TileSource + 'static,
        sampler: Sampler,
        hints: Hints,
    ) -> Result<TextureId> {
        let hints = hints.over(self.hints)?;
        let id = self.next_id()?;
        self.install(id, Arc::new(source), sampler, hints)?;
        self.free_ids.pop_front();
        self.pin_if_small(id).map(|()| id).or_else(|error| self.remove(id).and(Err(error)))
    }

    pub(super) fn next_id(&self) -> Result<TextureId> {
        let (reused, slots) = (self.free_ids.front().copied(), self.needs.slots);
        require!(
            reused.is_some() || slots < Slot::COUNT as usize,
            "a streamer holds at most {} textures",
            Slot::COUNT
        );
        Ok(reused.unwrap_or(TextureId::first(Slot(slots as u32))))
    }

    /// Makes room in the budget for a slot, and for arrays that take this much more.
    pub(super) fn reserve(&mut self, id: TextureId, array_bytes: i64) -> Result<()> {
        let needs = Needs {
            slots: self.needs.slots.max(id.slot().index() + 1),
            array_bytes: self.needs.array_bytes.saturating_add_signed(array_bytes),
            ..self.needs
        };
        let shares = Shares::new(self.capabilities.costs, self.shares.budget, needs)?;
        if shares != self.shares {
            self.share_out(shares)?;
        }
        self.needs = needs;
        Ok(())
    }

    /// Gives a texture another source, of any size or format. It keeps its id, sampler and hints,
    /// and loses its pins and tallies. If this fails, the texture keeps its old source.
    pub fn replace(&mut self, id: TextureId, source: impl TileSource + 'static) -> Result<()> {
        let (old, sampler) =
            self.shared.state.lock().texture(id).map(|old| (old.pyramid.clone(), old.sampler))?;
        self.install(id, Arc::new(source), sampler, old.hints)?;
        self.pin_if_small(id).or_else(|error| {
            self.install(id, old.source().clone(), sampler, old.hints)?;
            self.pin_if_small(id).and(Err(error))
        })
    }

    fn install(
        &mut self,
        id: TextureId,
        source: Arc<dyn TileSource>,
        sampler: Sampler,
        hints: Hints,
    ) -> Result<()> {
        let old = self
            .shared
            .state
            .lock()
            .texture(id)
            .map(|old| (old.array_bytes, old.pyramid.turn.clone(), old.name.clone()));
        let (replaced_bytes, turn, old_name) = old.unwrap_or_default();
        let name = Some(source.metadata().name).filter(|name| !name.is_empty()).unwrap_or(old_name);
        let why_plain = source
            .info()
            .why_not_compressed()
            .or((!self.capabilities.holds_blocks).then_some("for the CPU"));
        let is_rgb = source.info().desc().format.block().is_some_and(Block::is_rgb);
        let source = why_plain.map_or(source.clone(), |why| decompressed(source, why));
        self.next_serial += 1;
        let mut pyramid = Pyramid::new(source, self.cache.clone(), self.next_serial, hints)?;
        pyramid.turn = turn;
        sampler.validate(&pyramid.desc())?;
        if pyramid.desc().shape == crate::Shape::Volume && !self.capabilities.holds_volumes {
            let name = self.capabilities.name;
            return Err(crate::Error::Unsupported(format!(
                "the {name} backend holds no volumes: use sparse or cpu"
            )));
        }
        let crate::backend::Placement { tile, array_bytes, .. } =
            self.front.measure(&pyramid.desc(), hints)?;
        let (layout, slot) = (Layout::new(pyramid.desc(), tile)?, id.slot());
        let grains =
            (0..layout.desc.levels()).map(|level| grain(&pyramid, &layout, level)).collect();

        self.reserve(id, array_bytes as i64 - replaced_bytes as i64)?;
        tracing::debug!(%id, ?name, size = %layout.desc.extent, format = %layout.desc.format, "texture added");
        let texture = Texture {
            id,
            name,
            pyramid: pyramid.into(),
            sampler,
            is_rgb,
            array_bytes,
            array: None,
            bound: None,
            open_error: None,
            tile_errors: Default::default(),
            reported: Vec::new(),
        };
        // Returned, so that a caller's source is dropped outside the locks.
        let _replaced = self.shared.edit(|state| {
            let table = &mut self.shared.table.lock();
            state.textures.resize_with(self.needs.slots, || None);
            let replaced = vacate(state, slot, table);
            state.textures[slot.index()] = Some(texture);
            state.residency.add(slot, layout, hints, grains, array_bytes);
            state.publish_record(slot, table);
            Ok(replaced)
        })?;
        Ok(())
    }

    /// Removes a texture. Frames in flight still see it; later ones get transparent black.
    pub fn remove(&mut self, id: TextureId) -> Result<()> {
        if let Some(members) = self.sets.remove(&id) {
            return self.remove_set(id, members);
        }
        let removed = self.shared.edit(|state| {
            state.texture(id)?;
            Ok(vacate(state, id.slot(), &mut self.shared.table.lock()))
        })?;
        tracing::debug!(%id, "texture removed");
        self.needs.array_bytes -= removed.map_or(0, |texture| texture.array_bytes);
        self.free_ids.extend(id.successor());
        Ok(())
    }

    /// Changes how a texture is sampled. Its tiles stay.
    pub fn set_sampler(&mut self, id: TextureId, sampler: Sampler) -> Result<()> {
        if self.sets.contains_key(&id) {
            return self.set_sampler_of_set(id, sampler);
        }
        self.shared.edit(|state| {
            let texture = state.texture_mut(id)?;
            sampler.validate(&texture.pyramid.desc())?;
            let bound =
                texture.array.as_ref().map(|array| array.bind(&sampler)).transpose()?.flatten();
            texture.sampler = sampler;
            state.is_edited = true;
            state.rebind(id.slot(), bound, &mut self.shared.table.lock());
            Ok(())
        })
    }

    /// Says that the source now gives other texels for `region` of level 0.
    ///
    /// No later frame shows the old ones, on any level: the tail goes too, so samples have the
    /// fallback colour until it has loaded again. Failed tiles there are tried again.
    pub fn invalidate(&mut self, id: TextureId, region: Region) -> Result<()> {
        self.shared.edit(|state| {
            let texture = state.texture_mut(id)?;
            texture.pyramid.desc().check_region(0, region)?;
            texture.pyramid.invalidate(region);
            texture.reported.clear();
            state.residency.invalidate(id.slot(), region);
            state.is_edited = true;
            Ok(())
        })
    }

    /// A texture's shape, size and format. On `cpu`, a compressed format is the plain one that it decodes to.
    ///
    /// A UDIM set is described as the mosaic that [`draw`](Self::draw) shows: from the origin to its
    /// furthest members, with each as large as the largest.
    pub fn desc(&self, id: TextureId) -> Result<TextureDesc> {
        let own = || Ok(self.shared.state.lock().texture(id)?.pyramid.desc());
        self.mosaic(id).map_or_else(own, |(desc, _)| Ok(desc))
    }

    /// Gives a texture the name that statistics and events show, in place of its file's. The members
    /// of a UDIM set get it with their places.
    pub fn set_name(&mut self, id: TextureId, name: impl Into<String>) -> Result<()> {
        let name = name.into();
        if self.sets.contains_key(&id) {
            return self.name_set(id, &name);
        }
        self.shared.state.lock().texture_mut(id).map(|texture| texture.name = name)
    }

    /// One texture's statistics.
    pub fn texture_stats(&self, id: TextureId) -> Result<TextureStats> {
        let state = self.shared.state.lock();
        Ok(state.stats_of(state.texture(id)?))
    }

    /// The level and texels of each resident tile of a texture, and of each level of its tail.
    pub fn resident(&self, id: TextureId) -> Result<Vec<(u32, Region)>> {
        let state = self.shared.state.lock();
        let (layout, tiles) = (state.layout(id)?, state.residency.resident(id.slot()));
        Ok(tiles.into_iter().flat_map(|tile| layout.regions(tile, 1)).collect())
    }
}

fn vacate(state: &mut State, slot: Slot, table: &mut Table) -> Option<Texture> {
    state.slot(slot)?;
    state.is_edited = true;
    state.residency.remove(slot);
    state.apply(table);
    table.set_record(slot, None);
    state.textures[slot.index()].take()
}

fn grain(pyramid: &Pyramid, layout: &Layout, level: u32) -> Grain {
    let cell = pyramid.unit(level).unwrap_or(layout.tile).in_tiles(layout.tile);
    // A unit as large as a whole picture groups nothing: it is cached, and rows map best.
    let is_small = cell.texels() <= 4 * MAX_LOAD_TILES as u64;
    let bits = |tiles: u32| if is_small { tiles.max(1).ilog2() as u8 } else { 0 };
    Grain {
        column_bits: bits(cell.width),
        row_bits: bits(cell.height),
        is_slow: pyramid.is_slow(level),
    }
}

//! Adding, changing and removing textures. Each change shows from the next frame on.

use std::sync::Arc;

use super::Streamer;
use crate::backend::{Backend, Front, Placement};
use crate::engine::{ErrorLog, Texture};
use crate::residency::{Description, Grain, MAX_LOAD_TILES, TailCost};
use crate::source::{Pyramid, decompressed};
use crate::texture::{Block, Hints, Layout, Policy, Region, Sampler, TextureDesc, TextureId};
use crate::{Result, TileSource};

/// A tile that is made from more of the source than this has a load to itself.
const SLOW_TILE_BYTES: u64 = 8 << 20;
/// A tail that is made from more than these takes a long pass, or a huge one.
const LONG_PASS_BYTES: u64 = 64 << 20;
const HUGE_PASS_BYTES: u64 = 1 << 30;

impl<B: Backend> Streamer<B> {
    /// Adds a texture. Nothing is read or allocated for it until it is sampled or requested.
    ///
    /// Bookkeeping counts against the device budget. So does the scratch memory of a GPU's decoders, which
    /// the first texture that they can decode sets aside. When the budget is full and either needs more
    /// of it, this evicts tiles and waits as [`set_device_budget`](Self::set_device_budget) does.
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
        let id = self.ids.take()?;
        self.install(id, Arc::new(source), sampler, hints)
            .inspect_err(|_| self.ids.give_back(id))?;
        self.pin_if_small(id).map(|()| id).or_else(|error| self.remove(id).and(Err(error)))
    }

    /// Gives a texture another source, of any size or format. It keeps its id, sampler and hints,
    /// and loses its pins and tallies. If this fails, the texture keeps its old source.
    pub fn replace(&mut self, id: TextureId, source: impl TileSource + 'static) -> Result<()> {
        let (old, sampler) =
            self.shared.state.lock().texture(id).map(|old| (old.pyramid.clone(), old.sampler))?;
        self.install(id, Arc::new(source), sampler, old.policy.hints)?;
        self.pin_if_small(id).or_else(|error| {
            self.install(id, old.source().clone(), sampler, old.policy.hints)?;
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
        let (replaced, replaced_bytes, replaced_name) = {
            let state = self.shared.state.lock();
            let old = state.texture(id).ok();
            let bytes = old.map_or(0, |_| state.residency.array_bytes_of(id.slot()));
            (old.map(|old| old.pyramid.clone()), bytes, old.map(|old| old.name.clone()))
        };
        let metadata = source.metadata();
        let name = Some(metadata.name).filter(|name| !name.is_empty());
        let name = name.or(replaced_name).unwrap_or_default();
        let is_rgb = source.info().desc().format.block().is_some_and(Block::is_rgb);
        let mut pyramid = self.pyramid_of(source, hints)?;
        replaced.inspect(|replaced| pyramid.take_turns_with(replaced));
        sampler.validate(&pyramid.desc())?;
        let placement = self.front.measure(&pyramid.desc(), hints)?;
        let description = describe(&pyramid, placement, self.capabilities.has_lots)?;

        self.reserve(
            id,
            placement.array_bytes as i64 - replaced_bytes as i64,
            pyramid.has_coding(),
        )?;
        let TextureDesc { extent, format, .. } = pyramid.desc();
        tracing::debug!(%id, ?name, size = %extent, %format, "texture added");
        let (pyramid, errors) = (pyramid.into(), ErrorLog::default());
        let texture = Texture {
            id,
            name,
            pyramid,
            sampler,
            is_rgb,
            edge_levels: metadata.origin.edge_levels,
            array: None,
            binding: None,
            errors,
            refusals: 0,
        };
        // It is returned, so that a caller's source is dropped outside the locks.
        let _replaced = self.shared.edit(|state| {
            let table = &mut self.shared.table.lock();
            let replaced = state.vacate(id.slot(), table);
            state.textures.insert(id.slot(), texture);
            state.residency.add(id.slot(), description, placement.array_bytes);
            state.publish_record(id.slot(), table);
            Ok(replaced)
        })?;
        Ok(())
    }

    /// Adapts a source to what the backend can hold.
    fn pyramid_of(&mut self, source: Arc<dyn TileSource>, hints: Hints) -> Result<Pyramid> {
        let for_backend = (!self.capabilities.holds_blocks).then_some("for the CPU");
        let source = match source.info().why_not_compressed().or(for_backend) {
            Some(why) => decompressed(source, why),
            None => source,
        };
        self.last_source.0 += 1;
        Pyramid::new(source, self.cache.clone(), self.last_source, Policy::new(hints))
    }

    /// Removes a texture. Frames in flight still see it; later ones get transparent black.
    pub fn remove(&mut self, id: TextureId) -> Result<()> {
        if let Some(members) = self.sets.remove(&id) {
            return self.remove_set(id, members);
        }
        let (array_bytes, _removed) = self.shared.edit(|state| {
            state.texture(id)?;
            let array_bytes = state.residency.array_bytes_of(id.slot());
            Ok((array_bytes, state.vacate(id.slot(), &mut self.shared.table.lock())))
        })?;
        tracing::debug!(%id, "texture removed");
        self.needs.array_bytes -= array_bytes;
        self.ids.give_back(id);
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
            let binding =
                texture.array.as_ref().map(|array| array.bind(&sampler)).transpose()?.flatten();
            texture.sampler = sampler;
            state.has_news_for_host = true;
            state.rebind(id.slot(), binding, &mut self.shared.table.lock());
            Ok(())
        })
    }

    /// Says that the source now gives other texels for `region` of level 0.
    ///
    /// No later frame shows the old ones, on any level: the tail goes too, so samples have the
    /// fallback colour until it has loaded again. Failed tiles there are tried again.
    pub fn invalidate(&mut self, id: TextureId, region: Region) -> Result<()> {
        self.shared.edit(|state| {
            state.texture(id)?.pyramid.desc().check_region(0, region)?;
            state.invalidate(id.slot(), region);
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

    /// The level and texels of each resident tile of a texture, and of each level of its tail.
    pub fn resident(&self, id: TextureId) -> Result<Vec<(u32, Region)>> {
        let state = self.shared.state.lock();
        let (layout, tiles) = (state.layout(id)?, state.residency.resident(id.slot()));
        Ok(tiles.into_iter().flat_map(|tile| layout.regions(tile, 1)).collect())
    }
}

fn describe(pyramid: &Pyramid, placement: Placement, has_lots: bool) -> Result<Description> {
    let layout = Layout::new(pyramid.desc(), placement.tile)?;
    let levels = layout.desc.levels();
    let tail_cost = match pyramid.footprint(levels - 1) {
        _ if pyramid.is_direct(levels - 1) => TailCost::Read,
        bytes if bytes > HUGE_PASS_BYTES => TailCost::HugePass,
        bytes if bytes > LONG_PASS_BYTES => TailCost::LongPass,
        _ => TailCost::Pass,
    };
    let grains = (0..levels).map(|level| grain(pyramid, &layout, level)).collect();
    let tail_split = if has_lots { layout.tail_split() } else { 0 };
    Ok(Description {
        layout,
        policy: pyramid.policy,
        class: placement.class,
        grains,
        tail_cost,
        tail_split,
    })
}

fn grain(pyramid: &Pyramid, layout: &Layout, level: u32) -> Grain {
    let cell = pyramid.unit(level).unwrap_or(layout.tile).in_tiles(layout.tile);
    // A unit as large as a whole picture groups nothing: it is cached, and rows map best.
    let is_small = cell.texels() <= 4 * MAX_LOAD_TILES as u64;
    let bits = |tiles: u32| if is_small { tiles.max(1).ilog2() as u8 } else { 0 };
    Grain {
        column_bits: bits(cell.width),
        row_bits: bits(cell.height),
        loads_singly: pyramid.footprint(level) > SLOW_TILE_BYTES.max(pyramid.footprint(0)),
    }
}

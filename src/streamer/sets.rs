//! UDIM sets: textures that are sampled as one, through an id of their own.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::Streamer;
use crate::backend::{Backend, Cell, Record};
use crate::error::require;
use crate::texture::{
    Address, Alpha, Extent, Format, Hints, Layout, Page, Sampler, Shape, TextureDesc, TextureId,
    Tile,
};
use crate::{Error, Result, TileSource};

/// Members lie within this many units of the origin, each way.
const REACH: u32 = 1 << 16;

pub(super) type Members = Vec<([u32; 2], TextureId)>;

impl<B: Backend> Streamer<B> {
    /// Adds flat textures of any sizes and formats as one, each at the whole parts of its coordinates.
    ///
    /// Sample the result by level or by gradients like any texture, but with `v` running upward, as UDIM
    /// has it, unless the sampler says [otherwise](Sampler::v_down). Holes cost nothing, and give the sampler's fallback colour, as exact. Each member clamps at
    /// its own edges. `sample`, `draw`, `desc`, `set_sampler`, `set_name`, `retry_failed` and `remove` take the set's id;
    /// other methods take those of its [`members`](Self::members).
    pub fn add_udim(
        &mut self,
        tiles: impl IntoIterator<Item = ([u32; 2], Arc<dyn TileSource>)>,
        sampler: Sampler,
        hints: Hints,
    ) -> Result<TextureId> {
        let (id, mut members, mut places) =
            (self.ids.take()?, Members::new(), FxHashSet::default());
        self.reserve(id, 0, false).inspect_err(|_| self.ids.give_back(id))?;
        let add = |(place @ [u, v], source): ([u32; 2], Arc<dyn TileSource>)| {
            require!(
                u < REACH && v < REACH,
                "a member of a UDIM set cannot be at {u},{v}, past {REACH}"
            );
            require!(places.insert(place), "a UDIM set has two members at {u},{v}");
            require!(
                source.info().desc().shape == Shape::Flat,
                "the member of a UDIM set at {u},{v} is not flat"
            );
            members.push((place, self.add_with(source, sampler.address(Address::Clamp), hints)?));
            Ok(())
        };
        let added = tiles.into_iter().try_for_each(add);
        self.needs.members += members.len();
        self.sets.insert(id, members);
        let shown = added
            .and_then(|()| self.reserve(id, 0, false))
            .and_then(|()| self.show_set(id, sampler));
        shown.map(|()| id).or_else(|error| self.remove(id).and(Err(error)))
    }

    /// The places and ids of a set's members.
    pub fn members(&self, set: TextureId) -> Result<&[([u32; 2], TextureId)]> {
        self.sets.get(&set).map(Vec::as_slice).ok_or(Error::UnknownTexture(set))
    }

    /// If this is a set, the picture that its members make, and its columns and rows.
    pub(super) fn mosaic(&self, id: TextureId) -> Option<(TextureDesc, [u32; 2])> {
        let (members, state) = (self.sets.get(&id)?, self.shared.state.lock());
        let descs =
            members.iter().filter_map(|member| Some(state.texture(member.1).ok()?.pyramid.desc()));
        let grid = [0, 1].map(|i| members.iter().map(|member| member.0[i] + 1).max().unwrap_or(1));
        let [width, height] = [0, 1].map(|i| {
            let largest = descs.clone().map(|desc| desc.extent.axes()[i]).max().unwrap_or(1);
            grid[i] * largest.min(TextureDesc::MAX_SIDE / grid[i])
        });
        let first = descs.min_by_key(|desc| desc.alpha == Alpha::Opaque);
        let first = first.unwrap_or(TextureDesc::new(1, 1, Format::RGBA8));
        Some((TextureDesc::new(width, height, first.format).with_alpha(first.alpha), grid))
    }

    /// A drawing treats all of a set's alpha in one way, which an opaque member does not mind.
    pub(super) fn check_alpha(&self, set: TextureId, alpha: Alpha) -> Result<()> {
        for (_, member) in self.members(set)? {
            let own = self.desc(*member).map_or(alpha, |desc| desc.alpha);
            require!(
                own == alpha || own == Alpha::Opaque,
                "a UDIM set with both {alpha:?} and {own:?} alpha cannot be drawn: open it with one kind"
            );
        }
        Ok(())
    }

    pub(super) fn name_set(&mut self, id: TextureId, name: &str) -> Result<()> {
        self.members(id)?.to_vec().into_iter().try_for_each(|([u, v], member)| {
            unless_removed(self.set_name(member, format!("{name} {u},{v}")))
        })
    }

    fn show_set(&self, id: TextureId, sampler: Sampler) -> Result<()> {
        let layout = Layout::new(TextureDesc::new(1, 1, Format::RGBA8), Extent::new(1, 1))?;
        let mut table = self.shared.table.lock();
        table.set_record(
            id.slot(),
            Some(Record {
                id,
                layout,
                sampler,
                binding: Default::default(),
                is_set: true,
                edge_levels: 0,
            }),
        );
        for &([u, v], member) in self.members(id)? {
            table
                .insert(Cell { tile: Tile::new(id.slot(), 0, u, v), page: Page(member.to_bits()) });
        }
        Ok(())
    }

    pub(super) fn set_sampler_of_set(&mut self, id: TextureId, sampler: Sampler) -> Result<()> {
        for (_, member) in self.members(id)?.to_vec() {
            unless_removed(self.set_sampler(member, sampler.address(Address::Clamp)))?;
        }
        self.show_set(id, sampler)
    }

    pub(super) fn remove_set(&mut self, id: TextureId, members: Members) -> Result<()> {
        let mut table = self.shared.table.lock();
        table.set_record(id.slot(), None);
        members.iter().for_each(|&([u, v], _)| table.remove(Tile::new(id.slot(), 0, u, v)));
        drop(table);
        self.needs.members -= members.len();
        self.ids.give_back(id);
        members.into_iter().try_for_each(|(_, member)| unless_removed(self.remove(member)))
    }
}

/// A caller may have removed a member by its own id.
fn unless_removed(result: Result<()>) -> Result<()> {
    match result {
        Err(Error::UnknownTexture(_)) => Ok(()),
        other => other,
    }
}

//! Gives out texture ids that differ from those of every other streamer in the process.

use std::collections::VecDeque;
use std::sync::LazyLock;

use parking_lot::Mutex;
use rustc_hash::FxHashSet;

use crate::Result;
use crate::error::require;
use crate::texture::{Slot, TextureId};

/// An id has no bits to spare for its streamer, so all streamers draw on one series of generations for
/// each slot.
#[derive(Default)]
struct Registry {
    next_generations: Vec<u64>,
    live: FxHashSet<TextureId>,
}

static REGISTRY: LazyLock<Mutex<Registry>> = LazyLock::new(Mutex::default);

impl Registry {
    /// The next id of a slot that no texture has, if that comes before the generation `end`.
    fn take(&mut self, slot: Slot, end: &mut Option<u64>) -> Option<TextureId> {
        if self.next_generations.len() <= slot.index() {
            self.next_generations.resize(slot.index() + 1, 0);
        }
        let next = &mut self.next_generations[slot.index()];
        let end = *end.get_or_insert(*next + u64::from(TextureId::GENERATIONS));
        let generation =
            (*next..end).find(|&generation| self.live.insert(TextureId::new(slot, generation)))?;
        *next = generation + 1;
        Some(TextureId::new(slot, generation))
    }
}

/// One streamer's ids.
#[derive(Default)]
pub(super) struct Ids {
    /// For each slot, the generation at which its ids would begin to repeat. It is not used after that.
    ends: Vec<Option<u64>>,
    /// Oldest first.
    free_slots: VecDeque<Slot>,
    live: FxHashSet<TextureId>,
}

impl Ids {
    pub fn take(&mut self) -> Result<TextureId> {
        let mut registry = REGISTRY.lock();
        loop {
            let slot = self.free_slots.pop_front().unwrap_or(Slot(self.ends.len() as u32));
            require!(slot.0 < Slot::COUNT, "a streamer holds at most {} textures", Slot::COUNT);
            self.ends.resize(self.ends.len().max(slot.index() + 1), None);
            if let Some(id) = registry.take(slot, &mut self.ends[slot.index()]) {
                self.live.insert(id);
                return Ok(id);
            }
        }
    }

    pub fn give_back(&mut self, id: TextureId) {
        if self.live.remove(&id) {
            REGISTRY.lock().live.remove(&id);
            self.free_slots.push_back(id.slot());
        }
    }
}

impl Drop for Ids {
    fn drop(&mut self) {
        let mut registry = REGISTRY.lock();
        self.live.iter().for_each(|id| _ = registry.live.remove(id));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_never_another_streamers_and_never_comes_back() {
        let (mut first, mut second) = (Ids::default(), Ids::default());
        let mut seen = FxHashSet::from_iter([first.take().unwrap()]);
        for _ in 0..3 * TextureId::GENERATIONS {
            let id = second.take().unwrap();
            assert!(id.to_bits() >= Slot::COUNT && seen.insert(id), "{id}");
            second.give_back(id);
        }
    }
}

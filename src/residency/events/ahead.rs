//! Reading ahead of a view that travels.
//!
//! No camera is known here. A tile that is newly needed, beside one that was needed before, is on the
//! view's leading edge, and the tiles beyond it come next. That holds for any number of views.

use std::time::Duration;

use crate::residency::Residency;
use crate::residency::entries::{Event, State};
use crate::texture::{Tile, Why};

const TILES_AHEAD: i32 = 2;
/// A tile that has not been reported for this many frames is behind no view.
const RECENT_FRAMES: u64 = 32;

impl Residency {
    /// Notes that the completed frame needed a tile. Returns it if no earlier frame did.
    pub(super) fn note_needed(&mut self, tile: Tile) -> Option<Tile> {
        self.entries.get(tile)?;
        let frame = self.completed();
        let (first, last) = self.needed.entry(tile).or_insert((frame, frame));
        *last = frame;
        (*first == frame).then_some(tile)
    }

    /// Wants what lies beyond the tiles that the completed frame was the first to need, and lists that.
    pub(super) fn predict(&mut self, newly_needed: &[Tile], now: Duration) -> Vec<Tile> {
        let mut ahead = Vec::new();
        for &tile in newly_needed {
            let layout = self.textures[tile.slot()].desc.layout;
            for (axis, sign) in [0, 1, 2].into_iter().flat_map(|axis| [(axis, -1), (axis, 1)]) {
                if !layout
                    .neighbour(tile, axis, -sign)
                    .is_some_and(|behind| self.was_needed(behind))
                {
                    continue;
                }
                let beyond =
                    (1..=TILES_AHEAD).filter_map(|n| layout.neighbour(tile, axis, n * sign));
                // Another layer has another tail.
                let with_tails = beyond.flat_map(|tile| [layout.tail_of(tile), tile]);
                ahead.extend(with_tails.filter(|&tile| self.want_ahead(tile, now)));
            }
        }
        ahead
    }

    fn was_needed(&self, tile: Tile) -> bool {
        let frame = self.completed();
        let span = self.needed.get(&tile);
        span.is_some_and(|&(first, last)| first < frame && frame.since(last) < RECENT_FRAMES)
    }

    /// Queues a tile as a prediction. Returns false if it is further on, or this frame has it queued.
    fn want_ahead(&mut self, tile: Tile, now: Duration) -> bool {
        if self.entries.get(tile).is_none() {
            self.insert_entry(tile, now);
        }
        let frame = self.completed();
        let queued = self.entries.update(tile, |entry| {
            let is_waiting = matches!(entry.state(), State::Deferred | State::Queued);
            if !is_waiting || entry.demand.reported == frame {
                return false;
            }
            if entry.state() == State::Deferred {
                (entry.demand.why, entry.demand.is_predicted) = (Why::Ancestor, true);
            }
            entry.demand.reported = frame;
            entry.apply(Event::Queue);
            true
        });
        queued == Some(true)
    }
}

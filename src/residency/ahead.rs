//! Reading ahead of a view that travels.
//!
//! No camera is known here. A tile that is newly needed, beside one that was needed before, is on the
//! view's leading edge, and the tiles beyond it come next. That holds for any number of views.

use std::time::Duration;

use super::{Residency, State};
use crate::texture::{Tile, Why};

const TILES_AHEAD: i32 = 2;
/// A tile that has not been heard of for this many frames is behind no view.
const RECENT: u64 = 32;

impl Residency {
    /// Wants what lies beyond the tiles that the last frame was the first to need.
    pub(super) fn predict(&mut self, newly_needed: &[Tile], now: Duration) -> Vec<Tile> {
        let (frame, mut ahead) = (self.completed, Vec::new());
        for &tile in newly_needed {
            let Some(layout) = self.layout(tile.slot()) else { continue };
            for (axis, sign) in [0, 1, 2].into_iter().flat_map(|axis| [(axis, -1), (axis, 1)]) {
                let behind = layout
                    .neighbour(tile, axis, -sign)
                    .and_then(|tile| self.texture(tile.slot())?.needed.get(&tile).copied());
                let was_needed =
                    |&(since, last): &(u64, u64)| since < frame && last + RECENT > frame;
                if behind.filter(was_needed).is_none() {
                    continue;
                }
                let beyond =
                    (1..=TILES_AHEAD).filter_map(|n| layout.neighbour(tile, axis, n * sign));
                // Another layer has another tail.
                for tile in beyond.flat_map(|tile| [layout.tail_of(tile), tile]) {
                    let Some(entry) = self.enter(tile, now) else { continue };
                    if entry.state == State::Queued && entry.asked != frame {
                        (entry.asked, entry.why, entry.is_predicted) = (frame, Why::Ancestor, true);
                        ahead.push(tile);
                    }
                }
            }
        }
        ahead
    }
}

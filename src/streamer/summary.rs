//! A streamer's statistics by texture, and the table that they print as.

use std::cmp::Reverse;
use std::fmt;

use super::{Stats, Streamer};
use crate::backend::Backend;
use crate::engine::{State, Texture};
use crate::error::Printable;
use crate::{Counts, Error, Result, TextureDesc, TextureId};

/// The table has this many rows, or more if more textures fail or thrash.
const USUAL_ROWS: usize = 10;
const MOST_ROWS: usize = 100;

/// What has happened to one texture.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TextureStats {
    /// The texture.
    pub id: TextureId,
    /// Its file's name, or what [`Streamer::set_name`] gave it. It can be empty.
    pub name: String,
    /// Its shape, size and format.
    pub desc: TextureDesc,
    /// Its tallies.
    pub tiles: Counts,
    /// The first of its loads that was given up. It is cleared when an outage has passed, and by
    /// [`Streamer::invalidate`] and [`Streamer::retry_failed`].
    pub error: Option<Error>,
}

impl TextureStats {
    fn of(state: &State, texture: &Texture) -> Self {
        Self {
            id: texture.id,
            name: texture.name.clone(),
            desc: texture.pyramid.desc(),
            tiles: state.residency.counts(texture.id.slot()),
            error: texture.errors.first.clone(),
        }
    }

    /// Whether a quarter or more of its loads, and at least 8, were of tiles that it had just lost.
    pub fn is_thrashing(&self) -> bool {
        self.tiles.reloads >= (self.tiles.loads / 4).max(8)
    }
}

/// All of a streamer's statistics. It prints as a table, which names the textures that fail or thrash.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Summary {
    /// The totals.
    pub stats: Stats,
    /// Every texture: those that fail, then those that thrash, then the rest, each by bytes loaded.
    pub textures: Vec<TextureStats>,
}

impl<B: Backend> Streamer<B> {
    /// One texture's statistics.
    pub fn texture_stats(&self, id: TextureId) -> Result<TextureStats> {
        let state = self.shared.state.lock();
        Ok(TextureStats::of(&state, state.texture(id)?))
    }

    /// The statistics of every texture. It takes time in proportion to their number.
    pub fn summary(&self) -> Summary {
        let state = self.shared.state.lock();
        let mut textures: Vec<_> =
            state.textures.values().map(|texture| TextureStats::of(&state, texture)).collect();
        drop(state);
        textures
            .sort_by_key(|t| Reverse((t.error.is_some(), t.is_thrashing(), t.tiles.bytes_loaded)));
        Summary { stats: self.stats(), textures }
    }
}

fn mib(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}

fn write_row(f: &mut fmt::Formatter, tiles: &Counts, state: &str, name: &str) -> fmt::Result {
    let (Counts { loads, reloads, evictions, failures, .. }, name) = (tiles, Printable(name));
    let (resident, latency) =
        (mib(tiles.resident_bytes()), tiles.mean_latency().as_secs_f64() * 1e3);
    write!(
        f,
        "\n{resident:8.1} {loads:8} {reloads:8} {evictions:8} {failures:6} {latency:7.1}  {state:9}  {name}"
    )
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { stats, textures } = self;
        let [taken, budget, peak, host] = [
            stats.device_bytes,
            stats.budget_bytes,
            stats.peak_device_bytes,
            stats.host_cache_bytes,
        ]
        .map(mib);
        writeln!(
            f,
            "device {taken:.1} of {budget:.1} MiB (peak {peak:.1}), host cache {host:.1} MiB"
        )?;
        let Stats { workers, staged_workers, .. } = stats;
        if staged_workers < workers {
            writeln!(
                f,
                "the staging budget lets only {staged_workers} of {workers} workers decode at once"
            )?;
        }
        write!(f, "     MiB    loads  reloads  evicted failed mean ms  state      texture")?;
        let state = if stats.over_budget { "no room" } else { "" };
        write_row(f, &stats.tiles, state, &format!("all {}", textures.len()))?;
        let troubled =
            textures.iter().take_while(|t| t.error.is_some() || t.is_thrashing()).count();
        let shown = &textures[..troubled.clamp(USUAL_ROWS, MOST_ROWS).min(textures.len())];
        for texture @ TextureStats { id, name, tiles, error, .. } in shown {
            let state = match () {
                () if error.is_some() => "failing",
                () if texture.is_thrashing() => "thrashing",
                () => "",
            };
            write_row(
                f,
                tiles,
                state,
                &if name.is_empty() { id.to_string() } else { name.clone() },
            )?;
            error.iter().try_for_each(|error| write!(f, "\n{:10}{error}", ""))?;
        }
        match textures.len() - shown.len() {
            0 => Ok(()),
            more => write!(f, "\n{:63}and {more} more", ""),
        }
    }
}

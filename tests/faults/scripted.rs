//! White sources whose reads a test can count, delay, hold up or fail.

use std::sync::Arc;
use std::time::{Duration, Instant};

use miptail::{Extent, Format, Region, Result, SourceInfo, TextureDesc, TileSource};
use parking_lot::{Condvar, Mutex};

use crate::FOREVER;

/// Calls its script with the level and region of each read, and gives white unless that fails. One texel of each
/// tile is a shade darker, so that each takes a page of its own.
pub struct Scripted<F>(pub SourceInfo, pub F);

impl<F: Fn(u32, Region) -> Result<()> + Send + Sync + 'static> TileSource for Scripted<F> {
    fn info(&self) -> SourceInfo {
        self.0.clone()
    }

    fn read(&self, level: u32, region: Region, out: &mut [u8]) -> Result<()> {
        self.1(level, region).map(|()| out.fill(255))?;
        let size = out.len() / region.extent().texels() as usize;
        for y in (region.y..region.y + region.height).filter(|y| y % 128 == 100) {
            for x in (region.x..region.x + region.width).filter(|x| x % 128 == 100) {
                out[size * ((y - region.y) * region.width + x - region.x) as usize] = 254;
            }
        }
        Ok(())
    }
}

pub fn mipmapped(side: u32, tile: u32) -> SourceInfo {
    SourceInfo::mipmapped(TextureDesc::new(side, side, Format::RGBA8))
        .tiled(Extent::new(tile, tile))
}

pub fn unmipped(side: u32, tile: u32) -> SourceInfo {
    SourceInfo::new(TextureDesc::new(side, side, Format::RGBA8)).tiled(Extent::new(tile, tile))
}

/// Each read takes this long.
pub fn slow(info: SourceInfo, latency: Duration) -> impl TileSource {
    Scripted(info, move |_, _| {
        std::thread::sleep(latency);
        Ok(())
    })
}

/// Holds up every read that comes to it, until it is opened.
#[derive(Clone, Default)]
pub struct Gate(Arc<(Mutex<GateState>, Condvar)>);

#[derive(Default)]
struct GateState {
    is_open: bool,
    arrivals: usize,
}

impl Gate {
    pub fn pass(&self) -> Result<()> {
        let (state, changed) = &*self.0;
        let mut state = state.lock();
        state.arrivals += 1;
        changed.notify_all();
        changed.wait_while_for(&mut state, |state| !state.is_open, FOREVER);
        Ok(())
    }

    pub fn open(&self) {
        self.0.0.lock().is_open = true;
        self.0.1.notify_all();
    }

    pub fn arrivals(&self) -> usize {
        self.0.0.lock().arrivals
    }

    pub fn wait_for_arrivals(&self, count: usize) {
        let (state, changed) = &*self.0;
        let waited =
            changed.wait_while_for(&mut state.lock(), |state| state.arrivals < count, FOREVER);
        assert!(!waited.timed_out(), "fewer than {count} reads came");
    }

    /// A source whose every read comes to this gate.
    pub fn source(&self, info: SourceInfo) -> impl TileSource + use<> {
        let gate = self.clone();
        Scripted(info, move |_, _| gate.pass())
    }
}

/// Calls `redraw` as a viewer would, until it returns true.
pub fn redraw_until(mut redraw: impl FnMut() -> bool) {
    let started = Instant::now();
    while !redraw() {
        assert!(started.elapsed() < FOREVER, "it never happened");
        std::thread::sleep(Duration::from_millis(1));
    }
}

//! Pages in host memory, sampled from Rust through the same tables as on a GPU.

mod draw;
mod pages;
mod sampler;
mod view;

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crossbeam_channel::{Sender, unbounded};

use draw::Drawing;
use pages::{Blocks, CpuStore};
pub(crate) use view::View;

use super::{Backend, Capabilities, Connect, Connection, Front, Placement, Setup, Update, refuse};
use crate::texture::{
    Derivatives, Feedback, Hints, Layout, Lookup, PageClass, Raster, Region, STAGING_BYTES, Sample,
    TextureDesc, TextureId,
};
use crate::{Result, parallel};

/// How many lookups a thread takes at a time.
const SHARE: usize = 8192;

/// The backend that needs no GPU. Its "device" memory is host memory.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Cpu;

impl Cpu {
    /// The backend.
    pub fn new() -> Self {
        Self
    }
}

fn refuse_staging(hints: Hints) -> Result<()> {
    refuse(hints & Hints::STAGING, "the cpu backend has no device to stage tiles for")
}

impl Backend for Cpu {}

impl Connect for Cpu {
    type Front = CpuFront;

    fn capabilities(&self, hints: Hints) -> Result<Capabilities> {
        refuse_staging(hints)?;
        Ok(Capabilities {
            name: "cpu",
            holds_blocks: false,
            decodes: false,
            has_lots: true,
            hides_lots: false,
            needs_polling: false,
            charges_by_row: false,
            costs: View::COSTS,
        })
    }

    fn connect(self, setup: Setup) -> Result<Connection<CpuFront>> {
        let ((ended, feedback), blocks) = (unbounded(), Blocks::default());
        let buffers = setup.staging_budget as usize / STAGING_BYTES;
        Ok(Connection {
            store: Box::new(CpuStore::new(blocks.clone(), feedback)),
            front: CpuFront {
                view: View::new(),
                blocks,
                ended,
                wake: setup.wake,
                is_open: false,
                helpers: Default::default(),
            },
            staging: (0..buffers).map(|_| Box::new(vec![0u8; STAGING_BYTES]) as _).collect(),
            on_wait: None,
        })
    }
}

pub(crate) struct CpuFront {
    pub view: View,
    blocks: Blocks,
    ended: Sender<Feedback>,
    wake: Box<dyn Fn() + Send + Sync>,
    is_open: bool,
    helpers: parallel::Helpers,
}

impl CpuFront {
    fn look_up<T: Clone + Default + Send>(
        &mut self,
        lookups: &[Lookup],
        answer: impl Fn(&View, &Lookup) -> T + Sync,
    ) -> Result<Vec<T>> {
        let mut results = vec![T::default(); lookups.len()];
        let shares = lookups.chunks(SHARE).zip(results.chunks_mut(SHARE));
        self.helpers.try_for_each(shares, |(lookups, results)| {
            results
                .iter_mut()
                .zip(lookups)
                .for_each(|(result, lookup)| *result = answer(&self.view, lookup));
            Ok(())
        })?;
        Ok(results)
    }
}

impl Front for CpuFront {
    fn measure(&mut self, desc: &TextureDesc, hints: Hints) -> Result<Placement> {
        refuse_staging(hints)?;
        Ok(Placement {
            tile: Layout::square_tile(desc),
            class: PageClass::default(),
            array_bytes: 0,
        })
    }

    fn begin(&mut self, update: Update) -> Result<()> {
        self.view.begin(update, self.blocks.lock().clone());
        self.is_open = true;
        Ok(())
    }

    fn sample(&mut self, id: TextureId, lookups: &[Lookup]) -> Result<Vec<Sample>> {
        self.look_up(lookups, |view, lookup| view.sample(id, lookup))
    }

    fn derivatives(&mut self, id: TextureId, lookups: &[Lookup]) -> Result<Vec<Derivatives>> {
        self.look_up(lookups, |view, lookup| view.derivatives(id, lookup))
    }

    fn read(&mut self, id: TextureId, level: u32, region: Region) -> Result<Vec<Sample>> {
        let mut samples = vec![Sample::default(); region.extent().texels() as usize];
        let rows: Vec<_> = region.rows().zip(samples.chunks_mut(region.width as usize)).collect();
        self.helpers.try_for_each(rows.into_iter(), |([left, y, z], row)| {
            (left..)
                .zip(row)
                .for_each(|(x, sample)| *sample = self.view.fetch(id, level, [x, y, z]));
            Ok(())
        })?;
        Ok(samples)
    }

    fn draw(&mut self, id: TextureId, raster: &Raster, pixels: &mut [[u8; 4]]) -> Result<bool> {
        let (view, width, is_exact) = (&self.view, raster.width as usize, AtomicBool::new(true));
        let rows = raster.inside[1].start as usize..raster.inside[1].end as usize;
        let (above, rest) = pixels.split_at_mut(rows.start * width);
        let (mut inside, below) = rest.split_at_mut(rows.len() * width);
        [above, below].into_iter().for_each(|pixels| pixels.fill(raster.background_pixel()));

        let drawing = Drawing::new(view, id, raster);
        let bands = drawing
            .as_ref()
            .map_or_else(|| (0..rows.len()).map(|y| y..y + 1).collect(), Drawing::bands);
        let with_pixels = |rows: Range<usize>| {
            (inside.split_off_mut(..rows.len() * width).unwrap_or_default(), rows)
        };
        self.helpers.try_for_each(bands.into_iter().map(with_pixels), |(pixels, rows)| {
            pixels.chunks_mut(width).for_each(|line| raster.draw_margins(line));
            let is_band_exact = match &drawing {
                Some(drawing) => drawing.draw_band(&rows, pixels),
                None => raster.draw_row(rows.start, pixels, |lookup| view.sample(id, lookup)),
            };
            is_exact.fetch_and(is_band_exact, Relaxed);
            Ok(())
        })?;
        Ok(is_exact.into_inner())
    }

    fn is_open(&self) -> bool {
        self.is_open
    }

    fn end(&mut self) -> Result<()> {
        if std::mem::take(&mut self.is_open) {
            // Nobody listens once the engine has stopped, and the streamer reports why it did.
            let _ = self.ended.send(self.view.end());
            (self.wake)();
        }
        Ok(())
    }

    fn drain(&mut self) {}
}

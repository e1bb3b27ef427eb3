//! The workloads that stream real files, with few workers, since a renderer wants its cores.

use std::path::{Path, PathBuf};
use std::time::Instant;

use miptail::{Config, Cpu, Extent, Lookup, Region, Sampler, Streamer, TextureId};

use crate::files::{self, Kind};
use crate::workloads::{Bench, Device, LIMIT, Probe, View, Workload, median};
use crate::{Measured, Result};

const WORKERS: usize = 4;
const BUDGET_MIB: u64 = 1280;

pub fn all<D: Device>() -> Vec<Workload<D>> {
    let mut all: Vec<Workload<D>> = vec![
        ("file-jpeg", |bench| bench.whole_file(Kind::Jpeg)),
        ("file-tissue", |bench| bench.whole_file(Kind::Tissue)),
        ("file-deflate", |bench| bench.whole_file(Kind::Deflate)),
        ("file-tx", |bench| bench.whole_file(Kind::Tx)),
        ("file-exr", |bench| bench.whole_file(Kind::Exr)),
        ("file-raw", |bench| bench.whole_file(Kind::Raw)),
        ("file-latency", Bench::file_latency),
    ];
    all.retain(|(name, _)| *name != "file-tissue" || files::slide().is_some());
    all
}

/// One texel of each page of level 0, with the colour that the `cpu` backend gives it.
pub struct Texels(Vec<([f32; 2], u32)>);

impl Texels {
    /// They come in the order of rows of stored tiles, of 256 texels, with each tile's together.
    pub fn of(path: &Path) -> Result<Self> {
        let mut streamer =
            Streamer::new(Cpu::new(), Config::default().device_budget(BUDGET_MIB << 20))?;
        let id = streamer.add(miptail::open(path)?, Sampler::point().raw())?;
        let desc = streamer.desc(id)?;
        let (size, page_rows) =
            (desc.extent(), 512 / desc.format().bytes_for(Extent::new(1, 1)) as u32);
        let mut places = Vec::new();
        for [column, row, _] in Region::new(0, 0, size.width / 256, size.height / 256).positions() {
            for [across, down, _] in Region::new(0, 0, 2, 256 / page_rows).positions() {
                let x = 256 * column + 128 * across + (column * 7 + row) % 128;
                let y = 256 * row + page_rows * down + (row * 5 + column) % page_rows;
                places.push([
                    (x as f32 + 0.5) / size.width as f32,
                    (y as f32 + 0.5) / size.height as f32,
                ]);
            }
        }
        let lookups: Vec<_> = places.iter().map(|&uv| Lookup::level(uv, 0.0)).collect();
        streamer.sample(id, &lookups)?;
        streamer.wait(LIMIT)?;
        let colors = streamer.sample(id, &lookups)?.into_iter().map(|sample| {
            u32::from_le_bytes(sample.color.map(|value| (255.0 * value).round_ties_even() as u8))
        });
        Ok(Self(places.into_iter().zip(colors).collect()))
    }

    fn view(&self, id: TextureId, places: impl Iterator<Item = usize>) -> View {
        let (probes, expected) =
            places.map(|index| (Probe { id, uv: self.0[index].0 }, self.0[index].1)).unzip();
        View { probes, expected }
    }

    /// Views of `count` stored tiles each, drawn at random, which have four pages each.
    pub fn scattered(&self, id: TextureId, count: usize) -> Vec<View> {
        let mut tiles: Vec<_> = (0..self.0.len() / 4).collect();
        fastrand::Rng::with_seed(1).shuffle(&mut tiles);
        let view =
            |tiles: &[usize]| self.view(id, tiles.iter().flat_map(|tile| 4 * tile..4 * tile + 4));
        tiles.chunks_exact(count).map(view).collect()
    }
}

impl<D: Device> Bench<D> {
    fn size() -> Extent {
        Extent::new(16384 / D::SCALE.isqrt(), 8192 / D::SCALE.isqrt())
    }

    pub fn file(&self, kind: Kind) -> Result<PathBuf> {
        files::get(&self.folder, kind, Self::size())
    }

    pub fn with_few_workers(
        &self,
        budget_mib: u64,
        gpu_decoding: bool,
    ) -> Result<Streamer<D::Backend>> {
        let config = Config::default().device_budget(budget_mib << 20).workers(WORKERS);
        Ok(Streamer::new(self.device.backend()?, config.gpu_decoding(gpu_decoding))?)
    }

    fn whole_file(&mut self, kind: Kind) -> Result<Measured> {
        let path = self.file(kind)?;
        let texels = Texels::of(&path)?;
        let mut measure = |gpu_decoding| {
            let mut streamer = self.with_few_workers(BUDGET_MIB, gpu_decoding)?;
            let started = Instant::now();
            let id = streamer.add(miptail::open(&path)?, Sampler::point().raw())?;
            let opening = started.elapsed().as_secs_f64();
            let seconds =
                opening + self.settle(&mut streamer, &texels.view(id, 0..texels.0.len()))?;
            Ok(Self::size().texels() as f64 / seconds / 1e6)
        };
        let (ours, alone) = (median(5, |_| measure(true))?, measure(false)?);
        let (pages, what) = self.device.fill_ceiling(&self.noise, 32)?;
        let ceiling = pages * (Self::size().texels() / texels.0.len() as u64) as f64 / 1e6;
        let (what, megabytes) =
            (what.split(';').next().unwrap_or_default(), path.metadata()?.len() / 1_000_000);
        let what = format!("{what}, as texels; {alone:.0} on the workers alone; {megabytes} MB");
        Ok(Measured::new(ours, "Mtexel/s").beside(ceiling, what))
    }

    fn file_latency(&mut self) -> Result<Measured> {
        let path = self.file(Kind::Jpeg)?;
        let texels = Texels::of(&path)?;
        let mut measure = |gpu_decoding| {
            let mut streamer = self.with_few_workers(512, gpu_decoding)?;
            let id = streamer.add(miptail::open(&path)?, Sampler::point().raw())?;
            let views = texels.scattered(id, 16);
            median(views.len().min(101) as u32, |run| {
                self.latency(&mut streamer, &views[run as usize])
            })
        };
        let (ours, alone) = (measure(true)?, measure(false)?);
        Ok(Measured::new(ours, "ms").beside(0.0, format!("{alone:.2} on the workers alone")))
    }
}

//! The benchmarks on the `cpu` backend.

use std::hint::black_box;
use std::time::{Duration, Instant};

use miptail::{Cpu, Lookup, Region, Sampler, Streamer};

use crate::sources::{InRam, Noise};
use crate::workloads::{Bench, Device, LIMIT, Probe, Workload, median, on_all_cores};
use crate::{Measured, Result};

pub struct Host;

impl Device for Host {
    type Backend = Cpu;

    const SCALE: u32 = 4;

    fn backend_name(&self) -> &'static str {
        "cpu"
    }

    fn name(&self) -> Result<String> {
        Ok(format!("{} CPU", std::env::consts::ARCH))
    }

    fn backend(&self) -> Result<Cpu> {
        Ok(Cpu::new())
    }

    fn touch(
        &mut self,
        streamer: &mut Streamer<Cpu>,
        probes: &[Probe],
    ) -> Result<(Vec<u32>, Duration)> {
        let started = Instant::now();
        let frame = streamer.begin_frame()?;
        let begun = Instant::now();
        let color = |probe: &Probe| {
            let sample = frame.sample(probe.id, Lookup::level(probe.uv, 0.0));
            if sample.exact {
                u32::from_le_bytes(sample.color.map(|value| (255.0 * value + 0.5) as u8))
            } else {
                0
            }
        };
        let (colors, sampling) = (probes.iter().map(color).collect(), begun.elapsed());
        frame.finish()?;
        Ok((colors, started.elapsed() - sampling))
    }

    fn fill_ceiling(&mut self, noise: &Noise, _: u32) -> Result<(f64, String)> {
        let tiles: Vec<_> = noise.bytes().chunks(64 << 10).collect();
        let copy =
            |i: usize, out: &mut [u8]| black_box(&mut out[..64 << 10]).copy_from_slice(tiles[i]);
        Ok((
            median(5, |_| Ok(tiles.len() as f64 / on_all_cores(tiles.len(), copy)))?,
            "one copy from RAM".into(),
        ))
    }

    fn open_ceiling(&mut self, _: u32) -> Result<Option<f64>> {
        Ok(None)
    }

    fn own_workloads() -> Vec<Workload<Self>> {
        vec![("sampling", sampling)]
    }
}

fn sampling(bench: &mut Bench<Host>) -> Result<Measured> {
    let (mut streamer, step) = (bench.streamer(512)?, 1.5 / 8192.0);
    let id = streamer.add(InRam::new(&bench.noise, 8192, 8192), Sampler::trilinear())?;
    for level in 0..2 {
        streamer.request(id, level, Region::new(0, 0, 3072 >> level, 2048 >> level))?;
    }
    streamer.wait(LIMIT)?;
    let rate = median(5, |_| {
        let frame = streamer.begin_frame()?;
        let row = |y: usize, _: &mut [u8]| {
            let lookup =
                |x: u32| Lookup::grad([x as f32 * step, y as f32 * step], [step, 0.0], [0.0, step]);
            assert!((0..1920).all(|x| black_box(frame.sample(id, black_box(lookup(x)))).exact));
        };
        Ok(1920.0 * 1080.0 / 1e6 / on_all_cores(1080, row))
    })?;
    Ok(Measured::new(rate, "Msamples/s"))
}

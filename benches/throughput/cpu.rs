//! The benchmarks on the `cpu` backend.

use std::hint::black_box;
use std::time::{Duration, Instant};

use miptail::{Cpu, Lookup, Region, Sampler, Streamer, Viewport};

use crate::sources::{InRam, Noise, Repeated};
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
        vec![
            ("sampling", sampling),
            ("draw", |bench| draw(bench, &[1.0])),
            ("draw-zoomed", |bench| draw(bench, &[0.13, 0.7, 1.3, 1.9, 2.7])),
        ]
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

/// Milliseconds for a resident 1080p view of a photograph, at the slowest of these texels a pixel.
fn draw(bench: &mut Bench<Host>, zooms: &[f64]) -> Result<Measured> {
    let (mut streamer, mut pixels) = (bench.streamer(512)?, vec![[0; 4]; 1920 * 1080]);
    let id = streamer.add(
        Repeated(crate::files::earth()?, miptail::Extent::new(5400, 4000)),
        Sampler::trilinear(),
    )?;
    let mut times = Vec::new();
    for &zoom in zooms {
        let view = Viewport::new(1920, 1080).at([100.0, 500.0], zoom);
        while !streamer.draw(id, &view, &mut pixels)? {
            streamer.wait(LIMIT)?;
        }
        times.push(median(15, |_| {
            let started = Instant::now();
            streamer.draw(id, &view, &mut pixels)?;
            Ok(1e3 * started.elapsed().as_secs_f64())
        })?);
    }
    let mut copy = pixels.clone();
    let copying = median(15, |_| {
        let started = Instant::now();
        black_box(&mut copy).copy_from_slice(&pixels);
        Ok(1e3 * started.elapsed().as_secs_f64())
    })?;
    let slowest = times.iter().copied().fold(0.0, f64::max);
    Ok(Measured::new(slowest, "ms").beside(copying, format!("one copy; {times:.1?} at {zooms:?}")))
}

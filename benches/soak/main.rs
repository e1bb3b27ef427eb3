//! A long run on a GPU: two streams, a moving working set four times the budget, and textures coming and
//! going. It fails on a wrong texel, or if memory or frame times grow.
//!
//! `cargo bench --bench soak -- sparse|atlas [SECONDS]`

#[path = "../throughput/memory.rs"]
mod memory;

use std::time::{Duration, Instant};

use miptail::cuda::Launch;
use miptail::cudarc::driver::{DevicePtr, DeviceRepr, LaunchConfig, result};
use miptail::cudarc::nvrtc::Ptx;
use miptail::{
    Config, Cuda, Format, Region, Sampler, SourceInfo, Streamer, TextureDesc, TextureId, TileSource,
};

const PERIODS: u32 = 6;
const BUDGET: u64 = 64 << 20;

/// As in `check.cu`.
#[repr(C)]
struct Scene {
    ids: [TextureId; 8],
    marks: [u32; 8],
    corner: [u32; 2],
    frame: u32,
}

// SAFETY: plain data.
unsafe impl DeviceRepr for Scene {}

struct Marked(u32);

impl TileSource for Marked {
    fn info(&self) -> SourceInfo {
        SourceInfo::mipmapped(TextureDesc::new(4096, 4096, Format::RGBA8))
    }

    fn read(&self, level: u32, region: Region, out: &mut [u8]) -> miptail::Result<()> {
        for (y, row) in (region.y..).zip(out.chunks_mut(4 * region.width as usize)) {
            for (x, texel) in (region.x..).zip(row.as_chunks_mut().0) {
                let own =
                    x.wrapping_mul(0x9e37_79b1).wrapping_add(y.wrapping_mul(0x85eb_ca77)) >> 16;
                *texel = (own | self.0 << 16 | level << 24).to_le_bytes();
            }
        }
        Ok(())
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let words: Vec<_> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let Some(name @ ("sparse" | "atlas")) = words.first().map(String::as_str) else {
        println!("soak takes a backend: sparse or atlas");
        return Ok(());
    };
    let period = Duration::from_secs(words.get(1).map_or(Ok(180), |word| word.parse())?) / PERIODS;
    let context = miptail::cuda::open(0)?;
    let streams = [context.new_stream()?, context.new_stream()?];
    let check =
        context.load_module(Ptx::from_src(include_str!("check.ptx")))?.load_function("check")?;
    let backend =
        if name == "atlas" { Cuda::atlas(&streams[0]) } else { Cuda::sparse(&streams[0]) };
    let mut streamer = Streamer::new(backend?, Config::default().device_budget(BUDGET).workers(4))?;
    let (sampler, mut rng) =
        (Sampler::trilinear().fallback([-1.0; 4]), fastrand::Rng::with_seed(1));
    let mut scene =
        Scene { ids: [TextureId::from_bits(0); 8], marks: [0; 8], corner: [0; 2], frame: 0 };
    for id in &mut scene.ids {
        *id = streamer.add(Marked(0), sampler)?;
    }
    let tallies = streams[0].alloc_zeros::<u64>(4)?;
    let to_tallies = tallies.device_ptr(&streams[0]).0;
    let grid = LaunchConfig { grid_dim: (512, 1, 1), block_dim: (256, 1, 1), shared_mem_bytes: 0 };

    let mut rows = Vec::new();
    for _ in 0..PERIODS {
        let (started, mut times) = (Instant::now(), Vec::new());
        while started.elapsed() < period {
            let began = Instant::now();
            let turn = scene.frame as usize % 2;
            let mut frame = streamer.begin_frame(&streams[turn])?;
            frame.join(&streams[1 - turn])?;
            let textures = frame.textures();
            for (stream, first) in streams.iter().zip([0u32, 4]) {
                // SAFETY: these are the kernel's arguments, and the tallies outlive it.
                unsafe {
                    Launch::new(&check, grid)
                        .arg(&textures)
                        .arg(&scene)
                        .arg(&first)
                        .arg(&to_tallies)
                        .run(stream)
                }?;
            }
            frame.finish()?;
            // While the frame's kernels are running.
            let (which, mark) = (rng.usize(..8), rng.u32(..256));
            let id = &mut scene.ids[which];
            match rng.u32(..120) {
                0 => streamer.replace(*id, Marked(mark)).map(|()| scene.marks[which] = mark)?,
                1 => {
                    streamer.remove(*id)?;
                    (*id, scene.marks[which]) = (streamer.add(Marked(mark), sampler)?, mark);
                }
                2 => streamer
                    .invalidate(*id, Region::new(rng.u32(..3000), rng.u32(..3000), 999, 999))?,
                _ => {}
            }
            streams[turn].synchronize()?;
            times.push(began.elapsed());
            scene.frame += 1;
            scene.corner = [3, 2].map(|speed| speed * scene.frame % 4096);
        }
        times.sort_unstable();
        let (frames, [median, slow]) =
            (times.len(), [50, 99].map(|percent| times[times.len() * percent / 100]));
        drop(times);
        let (stats, counts) = (streamer.stats(), streams[0].clone_dtoh(&tallies)?);
        let ((free, total), host) = (result::mem_get_info()?, memory::resident_bytes() >> 20);
        let device = (total - free) as u64 >> 20;
        println!(
            "{name}: {frames} frames, median {median:.2?}, p99 {slow:.2?}; host {host} MiB, device {device} MiB; \
             {} loads; wrong, exact, coarser and fallback samples {counts:?}",
            stats.tiles.loads
        );
        if counts[0] > 0 || stats.peak_device_bytes > BUDGET || !streamer.take_errors().is_empty() {
            return Err(format!(
                "wrong texels, errors or too much memory:\n{}",
                streamer.summary()
            )
            .into());
        }
        rows.push((median, host, device, counts[1]));
    }
    // The first period warms up.
    let (early, late) = (rows[1], rows[rows.len() - 1]);
    let has_grown = late.0 > early.0 * 5 / 4 || late.1 > early.1 + 16 || late.2 > early.2 + 16;
    if has_grown || late.3 == early.3 {
        Err("frame times or memory have grown, or streaming has stopped".into())
    } else {
        Ok(())
    }
}

//! Flies from orbit down to a grazing view of a planet whose texture is far larger than its budget.

mod globe;
mod map;
mod render;
mod residency;
#[cfg(feature = "wgpu-30")]
mod shaders;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use clap::{Parser, ValueEnum};
use miptail::{Backend, Config, Cpu, Cuda, OpenOptions, Sampler, Streamer, TextureId, TileSource};

use globe::Globe;
use map::Map;
use render::{Camera, HEIGHT, OnCpu, OnGpu, Renderer, WIDTH};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// A frame is given this long, as on a 60 Hz display, though none waits if its tiles come sooner.
const FRAME_TIME: Duration = Duration::from_micros(16_667);
const SETTLING_FRAMES: u32 = 12;

#[derive(Parser)]
#[command(about = "Fly over a planet whose texture streams from disk")]
struct Options {
    /// An equirectangular picture [default: the Earth in assets/]
    image: Option<PathBuf>,
    /// Instead, dive into a made-up terrain this many texels square, down to single texels
    #[arg(long, value_name = "SIDE", conflicts_with = "image", value_parser = clap::value_parser!(u32).range(1..=1 << 24))]
    procedural: Option<u32>,
    /// `auto` takes the first that can hold the picture of sparse, atlas, wgpu (if it is built in) and cpu
    #[arg(long, value_enum, default_value_t = Choice::Auto)]
    backend: Choice,
    /// [default: 16, or 64 with --procedural]
    #[arg(long, value_name = "N")]
    budget_mib: Option<u32>,
    #[arg(long, value_name = "N", default_value_t = 48, value_parser = clap::value_parser!(u32).range(1..))]
    frames: u32,
    /// The last frame. The residency picture goes beside it
    #[arg(long, value_name = "FILE.png", default_value = "megatexture.png")]
    out: PathBuf,
    /// Also write the figures as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// On the GPU, fail unless the last frame matches one from a plain dense texture, or on wgpu from the CPU
    #[arg(long)]
    check: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Choice {
    Auto,
    Sparse,
    Atlas,
    Wgpu,
    Cpu,
}

fn main() -> ExitCode {
    let Err(error) = run(&Options::parse()) else { return ExitCode::SUCCESS };
    eprintln!("megatexture: {error}");
    ExitCode::FAILURE
}

fn run(options: &Options) -> Result<()> {
    if let Some(side) = options.procedural {
        return run_with::<Map>(&(Arc::new(miptail::terrain(side)) as _), options);
    }
    let earth = Path::new(env!("CARGO_MANIFEST_DIR")).join("assets/bmng.jpg");
    let earth = if earth.exists() { earth } else { "assets/bmng.jpg".into() };
    // A picture without tiles or levels is baked once, and kept beside this program.
    let cache = std::env::current_exe()?.with_file_name("megatexture-cache");
    let source =
        OpenOptions::new().cache_folder(cache).open(options.image.as_ref().unwrap_or(&earth))?;
    source.metadata().notes.iter().for_each(|note| println!("{note}"));
    run_with::<Globe>(&source, options)
}

fn run_with<C: Camera>(source: &Arc<dyn TileSource>, options: &Options) -> Result<()> {
    let is_auto = options.backend == Choice::Auto;
    if is_auto || matches!(options.backend, Choice::Sparse | Choice::Atlas) {
        let on_gpu = || -> Result<_> {
            let stream = miptail::cuda::open(0)?.default_stream();
            let sparse = || start(Cuda::sparse(&stream)?, source, C::SAMPLER, options);
            let atlas = || start(Cuda::atlas(&stream)?, source, C::SAMPLER, options);
            let started = match options.backend {
                Choice::Sparse => sparse(),
                Choice::Atlas => atlas(),
                _ => sparse().or_else(|_| atlas()),
            };
            Ok((started?, OnGpu::new(stream, C::PTX)?))
        };
        match on_gpu() {
            Ok(((mut streamer, id), mut gpu)) => {
                let pixels = fly::<C, _>(&mut gpu, &mut streamer, id, options)?;
                if options.check {
                    gpu.use_dense(source, &C::SAMPLER)?;
                    let camera = C::at(1.0, source.info().desc().extent().width);
                    let dense = gpu.draw(&mut streamer, id, &camera)?;
                    compare(&pixels, &dense, streamer.backend_name() == "atlas")?;
                }
                return Ok(());
            }
            Err(error) if !is_auto => return Err(error),
            Err(error) => println!("Passing over sparse and atlas: {error}"),
        }
    }
    #[cfg(feature = "wgpu-30")]
    if is_auto || options.backend == Choice::Wgpu {
        match miptail::Wgpu::open()
            .and_then(|own| if is_auto { own.require_hardware() } else { Ok(own) })
        {
            Ok(backend) => return run_on_wgpu::<C>(backend, source, options),
            Err(error) if !is_auto => return Err(error.into()),
            Err(error) => println!("Passing over wgpu: {error}"),
        }
    }
    if options.backend == Choice::Wgpu {
        return Err("the wgpu backend needs `--features wgpu-30`".into());
    } else if options.check {
        return Err("--check is for a GPU's frames".into());
    }
    let (mut streamer, id) = start(Cpu::new(), source, C::SAMPLER, options)?;
    fly::<C, _>(&mut OnCpu, &mut streamer, id, options).map(drop)
}

#[cfg(feature = "wgpu-30")]
fn run_on_wgpu<C: Camera>(
    backend: miptail::Wgpu,
    source: &Arc<dyn TileSource>,
    options: &Options,
) -> Result<()> {
    let (mut streamer, id) = start(backend.clone(), source, C::SAMPLER, options)?;
    let pixels = fly::<C, _>(&mut shaders::OnWgpu::new::<C>(backend), &mut streamer, id, options)?;
    if !options.check {
        return Ok(());
    }
    let (mut streamer, id) = start(Cpu::new(), source, C::SAMPLER, options)?;
    compare(&pixels, &hold_still::<C, _>(&mut OnCpu, &mut streamer, id)?.0, true)
}

fn start<B: Backend>(
    backend: B,
    source: &Arc<dyn TileSource>,
    sampler: Sampler,
    options: &Options,
) -> Result<(Streamer<B>, TextureId)> {
    let budget_mib =
        options.budget_mib.unwrap_or(if options.procedural.is_some() { 64 } else { 16 });
    let mut streamer =
        Streamer::new(backend, Config::default().device_budget(u64::from(budget_mib) << 20))?;
    let id = streamer.add(source.clone(), sampler)?;
    Ok((streamer, id))
}

fn mib(bytes: u64) -> f64 {
    bytes as f64 / 1048576.0
}

/// Draws the flight's last view until a frame misses nothing. Returns that frame, and whether one did.
fn hold_still<C: Camera, R: Renderer>(
    renderer: &mut R,
    streamer: &mut Streamer<R::Backend>,
    id: TextureId,
) -> Result<(Vec<u8>, bool)> {
    let (camera, mut pixels) = (C::at(1.0, streamer.desc(id)?.extent().width), Vec::new());
    for _ in 0..SETTLING_FRAMES {
        streamer.wait(Duration::from_secs(60))?;
        let misses = streamer.stats().tiles.misses;
        pixels = renderer.draw(streamer, id, &camera)?;
        streamer.wait(Duration::from_secs(60))?;
        if streamer.stats().tiles.misses == misses {
            return Ok((pixels, true));
        }
    }
    Ok((pixels, false))
}

/// Returns the last frame.
fn fly<C: Camera, R: Renderer>(
    renderer: &mut R,
    streamer: &mut Streamer<R::Backend>,
    id: TextureId,
    options: &Options,
) -> Result<Vec<u8>> {
    let (desc, backend) = (streamer.desc(id)?, streamer.backend_name());
    println!(
        "{} {}, {:.0} MiB with its levels, in {} MiB on {backend}",
        desc.extent(),
        desc.format(),
        mib(desc.bytes()),
        streamer.stats().budget_bytes >> 20
    );
    let started = Instant::now();
    for frame in 1..=options.frames {
        let began = Instant::now();
        renderer.draw(
            streamer,
            id,
            &C::at(frame as f32 / options.frames as f32, desc.extent().width),
        )?;
        streamer.wait(FRAME_TIME.saturating_sub(began.elapsed()))?;
        if frame % options.frames.div_ceil(6) == 0 {
            let tiles = streamer.stats().tiles;
            println!(
                "frame {frame:3}: {:5} tiles loaded, {:5} evicted, {:5.1} MiB resident",
                tiles.loads,
                tiles.evictions,
                mib(tiles.resident_bytes())
            );
        }
    }
    let seconds = started.elapsed().as_secs_f64();

    let (pixels, settled) = hold_still::<C, _>(renderer, streamer, id)?;
    if let Some(error) = streamer.take_errors().into_iter().next() {
        return Err(error.into());
    }

    let (stats, tiles) = (streamer.stats(), streamer.stats().tiles);
    println!(
        "{} frames in {seconds:.2} s; {:.0} MiB streamed, {:.1} MiB at the peak; a tile took {:.1?} on average",
        options.frames,
        mib(tiles.bytes_loaded),
        mib(stats.peak_device_bytes),
        tiles.mean_latency()
    );
    if !settled {
        println!("The last view needs more than the budget, so parts of it are blurred");
    }
    let named = |path: &Path, error: &dyn std::fmt::Display| format!("{}: {error}", path.display());
    let stem = options.out.file_stem().unwrap_or_default().display();
    let map = options.out.with_file_name(format!("{stem}-residency.png"));
    image::save_buffer(&options.out, &pixels, WIDTH, HEIGHT, image::ColorType::Rgba8)
        .map_err(|error| named(&options.out, &error))?;
    residency::picture(streamer, id)?.save(&map).map_err(|error| named(&map, &error))?;
    println!("Wrote {} and {}", options.out.display(), map.display());
    if let Some(path) = &options.json {
        let figures = serde_json::json!({
            "backend": backend,
            "frames": options.frames,
            "seconds": seconds,
            "settled": settled,
            "tiles_loaded": tiles.loads,
            "tiles_reloaded": tiles.reloads,
            "tiles_evicted": tiles.evictions,
            "peak_bytes": stats.peak_device_bytes,
            "budget_bytes": stats.budget_bytes,
            "texture_bytes": desc.bytes(),
        });
        std::fs::write(path, format!("{figures:#}\n")).map_err(|error| named(path, &error))?;
    }
    Ok(pixels)
}

/// In software, anisotropic samples take other levels and taps than the hardware's.
fn compare(streamed: &[u8], dense: &[u8], is_software: bool) -> Result<()> {
    let gaps = streamed.iter().zip(dense).map(|(a, b)| a.abs_diff(*b));
    let (largest, mean) =
        (gaps.clone().max().unwrap_or(0), gaps.map(f64::from).sum::<f64>() / dense.len() as f64);
    println!(
        "The difference from the reference is at most {largest}/255, and {mean:.3}/255 on average"
    );
    let is_right = if is_software { mean <= 0.5 && largest <= 40 } else { largest <= 1 };
    if is_right { Ok(()) } else { Err("the streamed frame is wrong".into()) }
}

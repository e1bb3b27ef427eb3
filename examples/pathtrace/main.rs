//! Offline rendering: `cargo run --example pathtrace [sparse|atlas]` path-traces a scene with all its
//! tiles resident, then again in a quarter of that memory, checks that the two are equal, and writes
//! `pathtrace.png`. It needs a GPU.

mod scene;

use std::time::Instant;

use image::ImageEncoder;
use miptail::cuda::Launch;
use miptail::cudarc::driver::{DevicePtr, LaunchConfig};
use miptail::cudarc::nvrtc::Ptx;
use miptail::{Config, Cuda, Streamer, UdimMember};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const WIDTH: u32 = 1280;
const HEIGHT: u32 = 704;
const PIXELS: usize = (WIDTH * HEIGHT) as usize;

/// Returns the pixels, and the most device memory that the streamer took.
fn render(is_atlas: bool, config: Config, map: &[UdimMember]) -> Result<(Vec<u8>, u64)> {
    let context = miptail::cuda::open(0)?;
    let streams = [context.new_stream()?, context.new_stream()?];
    let trace =
        context.load_module(Ptx::from_src(include_str!("trace.ptx")))?.load_function("trace")?;
    let backend = if is_atlas { Cuda::atlas(&streams[0]) } else { Cuda::sparse(&streams[0]) };
    let mut streamer = Streamer::new(backend?, config)?;
    let ([map, sky], marbles) = scene::add(&mut streamer, map)?;
    let count = marbles.len() as u32;
    let marbles = streams[0].clone_htod(bytemuck::cast_slice::<_, u32>(&marbles))?;
    let pixels = streams[0].alloc_zeros::<u8>(4 * PIXELS)?;
    // Both streams write pixels at once, which cudarc would prevent if it saw the buffer.
    let (to_marbles, to_pixels) =
        (marbles.device_ptr(&streams[0]).0, pixels.device_ptr(&streams[0]).0);

    let started = Instant::now();
    let passes = streamer.until_exact(PIXELS as u32, |streamer, items| -> Result<_> {
        let mut frame = streamer.begin_frame(&streams[0])?;
        frame.join(&streams[1])?;
        let (textures, mut running) = (frame.textures(), Vec::new());
        for (stream, items) in streams.iter().zip(items.chunks(items.len().div_ceil(2))) {
            // The second is a count, and then the items that missed.
            let buffers = [stream.clone_htod(items)?, stream.alloc_zeros::<u32>(1 + items.len())?];
            let [to_items, to_missed] =
                buffers.each_ref().map(|buffer| buffer.device_ptr(stream).0);
            let length = items.len() as u32;
            let grid = LaunchConfig {
                grid_dim: (length.div_ceil(64), 1, 1),
                block_dim: (64, 1, 1),
                shared_mem_bytes: 0,
            };
            let launch = Launch::new(&trace, grid)
                .arg(&textures)
                .arg(&map)
                .arg(&sky)
                .arg(&to_marbles)
                .arg(&count);
            // SAFETY: these are the kernel's arguments, and its buffers are kept until it has been waited for.
            unsafe {
                launch.arg(&to_items).arg(&length).arg(&to_pixels).arg(&to_missed).run(stream)
            }?;
            running.push((stream, buffers));
        }
        frame.finish()?;
        let mut missed = Vec::new();
        for (stream, [_, list]) in &running {
            let list = stream.clone_dtoh(list)?;
            stream.synchronize()?;
            missed.extend(&list[1..=list[0] as usize]);
        }
        Ok(missed)
    })?;
    println!("{passes} passes in {:.1?}\n{}\n", started.elapsed(), streamer.summary());
    let pixels = streams[0].clone_dtoh(&pixels)?;
    streams[0].synchronize()?;
    Ok((pixels, streamer.stats().peak_device_bytes))
}

fn run() -> Result<()> {
    let is_atlas = match std::env::args().nth(1).as_deref() {
        None | Some("atlas") => true,
        Some("sparse") => false,
        Some(other) => return Err(format!("the backend is sparse or atlas, not {other}").into()),
    };
    let map = scene::map()?;
    let (whole, taken) = render(is_atlas, Config::default().device_budget(4 << 30), &map)?;
    let (lean, _) = render(is_atlas, Config::default().device_budget(taken / 4).workers(7), &map)?;
    let png = image::codecs::png::PngEncoder::new(std::fs::File::create("pathtrace.png")?);
    png.write_image(&lean, WIDTH, HEIGHT, image::ExtendedColorType::Rgba8)?;
    match whole.iter().zip(&lean).filter(|(a, b)| a != b).count() {
        0 => println!("pathtrace.png is the same in {} MiB as in {}", taken >> 22, taken >> 20),
        count => return Err(format!("the two pictures differ in {count} values").into()),
    }
    Ok(())
}

fn main() -> std::process::ExitCode {
    let Err(error) = run() else { return std::process::ExitCode::SUCCESS };
    eprintln!("pathtrace: {error}");
    std::process::ExitCode::FAILURE
}

//! The smallest CUDA embedding: `cargo run --example minimal [IMAGE]` writes `minimal.png`.

use std::time::Duration;

use miptail::cudarc::driver::{LaunchConfig, PushKernelArg};
use miptail::cudarc::nvrtc::Ptx;
use miptail::{Config, Cuda, Sampler, Streamer};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let context = miptail::cuda::open(0)?;
    let stream = context.default_stream();
    let shade =
        context.load_module(Ptx::from_src(include_str!("shade.ptx")))?.load_function("shade")?;
    let grid = LaunchConfig { grid_dim: (512, 1, 1), block_dim: (512, 1, 1), shared_mem_bytes: 0 };
    let mut pixels = stream.alloc_zeros::<u8>(512 * 512 * 4)?;

    let path = std::env::args().nth(1).unwrap_or("assets/bmng.jpg".into());
    let mut streamer =
        Streamer::new(Cuda::sparse(&stream)?, Config::default().device_budget(32 << 20))?;
    let texture = streamer.add(miptail::open(path)?, Sampler::trilinear())?;

    // The first frame asks for tiles, and the second has them. A viewer would not wait in between.
    for _ in 0..2 {
        let frame = streamer.begin_frame(&stream)?;
        let textures = frame.textures();
        // SAFETY: these are the kernel's arguments, and there is a pixel for each thread.
        unsafe {
            stream.launch_builder(&shade).arg(&textures).arg(&texture).arg(&mut pixels).launch(grid)
        }?;
        frame.finish()?;
        streamer.wait(Duration::from_secs(60))?;
    }
    if let Some(error) = streamer.take_errors().pop() {
        return Err(error.into());
    }

    image::save_buffer(
        "minimal.png",
        &stream.clone_dtoh(&pixels)?,
        512,
        512,
        image::ColorType::Rgba8,
    )?;
    println!("minimal.png took {} tiles", streamer.stats().tiles.loads);
    Ok(())
}

//! Ray-marches a cloud several times its budget, in bands: `cargo run --example volume` writes
//! `volume.png`. It needs a GPU.

use std::time::Duration;

use image::ImageEncoder;
use miptail::cudarc::driver::{LaunchConfig, PushKernelArg};
use miptail::cudarc::nvrtc::Ptx;
use miptail::{
    Address, Channels, Config, Cuda, Encoding, Format, Procedural, Sampler, Streamer, TextureDesc,
};

const SIDE: u32 = 512;
const BAND: u32 = 16;
const BUDGET: u64 = 32 << 20;

/// A ball whose surface is roughened by waves of four sizes.
fn density(mut p: [f32; 3]) -> f32 {
    let mut depth = 0.33 - (p[0] - 0.5).hypot(1.35 * (p[1] - 0.5)).hypot(p[2] - 0.5);
    for amplitude in [0.075, 0.04, 0.018, 0.008] {
        if depth.abs() > 4.0 * amplitude {
            break;
        }
        let wave = p.map(|c| (11.0 * c).sin_cos());
        depth += amplitude
            * ((wave[0].0 * wave[1].1 + wave[1].0 * wave[2].1 + wave[2].0 * wave[0].1).abs()
                - 0.55);
        p = [1.7 * p[1] + 1.3 * p[2], 1.7 * p[2] - 1.3 * p[0], 1.7 * p[0] + 1.3 * p[1]];
    }
    (25.0 * depth).clamp(0.0, 1.0)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let context = miptail::cuda::open(0)?;
    let stream = context.default_stream();
    let march =
        context.load_module(Ptx::from_src(include_str!("march.ptx")))?.load_function("march")?;
    let grid =
        LaunchConfig { grid_dim: (BAND, 1, 1), block_dim: (SIDE, 1, 1), shared_mem_bytes: 0 };
    let mut pixels = stream.alloc_zeros::<u8>((4 * SIDE * SIDE) as usize)?;

    let desc =
        TextureDesc::new(SIDE, SIDE, Format::new(Channels::Grey, Encoding::Unorm8)).volume(SIDE);
    let source = Procedural::new(desc, move |level, texel| {
        [density(texel.map(|i| (i as f32 + 0.5) / desc.level_extent(level).width as f32)); 4]
    });
    let mut streamer =
        Streamer::new(Cuda::sparse(&stream)?, Config::default().device_budget(BUDGET))?;
    let cloud =
        streamer.add(source, Sampler::bilinear().address(Address::Border).fallback([0.0; 4]))?;

    // The whole cloud does not fit, but what one band crosses does. Each is drawn until it is exact.
    let (mut top, mut frames) = (0, 0);
    while top < SIDE {
        let (frame, mut misses) = (streamer.begin_frame(&stream)?, stream.alloc_zeros::<u32>(1)?);
        let (textures, mut launch) = (frame.textures(), stream.launch_builder(&march));
        // SAFETY: these are the kernel's arguments, and there is a pixel for each thread.
        unsafe {
            launch
                .arg(&textures)
                .arg(&cloud)
                .arg(&top)
                .arg(&mut pixels)
                .arg(&mut misses)
                .launch(grid)
        }?;
        frame.finish()?;
        streamer.wait(Duration::from_secs(60))?;
        top += if stream.clone_dtoh(&misses)? == [0] { BAND } else { 0 };
        frames += 1;
        if frames > 20 * SIDE / BAND {
            return Err(format!("the band at row {top} never became exact").into());
        }
    }

    let png = image::codecs::png::PngEncoder::new(std::fs::File::create("volume.png")?);
    png.write_image(&stream.clone_dtoh(&pixels)?, SIDE, SIDE, image::ExtendedColorType::Rgba8)?;
    let (stats, mib) = (streamer.stats(), |bytes: u64| bytes >> 20);
    println!(
        "volume.png took {frames} frames: {} MiB of a {} MiB volume went through {} MiB",
        mib(stats.tiles.bytes_loaded),
        mib(desc.bytes()),
        mib(stats.peak_device_bytes)
    );
    Ok(())
}

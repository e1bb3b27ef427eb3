//! Reads random patches of 224 by 224 from level 0 of a file, and prints patches a second of wall-clock time and of
//! processor time. `regions.py` runs it beside pyvips and OpenSlide.

use std::path::PathBuf;
use std::time::Instant;

use clap::Parser;
use miptail::{Crop, DeviceReader, Error, PixelType, ReaderOptions, RegionReader};

const SIDE: u32 = 224;

type Read = Box<dyn FnMut(&[Crop]) -> miptail::Result<()>>;

#[derive(Parser)]
struct Arguments {
    file: Option<PathBuf>,
    #[arg(long, default_value_t = 4096)]
    count: usize,
    #[arg(long, default_value_t = 1)]
    batch: usize,
    #[arg(long, default_value_t = 1)]
    threads: usize,
    /// Deliver the batches to a GPU
    #[arg(long)]
    device: bool,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> miptail::Result<()> {
    let Arguments { file: Some(file), count, batch, threads, device, .. } = Arguments::parse()
    else {
        println!("patches takes a file: run benches/regions.py");
        return Ok(());
    };
    let reader =
        RegionReader::with_options(miptail::open(file)?, ReaderOptions::new().threads(threads))?;
    let (size, rng) = (reader.source().info().desc().extent(), &mut fastrand::Rng::with_seed(1));
    let crop = |_| {
        Crop::new(
            rng.u32(..size.width - SIDE).into(),
            rng.u32(..size.height - SIDE).into(),
            SIDE,
            SIDE,
        )
    };
    let crops: Vec<_> = (0..count.next_multiple_of(batch)).map(crop).collect();
    let mut out = vec![0; batch * (SIDE * SIDE * 3) as usize];
    let mut read: Read = if device {
        let stream = miptail::cuda::open(0)?.default_stream();
        let (mut device, mut out) =
            (DeviceReader::new(&stream)?, stream.clone_htod(&out).map_err(Error::other)?);
        Box::new(move |crops| device.read_batch(&reader, crops, PixelType::Rgb8, &stream, &mut out))
    } else {
        Box::new(move |crops| reader.read_batch(crops, PixelType::Rgb8, &mut out))
    };
    read(&crops[crops.len() - batch..])?;
    let (started, used) = (Instant::now(), cpu_time::ProcessTime::now());
    crops.chunks(batch).try_for_each(read)?;
    let rates =
        [started.elapsed(), used.elapsed()].map(|time| crops.len() as f64 / time.as_secs_f64());
    println!("{:.0} {:.0}", rates[0], rates[1]);
    Ok(())
}

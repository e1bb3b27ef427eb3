//! Reads all of level 0 of a file on one thread, and prints the best Mtexel/s of three.
//! `peers.py` runs it beside OpenSlide.

use std::time::Instant;

use miptail::Region;

fn main() -> miptail::Result<()> {
    let Some(path) = std::env::args().skip(1).find(|word| !word.starts_with('-')) else {
        println!("read_level takes a file: run benches/peers.py");
        return Ok(());
    };
    let mut best = 0f64;
    for _ in 0..3 {
        let (started, source) = (Instant::now(), miptail::open(&path)?);
        let (format, level) = (source.info().desc().format(), source.info().stored_levels()[0]);
        let (size, tile) = (level.extent, level.tile.unwrap_or(level.extent));
        let mut texels = vec![0; format.bytes_for(tile) as usize];
        for y in (0..size.height).step_by(tile.height as usize) {
            for x in (0..size.width).step_by(tile.width as usize) {
                let region = Region::new(
                    x,
                    y,
                    tile.width.min(size.width - x),
                    tile.height.min(size.height - y),
                );
                source.read(
                    0,
                    region,
                    &mut texels[..format.bytes_for(region.extent()) as usize],
                )?;
            }
        }
        best = best.max(size.texels() as f64 / started.elapsed().as_secs_f64() / 1e6);
    }
    println!("{best}");
    Ok(())
}

//! What goes wrong around a streamer: in its sources, its files and its disk. `docs/reliability.md`
//! states each outcome.

mod baking;
mod errors;
mod events;
#[cfg(unix)]
mod files;
mod levels;
mod progress;
mod scripted;
mod sources;
mod tickets;

use std::time::Duration;

use miptail::{Config, Cpu, Format, Procedural, Streamer, TextureDesc, TileSource};

/// Only a hang takes this long.
const FOREVER: Duration = Duration::from_secs(300);

fn streamer() -> Streamer<Cpu> {
    Streamer::new(
        Cpu::new(),
        Config::default().device_budget(8 << 20).staging_budget(8 << 20).workers(3),
    )
    .unwrap()
}

/// Red is the mark, and green and blue are the low bits of the place.
fn color(mark: u8, [x, y, _]: [u32; 3]) -> [f32; 4] {
    [mark, x as u8, y as u8, 255].map(|byte| f32::from(byte) / 255.0)
}

fn marked(mark: u8, side: u32) -> impl TileSource {
    Procedural::new(TextureDesc::new(side, side, Format::RGBA8), move |_, at| color(mark, at))
}

fn is_marked(mark: u8, at: [u32; 3], sample: [f32; 4]) -> bool {
    sample.iter().zip(color(mark, at)).all(|(a, b)| (a - b).abs() < 1e-6)
}

/// This program again, for one test, which then finds `MIPTAIL_CHILD` set. `limits` is for the shell.
#[cfg(unix)]
fn child(test: &str, limits: &str, argument: impl AsRef<std::ffi::OsStr>) -> std::process::Command {
    let mut command = std::process::Command::new("sh");
    command
        .arg("-c")
        .arg(format!("{limits}\nexec \"$0\" --exact {test} --nocapture"))
        .arg(std::env::current_exe().unwrap());
    command.env("MIPTAIL_CHILD", argument).stdout(std::process::Stdio::null());
    command
}

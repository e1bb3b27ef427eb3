//! How a command works: on how many threads, what it says meanwhile, and how it is interrupted.

use std::fmt::Display;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};
use miptail::BakeOptions;

use crate::Result;

/// The status with which shells report a program that Ctrl-C ended.
pub const INTERRUPTED_STATUS: u8 = 130;

/// Set by Ctrl-C, or by a request to terminate.
pub static INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

#[derive(Args, Clone, Copy)]
#[command(next_help_heading = "Working")]
pub struct Work {
    /// How many threads decode and encode [default: one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub threads: Option<u16>,
    /// Show no progress and no notes, but only errors
    #[arg(short, long)]
    pub quiet: bool,
}

impl Work {
    pub fn threads(&self) -> usize {
        self.threads.map_or_else(
            || std::thread::available_parallelism().map_or(1, usize::from),
            usize::from,
        )
    }

    pub fn note(&self, text: impl Display) {
        if !self.quiet {
            eprintln!("{}", crate::text::escaped(&text.to_string()));
        }
    }

    /// A bar that counts `units`. It shows only on a terminal, and is cleared when it is dropped.
    pub fn progress(&self, units: &str) -> Result<ProgressBar> {
        let style = ProgressStyle::with_template(&format!(
            "{{msg}}{{wide_bar}} {{pos}}/{{len}} {units}, {{eta}} left"
        ))?;
        Ok(if self.quiet { ProgressBar::hidden() } else { ProgressBar::no_length() }
            .with_style(style))
    }

    /// Gives a bake the command's threads, its interruption, and a progress bar with this label.
    pub fn watch<'a>(&self, options: BakeOptions<'a>, label: &str) -> Result<BakeOptions<'a>> {
        let bar = self.progress("tiles")?.with_message(crate::text::escaped(label));
        Ok(options.threads(self.threads()).cancelled_by(&INTERRUPTED).progress(
            move |done, total| {
                bar.set_length(total);
                bar.set_position(done);
            },
        ))
    }
}

pub fn is_interrupted() -> bool {
    INTERRUPTED.load(Relaxed)
}

/// Lets a command that writes a file stop in its own time, and tidy up. A second Ctrl-C ends it at once.
pub fn catch_interruption() -> Result<()> {
    Ok(ctrlc::set_handler(|| {
        if INTERRUPTED.swap(true, Relaxed) {
            std::process::exit(INTERRUPTED_STATUS.into());
        }
    })?)
}

//! Choosing a backend at run time.

use clap::ValueEnum;
use miptail::{AnyBackend, Config};

use crate::work::Work;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Choice {
    Auto,
    Sparse,
    Atlas,
    Wgpu,
    Cpu,
}

impl Choice {
    pub fn name(self) -> &'static str {
        ["auto", "sparse", "atlas", "wgpu", "cpu"][self as usize]
    }

    pub fn is_a_gpu(self) -> bool {
        !matches!(self, Self::Auto | Self::Cpu)
    }

    pub fn open(self) -> miptail::Result<AnyBackend> {
        self.name().parse()
    }
}

pub fn config(budget: u64, work: &Work) -> Config {
    let config = Config::default().device_budget(budget);
    work.threads.into_iter().fold(config, |config, threads| config.workers(threads.into()))
}

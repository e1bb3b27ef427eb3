//! Choosing a backend at run time.

use clap::ValueEnum;
use miptail::{Backend, Config, Cpu, Cuda, Streamer, TextureId};

use crate::Result;
use crate::work::Work;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Choice {
    Auto,
    Sparse,
    Atlas,
    Cpu,
}

/// Something to do with one texture, on whichever backend holds it.
pub trait Job {
    fn add<B: Backend>(&self, streamer: &mut Streamer<B>) -> miptail::Result<TextureId>;

    fn run<B: Backend>(self, streamer: Streamer<B>, id: TextureId) -> Result<()>;
}

impl Choice {
    pub fn run(self, budget: u64, work: &Work, job: impl Job) -> Result<()> {
        let config = || {
            work.threads
                .into_iter()
                .fold(Config::default().device_budget(budget), |config, threads| {
                    config.workers(threads.into())
                })
        };
        let on_gpu = (self != Self::Cpu).then(|| {
            let stream = miptail::cuda::open(0)?.default_stream();
            let start = |backend| {
                let mut streamer = Streamer::new(backend, config())?;
                job.add(&mut streamer).map(|id| (streamer, id))
            };
            let (sparse, atlas) =
                (|| start(Cuda::sparse(&stream)?), || start(Cuda::atlas(&stream)?));
            match self {
                Self::Sparse => sparse(),
                Self::Atlas => atlas(),
                _ => sparse().or_else(|_| atlas()),
            }
        });
        match on_gpu {
            Some(Ok((streamer, id))) => job.run(streamer, id),
            Some(Err(error)) if self != Self::Auto => Err(error.into()),
            passed_over => {
                let mut streamer = Streamer::new(Cpu::new(), config())?;
                let id = job.add(&mut streamer)?;
                if let Some(Err(reason)) = passed_over {
                    work.note(format!("using the CPU: {reason}"));
                }
                job.run(streamer, id)
            }
        }
    }
}

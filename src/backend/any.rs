//! A backend that is chosen when the program runs.

use std::str::FromStr;

use super::cpu::CpuFront;
use super::cuda::CudaFront;
use super::{
    Backend, Capabilities, Connect, Connection, Cpu, Cuda, Front, Placement, Setup, Update,
};
use crate::error::Printable;
use crate::texture::{Hints, Lookup, Raster, Region, Sample, TextureDesc, TextureId};
use crate::{Error, Result};

/// Any backend, so that a host has one [`Streamer`](crate::Streamer) type whatever the machine has.
///
/// Make one with [`auto`](Self::auto), from a [`Cpu`] or a [`Cuda`], or by parsing `"auto"`, `"sparse"`,
/// `"atlas"` or `"cpu"`. A GPU that is not given is device 0, on its default stream.
///
/// ```
/// use miptail::{AnyBackend, Config, Streamer};
///
/// let backend = AnyBackend::auto();
/// if let Some(reason) = backend.why_not_gpu() {
///     eprintln!("running on the CPU: {reason}");
/// }
/// let streamer: Streamer = Streamer::new(backend, Config::default())?;
/// # miptail::Result::<()>::Ok(())
/// ```
#[derive(Clone, Debug)]
pub struct AnyBackend {
    choice: Choice,
    why_not_gpu: Option<Error>,
}

#[derive(Clone, Debug)]
enum Choice {
    Cpu(Cpu),
    Cuda(Cuda),
}

impl AnyBackend {
    /// `atlas` if there is a GPU that can run it, and otherwise `cpu`.
    pub fn auto() -> Self {
        "atlas".parse().unwrap_or_else(|error| Self { why_not_gpu: Some(error), ..Cpu.into() })
    }

    /// Why [`auto`](Self::auto) passed over the GPU, if it did.
    pub fn why_not_gpu(&self) -> Option<&Error> {
        self.why_not_gpu.as_ref()
    }
}

impl From<Cpu> for AnyBackend {
    fn from(cpu: Cpu) -> Self {
        Self { choice: Choice::Cpu(cpu), why_not_gpu: None }
    }
}

impl From<Cuda> for AnyBackend {
    fn from(cuda: Cuda) -> Self {
        Self { choice: Choice::Cuda(cuda), why_not_gpu: None }
    }
}

impl FromStr for AnyBackend {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let stream = || crate::cuda::open(0).map(|context| context.default_stream());
        match name {
            "auto" => Ok(Self::auto()),
            "sparse" => Cuda::sparse(&stream()?).map(Self::from),
            "atlas" => Cuda::atlas(&stream()?).map(Self::from),
            "cpu" => Ok(Cpu.into()),
            _ => Err(Error::Invalid(format!(
                "there is no backend \"{}\": use auto, sparse, atlas or cpu",
                Printable(name)
            ))),
        }
    }
}

impl Backend for AnyBackend {}

impl Connect for AnyBackend {
    type Front = AnyFront;

    fn capabilities(&self, hints: Hints) -> Result<Capabilities> {
        match &self.choice {
            Choice::Cpu(cpu) => cpu.capabilities(hints),
            Choice::Cuda(cuda) => cuda.capabilities(hints),
        }
    }

    fn connect(self, setup: Setup) -> Result<Connection<AnyFront>> {
        fn wrapped<F>(own: Connection<F>, wrap: fn(Box<F>) -> AnyFront) -> Connection<AnyFront> {
            Connection { front: wrap(own.front.into()), store: own.store, staging: own.staging }
        }
        Ok(match self.choice {
            Choice::Cpu(cpu) => wrapped(cpu.connect(setup)?, AnyFront::Cpu),
            Choice::Cuda(cuda) => wrapped(cuda.connect(setup)?, AnyFront::Cuda),
        })
    }
}

pub(crate) enum AnyFront {
    Cpu(Box<CpuFront>),
    Cuda(Box<CudaFront>),
}

impl AnyFront {
    pub fn on_cuda(&mut self) -> Option<&mut CudaFront> {
        match self {
            Self::Cuda(front) => Some(front),
            Self::Cpu(_) => None,
        }
    }

    fn inner(&self) -> &dyn Front {
        match self {
            Self::Cpu(front) => &**front,
            Self::Cuda(front) => &**front,
        }
    }

    fn inner_mut(&mut self) -> &mut dyn Front {
        match self {
            Self::Cpu(front) => &mut **front,
            Self::Cuda(front) => &mut **front,
        }
    }
}

#[deny(clippy::missing_trait_methods)]
impl Front for AnyFront {
    fn measure(&mut self, desc: &TextureDesc, hints: Hints) -> Result<Placement> {
        self.inner_mut().measure(desc, hints)
    }

    fn check_begin(&self) -> Result<()> {
        self.inner().check_begin()
    }

    fn begin(&mut self, update: Update) -> Result<()> {
        self.inner_mut().begin(update)
    }

    fn sample(&mut self, id: TextureId, lookups: &[Lookup]) -> Result<Vec<Sample>> {
        self.inner_mut().sample(id, lookups)
    }

    fn read(&mut self, id: TextureId, level: u32, region: Region) -> Result<Vec<Sample>> {
        self.inner_mut().read(id, level, region)
    }

    fn draw(&mut self, id: TextureId, raster: &Raster, pixels: &mut [[u8; 4]]) -> Result<bool> {
        self.inner_mut().draw(id, raster, pixels)
    }

    fn is_open(&self) -> bool {
        self.inner().is_open()
    }

    fn end(&mut self) -> Result<()> {
        self.inner_mut().end()
    }

    fn drain(&mut self) {
        self.inner_mut().drain();
    }
}

//! A backend that is chosen when the program runs.

use std::str::FromStr;

use super::cpu::CpuFront;
use super::cuda::CudaFront;
use super::{
    Backend, Capabilities, Connect, Connection, Cpu, Cuda, Front, Placement, Setup, Update,
};
#[cfg(feature = "wgpu-30")]
use super::{Wgpu, WgpuFront};
use crate::error::Printable;
use crate::texture::{Derivatives, Hints, Lookup, Raster, Region, Sample, TextureDesc, TextureId};
use crate::{Error, Result};

/// Any backend, so that a host has one [`Streamer`](crate::Streamer) type whatever the machine has.
///
/// Make one with [`auto`](Self::auto), from any other backend, or by parsing `"auto"`, `"sparse"`, `"atlas"`,
/// `"wgpu"` or `"cpu"`. A CUDA device that is not given is device 0, on its default stream, and a wgpu one is
/// made on the fastest adapter.
///
/// ```
/// use miptail::{AnyBackend, Config, Streamer};
///
/// let backend = AnyBackend::auto();
/// for (name, reason) in backend.passed_over() {
///     eprintln!("not on {name}: {reason}");
/// }
/// let streamer: Streamer = Streamer::new(backend, Config::default())?;
/// # miptail::Result::<()>::Ok(())
/// ```
#[derive(Clone, Debug)]
pub struct AnyBackend {
    choice: Choice,
    passed_over: Vec<(&'static str, Error)>,
}

#[derive(Clone, Debug)]
enum Choice {
    Cpu(Cpu),
    Cuda(Cuda),
    #[cfg(feature = "wgpu-30")]
    Wgpu(Wgpu),
}

impl AnyBackend {
    /// The first that this machine can run of `atlas`, `wgpu` and `cpu`. It takes `wgpu` only if that is built
    /// in, and is not emulated in software.
    pub fn auto() -> Self {
        let (mut passed_over, chosen) = (Vec::new(), "atlas".parse::<Self>());
        let chosen = chosen.map_err(|error| passed_over.push(("atlas", error)));
        #[cfg(feature = "wgpu-30")]
        let chosen = chosen.or_else(|()| {
            let on_hardware = Wgpu::open().and_then(Wgpu::require_hardware);
            on_hardware.map(Self::from).map_err(|error| passed_over.push(("wgpu", error)))
        });
        Self { passed_over, ..chosen.unwrap_or(Cpu.into()) }
    }

    /// The backends that [`auto`](Self::auto) would have preferred, each with the reason why it could not be had.
    pub fn passed_over(&self) -> &[(&'static str, Error)] {
        &self.passed_over
    }

    /// The backend, if it is on wgpu. A host's shaders need its device and its WGSL.
    #[cfg(feature = "wgpu-30")]
    pub fn as_wgpu(&self) -> Option<&Wgpu> {
        if let Choice::Wgpu(wgpu) = &self.choice { Some(wgpu) } else { None }
    }
}

impl From<Cpu> for AnyBackend {
    fn from(cpu: Cpu) -> Self {
        Self { choice: Choice::Cpu(cpu), passed_over: Vec::new() }
    }
}

impl From<Cuda> for AnyBackend {
    fn from(cuda: Cuda) -> Self {
        Self { choice: Choice::Cuda(cuda), passed_over: Vec::new() }
    }
}

#[cfg(feature = "wgpu-30")]
impl From<Wgpu> for AnyBackend {
    fn from(wgpu: Wgpu) -> Self {
        Self { choice: Choice::Wgpu(wgpu), passed_over: Vec::new() }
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
            #[cfg(feature = "wgpu-30")]
            "wgpu" => Wgpu::open().map(Self::from),
            #[cfg(not(feature = "wgpu-30"))]
            "wgpu" => {
                Err(Error::Unsupported("the wgpu backend needs miptail's feature `wgpu-30`".into()))
            }
            "cpu" => Ok(Cpu.into()),
            _ => Err(Error::Invalid(format!(
                "there is no backend \"{}\": use auto, sparse, atlas, wgpu or cpu",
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
            #[cfg(feature = "wgpu-30")]
            Choice::Wgpu(wgpu) => wgpu.capabilities(hints),
        }
    }

    fn connect(self, setup: Setup) -> Result<Connection<AnyFront>> {
        fn wrapped<F>(own: Connection<F>, wrap: fn(Box<F>) -> AnyFront) -> Connection<AnyFront> {
            let Connection { front, store, staging, on_wait } = own;
            Connection { front: wrap(front.into()), store, staging, on_wait }
        }
        Ok(match self.choice {
            Choice::Cpu(cpu) => wrapped(cpu.connect(setup)?, AnyFront::Cpu),
            Choice::Cuda(cuda) => wrapped(cuda.connect(setup)?, AnyFront::Cuda),
            #[cfg(feature = "wgpu-30")]
            Choice::Wgpu(wgpu) => wrapped(wgpu.connect(setup)?, AnyFront::Wgpu),
        })
    }
}

pub(crate) enum AnyFront {
    Cpu(Box<CpuFront>),
    Cuda(Box<CudaFront>),
    #[cfg(feature = "wgpu-30")]
    Wgpu(Box<WgpuFront>),
}

impl AnyFront {
    pub fn on_cuda(&mut self) -> Option<&mut CudaFront> {
        if let Self::Cuda(front) = self { Some(front) } else { None }
    }

    #[cfg(feature = "wgpu-30")]
    pub fn on_wgpu(&mut self) -> Option<&mut WgpuFront> {
        if let Self::Wgpu(front) = self { Some(front) } else { None }
    }

    fn inner(&self) -> &dyn Front {
        match self {
            Self::Cpu(front) => &**front,
            Self::Cuda(front) => &**front,
            #[cfg(feature = "wgpu-30")]
            Self::Wgpu(front) => &**front,
        }
    }

    fn inner_mut(&mut self) -> &mut dyn Front {
        match self {
            Self::Cpu(front) => &mut **front,
            Self::Cuda(front) => &mut **front,
            #[cfg(feature = "wgpu-30")]
            Self::Wgpu(front) => &mut **front,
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

    fn derivatives(&mut self, id: TextureId, lookups: &[Lookup]) -> Result<Vec<Derivatives>> {
        self.inner_mut().derivatives(id, lookups)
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

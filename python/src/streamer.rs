//! A streamer, and the frame that it may have open between two calls from Python.

use std::path::PathBuf;
use std::time::Instant;

use miptail::cuda::{HostStream, Textures};
use miptail::{
    AnyBackend, Config, Cpu, Cuda, Error, Filter, Frame, Hints, Lookup, Region, Sampler, TextureId,
    TileSource, Viewport, Waited,
};
use numpy::{PyArray1, PyReadonlyArray2};
use parking_lot::Mutex;
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use self_cell::{MutBorrow, self_cell};

use crate::device::Device;
use crate::errors::{exception, zeroed};
use crate::options::{Opening, address, choose, duration};
use crate::process::OfProcess;
use crate::reader::Reader;
use crate::waiting::{INTERVAL, Task};

type CudaFrame<'a> = Option<Frame<'a, Cuda>>;

self_cell!(
    struct InFrame {
        owner: MutBorrow<miptail::Streamer>,
        #[not_covariant]
        dependent: CudaFrame,
    }
);

#[derive(Default)]
enum State {
    Between(Box<miptail::Streamer>),
    InFrame(InFrame),
    #[default]
    Closed,
}

impl State {
    fn between_frames(&mut self) -> PyResult<&mut miptail::Streamer> {
        match self {
            Self::Between(streamer) => Ok(streamer),
            Self::InFrame(_) => {
                Err(PyRuntimeError::new_err("this must wait until the frame is finished"))
            }
            Self::Closed => Err(PyValueError::new_err("the streamer is closed")),
        }
    }
}

#[pyclass(frozen, module = "miptail._native")]
pub struct Streamer {
    state: OfProcess<Mutex<State>>,
    #[pyo3(get)]
    backend: &'static str,
}

/// `miptail._streamer.Sampling`.
#[derive(FromPyObject)]
struct Sampling {
    filter: String,
    anisotropy: u32,
    wrap: Option<[String; 2]>,
    v_up: Option<bool>,
    raw: bool,
}

impl Sampling {
    fn sampler(&self, source: &dyn TileSource) -> PyResult<Sampler> {
        let filters = [
            ("point", Filter::Point),
            ("bilinear", Filter::Bilinear),
            ("trilinear", Filter::Trilinear),
        ];
        let mut sampler = match (choose("filter", &self.filter, &filters)?, self.anisotropy) {
            (filter, 1) => Sampler::new(filter),
            (Filter::Trilinear, ratio) => Sampler::anisotropic(ratio),
            _ => return Err(PyValueError::new_err("anisotropy needs the trilinear filter")),
        };
        sampler = match &self.wrap {
            Some([u, v]) => {
                sampler.address_axes([address(u)?, address(v)?, miptail::Address::Clamp])
            }
            None => source.metadata().sampler(sampler),
        };
        sampler = self
            .v_up
            .map_or(sampler, |is_up| if is_up { sampler.v_up() } else { sampler.v_down() });
        Ok(if self.raw { sampler.raw() } else { sampler })
    }
}

impl Streamer {
    /// Runs without the GIL, since another thread may have the streamer.
    fn with<T: Send>(
        &self,
        py: Python,
        work: impl FnOnce(&mut miptail::Streamer) -> miptail::Result<T> + Send,
    ) -> PyResult<T> {
        let state = self.state.get()?;
        py.detach(|| work(state.lock().between_frames()?).map_err(exception))
    }
}

type Flat<'py, T> = Bound<'py, PyArray1<T>>;

#[pymethods]
impl Streamer {
    #[new]
    fn new(
        py: Python,
        backend: String,
        ordinal: usize,
        budget: u64,
        workers: Option<usize>,
    ) -> PyResult<Self> {
        let start = move |_| {
            let on_gpu = |make: fn(HostStream) -> miptail::Result<Cuda>| {
                make((&Device::open(ordinal)?.default_stream).into())
                    .map(AnyBackend::from)
                    .map_err(exception)
            };
            choose(
                "backend",
                &backend,
                &["auto", "sparse", "atlas", "cpu"].map(|name| (name, ())),
            )?;
            let backend = match backend.as_str() {
                "auto" if Device::exists(ordinal) => on_gpu(Cuda::atlas)?,
                "sparse" => on_gpu(Cuda::sparse)?,
                "atlas" => on_gpu(Cuda::atlas)?,
                _ => Cpu::new().into(),
            };
            let config =
                workers.into_iter().fold(Config::default().device_budget(budget), Config::workers);
            let streamer = miptail::Streamer::new(backend, config).map_err(exception)?;
            Ok(Self {
                backend: streamer.backend_name(),
                state: OfProcess::new(State::Between(streamer.into()).into()),
            })
        };
        Task::start(start)?.wait(py)
    }

    fn add_open(&self, py: Python, reader: &Reader, sampling: Sampling) -> PyResult<u32> {
        let source = reader.source()?;
        let sampler = sampling.sampler(&*source)?;
        self.with(py, |streamer| streamer.add(source, sampler)).map(TextureId::to_bits)
    }

    /// Adds a file, or a UDIM set.
    fn add_named(
        &self,
        py: Python,
        name: PathBuf,
        opening: Opening,
        sampling: Sampling,
    ) -> PyResult<u32> {
        let (options, is_set) = (opening.options()?, miptail::is_udim(&name));
        let open = move |_| {
            let members = if is_set {
                options.open_udim(name)
            } else {
                options.open(name).map(|own| vec![([0, 0], own)])
            };
            members.map_err(exception)
        };
        let members = Task::start(open)?.wait(py)?;
        let first = members
            .first()
            .ok_or_else(|| PyValueError::new_err("the set has no members"))?
            .1
            .clone();
        let sampler = sampling.sampler(&*first)?;
        let id = self.with(py, |streamer| match is_set {
            true => streamer.add_udim(members, sampler, Hints::empty()),
            false => streamer.add(first, sampler),
        });
        id.map(TextureId::to_bits)
    }

    fn remove(&self, py: Python, id: u32) -> PyResult<()> {
        self.with(py, |streamer| streamer.remove(TextureId::from_bits(id)))
    }

    fn request(
        &self,
        py: Python,
        id: u32,
        level: u32,
        region: [u32; 4],
        layer: u32,
    ) -> PyResult<()> {
        let [x, y, width, height] = region;
        let region = Region { z: layer, ..Region::new(x, y, width, height) };
        self.with(py, |streamer| streamer.request(TextureId::from_bits(id), level, region))
    }

    /// Begins a frame on a stream's handle, or on the default stream. Returns the kernels' argument.
    fn begin_frame(&self, py: Python, stream: usize) -> PyResult<Vec<u8>> {
        let state = self.state.get()?;
        py.detach(|| {
            let mut state = state.lock();
            state.between_frames()?;
            let State::Between(streamer) = std::mem::take(&mut *state) else { unreachable!() };
            let mut argument = Vec::new();
            let begun = InFrame::try_new_or_recover(MutBorrow::new(*streamer), |streamer| {
                let streamer = streamer.borrow_mut();
                let frame = match (stream, streamer.backend_name()) {
                    (_, "cpu") => {
                        return Err(Error::Unsupported(
                            "kernels need a GPU, and this streamer is on the CPU".into(),
                        ));
                    }
                    // 1 is CUDA's other name for the default stream, which the streamer was made on.
                    (0 | 1, _) => match streamer.begin_frame()? {
                        miptail::AnyFrame::Cuda(frame) => frame,
                        _ => unreachable!(),
                    },
                    _ => {
                        // SAFETY: the Python frame holds the stream's object until it is finished.
                        let stream = unsafe { HostStream::from_raw(stream as *mut _) };
                        streamer.begin_frame_on(stream)?
                    }
                };
                // SAFETY: it is plain data with no padding, as kernels take it.
                argument.extend(unsafe {
                    std::mem::transmute::<Textures, [u8; size_of::<Textures>()]>(frame.textures())
                });
                Ok(Some(frame))
            });
            match begun {
                Ok(open) => {
                    *state = State::InFrame(open);
                    Ok(argument)
                }
                Err((streamer, error)) => {
                    *state = State::Between(streamer.into_inner().into());
                    Err(exception(error))
                }
            }
        })
    }

    fn finish_frame(&self, py: Python) -> PyResult<()> {
        let state = self.state.get()?;
        py.detach(|| {
            let mut state = state.lock();
            let mut outcome = None;
            *state = match std::mem::take(&mut *state) {
                State::InFrame(mut open) => {
                    outcome = open.with_dependent_mut(|_, frame| frame.take().map(Frame::finish));
                    State::Between(open.into_owner().into_inner().into())
                }
                other => other,
            };
            outcome.transpose().map(drop).map_err(exception)
        })
    }

    fn wait(&self, py: Python, seconds: f64) -> PyResult<&'static str> {
        let (limit, started) = (duration(seconds)?, Instant::now());
        loop {
            let left = limit.saturating_sub(started.elapsed());
            match self.with(py, |streamer| streamer.wait(left.min(INTERVAL)))? {
                Waited::Resident => return Ok("resident"),
                Waited::OverBudget => return Ok("over budget"),
                Waited::Failed => return Ok("failed"),
                _ if left <= INTERVAL => return Ok("timed out"),
                _ => py.check_signals()?,
            }
        }
    }

    /// Each row of `lookups` is u, v and a level. Returns the colours' channels, and which are exact.
    fn sample<'py>(
        &self,
        py: Python<'py>,
        id: u32,
        lookups: PyReadonlyArray2<f32>,
        layer: u32,
    ) -> PyResult<(Flat<'py, f32>, Flat<'py, bool>)> {
        let lookup = |&[u, v, level]: &[f32; 3]| Lookup::level([u, v], level).layer(layer);
        let lookups: Vec<_> = lookups.as_slice()?.as_chunks().0.iter().map(lookup).collect();
        let samples =
            self.with(py, |streamer| streamer.sample(TextureId::from_bits(id), &lookups))?;
        let colors = PyArray1::from_iter(py, samples.iter().flat_map(|sample| sample.color));
        Ok((colors, PyArray1::from_iter(py, samples.iter().map(|sample| sample.exact))))
    }

    fn draw<'py>(
        &self,
        py: Python<'py>,
        id: u32,
        size: [u32; 2],
        corner: [f64; 2],
        scale: f64,
        layer: u32,
    ) -> PyResult<(Flat<'py, u8>, bool)> {
        let view = Viewport::new(size[0], size[1]).at(corner, scale).layer(layer);
        let mut pixels = zeroed::<[u8; 4]>(u64::from(size[0]) * u64::from(size[1]))?;
        let is_exact =
            self.with(py, |streamer| streamer.draw(TextureId::from_bits(id), &view, &mut pixels))?;
        Ok((PyArray1::from_vec(py, pixels.into_flattened()), is_exact))
    }

    fn stats(&self, py: Python) -> PyResult<Vec<(&'static str, u64)>> {
        let stats = self.with(py, |streamer| Ok(streamer.stats()))?;
        Ok(vec![
            ("loads", stats.tiles.loads),
            ("decoded_on_gpu", stats.tiles.decoded_on_gpu),
            ("shared", stats.tiles.shared),
            ("resident_bytes", stats.tiles.resident_bytes()),
            ("evictions", stats.tiles.evictions),
            ("failures", stats.tiles.failures),
            ("budget_bytes", stats.budget_bytes),
            ("device_bytes", stats.device_bytes),
            ("peak_device_bytes", stats.peak_device_bytes),
            ("host_cache_bytes", stats.host_cache_bytes),
        ])
    }

    fn summary(&self, py: Python) -> PyResult<String> {
        self.with(py, |streamer| Ok(streamer.summary().to_string()))
    }

    fn take_errors(&self, py: Python) -> PyResult<Vec<PyErr>> {
        Ok(self
            .with(py, |streamer| Ok(streamer.take_errors()))?
            .into_iter()
            .map(exception)
            .collect())
    }

    fn close(&self, py: Python) {
        if let Ok(state) = self.state.get() {
            py.detach(|| drop(std::mem::take(&mut *state.lock())));
        }
    }
}

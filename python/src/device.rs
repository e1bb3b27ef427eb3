//! What the process keeps for each GPU: a stream, the decoders, and the memory of batches.
//!
//! cudarc makes its context current on whichever thread calls it, which would change PyTorch's and CuPy's
//! current device. So all that calls it runs in a [`Task`].

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use miptail::cudarc::driver::{CudaSlice, CudaStream, DevicePtr, DriverError, sys::CUresult};
use miptail::{Crop, DeviceReader, PixelType, RegionReader};
use parking_lot::Mutex;
use pyo3::exceptions::PyMemoryError;
use pyo3::prelude::*;

use crate::errors::{GpuError, exception};
use crate::waiting::Task;

/// Memory that Python has let go of may still be read by kernels, on any stream. It is taken back only when the
/// device has been waited for, which is worth it once there is this much, or this many pieces.
const MOST_RETIRED_BYTES: usize = 256 << 20;
const MOST_RETIRED: usize = 256;

static DEVICES: Mutex<Vec<&'static Device>> = Mutex::new(Vec::new());
/// The process that has started CUDA, or 0.
static OWNER: AtomicU32 = AtomicU32::new(0);

pub struct Device {
    /// It waits for no other, so that decoding overlaps the caller's work.
    pub stream: Arc<CudaStream>,
    pub default_stream: Arc<CudaStream>,
    reader: Mutex<Option<DeviceReader>>,
    retired: Mutex<Vec<CudaSlice<u8>>>,
    /// What no kernel reads any more. All of it has one size.
    spare: Mutex<Vec<CudaSlice<u8>>>,
}

fn driver_error(error: DriverError) -> PyErr {
    match error.0 {
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => {
            PyMemoryError::new_err("the GPU has no memory for the batch")
        }
        result => GpuError::new_err(format!("the CUDA driver failed with {result:?}")),
    }
}

fn is_forked() -> bool {
    ![0, std::process::id()].contains(&OWNER.load(Relaxed))
}

impl Device {
    /// Whether there is a GPU, even one that this process cannot use.
    pub fn exists(ordinal: usize) -> bool {
        is_forked() || !matches!(miptail::cuda::open(ordinal), Err(miptail::Error::NoGpu(_)))
    }

    pub fn open(ordinal: usize) -> PyResult<&'static Self> {
        if is_forked() {
            return Err(GpuError::new_err(
                "CUDA was started before this process was forked: use the start method \"spawn\"",
            ));
        }
        let mut devices = DEVICES.lock();
        if let Some(device) = devices.iter().find(|device| device.ordinal() == ordinal) {
            return Ok(device);
        }
        let context = miptail::cuda::open(ordinal).map_err(exception)?;
        OWNER.store(std::process::id(), Relaxed);
        let device = &*Box::leak(Box::new(Self {
            stream: context.new_stream().map_err(driver_error)?,
            default_stream: context.default_stream(),
            reader: Mutex::default(),
            retired: Mutex::default(),
            spare: Mutex::default(),
        }));
        devices.push(device);
        Ok(device)
    }

    pub fn ordinal(&self) -> usize {
        self.stream.context().ordinal()
    }

    pub fn allocate(&'static self, len: u64) -> PyResult<Buffer> {
        let len = len.max(1) as usize;
        let mut spare = self.spare.lock();
        let is_worth_waiting = {
            let retired = self.retired.lock();
            retired.len() >= MOST_RETIRED
                || retired.iter().map(CudaSlice::len).sum::<usize>() >= MOST_RETIRED_BYTES
        };
        if is_worth_waiting {
            spare.extend(self.reclaim()?);
        }
        spare.retain(|memory| memory.len() == len);
        // SAFETY: the caller fills it before anything reads it.
        let fresh = || unsafe { self.stream.alloc(len) };
        let memory = match spare.pop().map_or_else(fresh, Ok) {
            Ok(memory) => memory,
            Err(_) => self.reclaim().map(drop).and_then(|()| fresh().map_err(driver_error))?,
        };
        let address = memory.device_ptr(&self.stream).0;
        Ok(Buffer { device: self, memory: Some(memory), address })
    }

    fn reclaim(&self) -> PyResult<Vec<CudaSlice<u8>>> {
        let retired = std::mem::take(&mut *self.retired.lock());
        self.stream.context().synchronize().map_err(driver_error).map(|()| retired)
    }

    /// Returns how many of the crops the GPU decoded.
    ///
    /// # Safety
    /// `out` must be memory of this device, which nothing but earlier work on its stream uses meanwhile.
    pub unsafe fn read(
        &self,
        regions: &RegionReader,
        crops: &[Crop],
        pixels: PixelType,
        out: Range<u64>,
    ) -> PyResult<u64> {
        let mut reader = self.reader.lock();
        let reader = match &mut *reader {
            Some(reader) => reader,
            none => none.insert(DeviceReader::new(&self.stream).map_err(exception)?),
        };
        let before = reader.decoded_on_gpu();
        // SAFETY: as the caller has promised.
        unsafe { reader.read_batch_to(regions, crops, pixels, &self.stream, out) }
            .map_err(exception)?;
        Ok(reader.decoded_on_gpu() - before)
    }
}

/// The memory of one batch. Dropping it calls no driver, so any thread may, at any time.
pub struct Buffer {
    device: &'static Device,
    memory: Option<CudaSlice<u8>>,
    address: u64,
}

impl Buffer {
    pub fn device(&self) -> &'static Device {
        self.device
    }

    pub fn address(&self) -> u64 {
        self.address
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        match is_forked() {
            true => std::mem::forget(self.memory.take()),
            false => self.device.retired.lock().extend(self.memory.take()),
        }
    }
}

/// Gives back the GPU memory that `read_regions` keeps between calls. Arrays that are in use keep theirs.
#[pyfunction]
pub fn release_device_memory(py: Python) -> PyResult<()> {
    let release = |_| {
        let devices = if is_forked() { Vec::new() } else { DEVICES.lock().clone() };
        for device in devices {
            *device.reader.lock() = None;
            device.spare.lock().clear();
            device.reclaim()?;
            // The driver's pool lets go of freed memory when its stream is waited for.
            device.stream.synchronize().map_err(driver_error)?;
        }
        Ok(())
    };
    Task::start(release)?.wait(py)
}

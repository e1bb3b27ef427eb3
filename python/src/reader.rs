//! An open picture: what it says of itself, and its regions in host or device memory.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use miptail::{Crop, PixelSize, PixelType, ReaderOptions, RegionReader, TileSource};
use numpy::{PyArray1, PyReadonlyArray2};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};

use crate::device::Device;
use crate::dlpack::{Borrowed, DeviceArray, Shape};
use crate::errors::{exception, zeroed};
use crate::options::{Opening, choose};
use crate::process::OfProcess;
use crate::waiting::Task;

/// A read that decodes no more texels than this from a local file is over before anybody could press Ctrl-C. It
/// stays on the caller's thread, since to start another would add a tenth to the time of one patch.
const QUICK_TEXELS: u64 = 4 << 20;

#[pyclass(frozen, module = "miptail._native")]
pub struct Reader {
    regions: OfProcess<RegionReader>,
    is_local: bool,
}

/// `miptail._image.Batch`.
#[derive(FromPyObject)]
struct Batch<'py> {
    /// A row for each crop: x and y in texels of the level, and the layer.
    places: PyReadonlyArray2<'py, i64>,
    level: u32,
    size: [u32; 2],
    resize: Option<[u32; 2]>,
    fill: Option<[f64; 4]>,
    mode: String,
}

impl Batch<'_> {
    fn crops(&self) -> PyResult<Vec<Crop>> {
        let [width, height] = self.size;
        let crop = |&[x, y, layer]: &[i64; 3]| {
            let crop =
                Crop::new(x, y, width, height).stored_level(self.level).layer(layer.try_into()?);
            let crop = self.resize.map_or(crop, |[width, height]| crop.resized(width, height));
            Ok(self.fill.map_or(crop, |fill| crop.fill(fill)))
        };
        self.places.as_slice()?.as_chunks().0.iter().map(crop).collect()
    }
}

fn pixel_type(mode: &str) -> PyResult<PixelType> {
    use PixelType::*;
    choose("mode", mode, &[("native", Native), ("rgb", Rgb8), ("rgba", Rgba8), ("float", Float)])
}

fn bytes_for(regions: &RegionReader, crops: &[Crop], pixels: PixelType) -> u64 {
    crops.iter().map(|crop| regions.bytes_for(crop, pixels)).fold(0, u64::saturating_add)
}

impl Reader {
    pub fn source(&self) -> PyResult<Arc<dyn TileSource>> {
        Ok(self.regions.get()?.source().clone())
    }

    fn is_quick(&self, batch: &Batch, count: usize) -> PyResult<bool> {
        let info = self.regions.get()?.source().info();
        let level =
            info.stored_levels().get(batch.level as usize).filter(|level| !level.is_in_order);
        let texels = level.and_then(|level| level.tile).map_or(u64::MAX, |tile| {
            let reach = |size: u32, tile: u32| u64::from(size) + u64::from(tile);
            reach(batch.size[0], tile.width).saturating_mul(reach(batch.size[1], tile.height))
        });
        Ok(self.is_local
            && batch.resize.is_none()
            && texels.saturating_mul(count as u64) <= QUICK_TEXELS)
    }
}

#[pymethods]
impl Reader {
    #[new]
    fn new(
        py: Python,
        path: PathBuf,
        opening: Opening,
        cache_bytes: u64,
        threads: Option<usize>,
    ) -> PyResult<Self> {
        let (opening, options) =
            (opening.options()?, ReaderOptions::new().cache_budget(cache_bytes));
        let options = threads.into_iter().fold(options, ReaderOptions::threads);
        let open = move |_| {
            let regions =
                opening.open(&path).and_then(|source| RegionReader::with_options(source, options));
            Ok(Self {
                regions: OfProcess::new(regions.map_err(exception)?),
                is_local: path.exists(),
            })
        };
        Task::start(open)?.wait(py)
    }

    /// Closes its file until the next read.
    fn release(&self) -> PyResult<()> {
        self.regions.get().map(|regions| regions.source().release())
    }

    /// The number of bands in a pixel, and NumPy's name for their type.
    fn bands(&self, mode: &str) -> PyResult<(u32, String)> {
        let bands = self.regions.get()?.bands(pixel_type(mode)?);
        Ok((bands.count, bands.sample_type.to_string()))
    }

    fn describe<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let source = self.source()?;
        let (info, metadata, facts) = (source.info(), source.metadata(), PyDict::new(py));
        let levels = info.stored_levels().iter().map(|level| {
            (
                level.extent.width,
                level.extent.height,
                level.extent.depth,
                level.tile.map(|tile| (tile.width, tile.height)),
            )
        });
        let axes = metadata.axes.iter().filter(|axis| axis.chosen.is_none());
        let axes =
            axes.map(|axis| (axis.kind.to_string(), axis.len, &axis.names, axis.step, axis.usual));
        let pictures = metadata
            .pictures
            .iter()
            .map(|own| (&own.name, own.role.to_string(), (own.extent.width, own.extent.height)));
        let microns = match metadata.pixel_size {
            Some(PixelSize::Metres([across, down])) => Some((across * 1e6, down * 1e6)),
            _ => None,
        };
        facts.set_item("levels", levels.collect::<Vec<_>>())?;
        facts.set_item("axes", axes.collect::<Vec<_>>())?;
        facts.set_item("pictures", pictures.collect::<Vec<_>>())?;
        facts.set_item("microns", microns)?;
        facts.set_item("name", &metadata.name)?;
        facts.set_item("container", &metadata.container)?;
        facts.set_item("dialect", &metadata.dialect)?;
        facts.set_item("properties", &metadata.properties)?;
        facts.set_item("channels", &metadata.channels)?;
        facts.set_item("nodata", metadata.nodata)?;
        facts.set_item(
            "icc_profile",
            metadata.icc_profile.as_ref().map(|bytes| PyBytes::new(py, bytes)),
        )?;
        facts.set_item(
            "georeference",
            metadata.georeference.as_ref().map(|map| (&map.crs, &map.unit, map.transform)),
        )?;
        Ok(facts)
    }

    /// The bytes of the crops, one after another.
    fn read<'py>(&self, py: Python<'py>, batch: Batch) -> PyResult<Bound<'py, PyArray1<u8>>> {
        let (regions, crops, pixels) =
            (self.regions.get()?, batch.crops()?, pixel_type(&batch.mode)?);
        let is_quick = self.is_quick(&batch, crops.len())?;
        let read = move |regions: &RegionReader| {
            let mut bytes = zeroed(bytes_for(regions, &crops, pixels))?;
            regions.read_batch(&crops, pixels, &mut bytes).map_err(exception).map(|()| bytes)
        };
        let bytes = if is_quick {
            py.detach(|| read(regions))?
        } else {
            let regions = regions.clone();
            Task::start(move |flag| read(&regions.interrupted_by(flag)))?.wait(py)?
        };
        Ok(PyArray1::from_vec(py, bytes))
    }

    /// The crops in new memory of a GPU.
    fn read_to_device(
        &self,
        py: Python,
        batch: Batch,
        shape: Vec<i64>,
        ordinal: usize,
    ) -> PyResult<DeviceArray> {
        let (regions, crops, pixels) =
            (self.regions.get()?.clone(), batch.crops()?, pixel_type(&batch.mode)?);
        let shape = Shape { sides: shape, sample_type: regions.bands(pixels).sample_type };
        let len = checked_len(&shape, bytes_for(&regions, &crops, pixels))?;
        let read = move |flag| {
            let buffer = Device::open(ordinal)?.allocate(len)?;
            let (regions, out) =
                (regions.interrupted_by(flag), buffer.address()..buffer.address() + len);
            // SAFETY: the buffer is this device's, and nothing else has it yet.
            let decoded = unsafe { buffer.device().read(&regions, &crops, pixels, out) }?;
            Ok(DeviceArray::new(buffer, shape, decoded))
        };
        Task::start(read)?.wait(py)
    }

    /// The crops in the caller's tensor, after the work that is queued on the caller's stream.
    fn read_into(&self, batch: Batch, shape: Vec<i64>, out: &Bound<PyAny>) -> PyResult<()> {
        let (regions, crops, pixels) =
            (self.regions.get()?.clone(), batch.crops()?, pixel_type(&batch.mode)?);
        let shape = Shape { sides: shape, sample_type: regions.bands(pixels).sample_type };
        let len = checked_len(&shape, bytes_for(&regions, &crops, pixels))?;
        let (device, tensor) = Borrowed::new(out, &shape)?;
        let read = move |flag| {
            let out = tensor.address()..tensor.address() + len;
            // SAFETY: the tensor is this device's, has this size, and lives as long as this closure. Its owner
            // has had the device's stream wait for its earlier uses.
            unsafe { device.read(&regions.interrupted_by(flag), &crops, pixels, out) }.map(drop)
        };
        Task::start(read)?.finish(out.py(), Duration::MAX, || Ok(()))
    }
}

fn checked_len(shape: &Shape, len: u64) -> PyResult<u64> {
    shape
        .bytes()
        .filter(|&own| own == len)
        .ok_or_else(|| PyValueError::new_err("the batch is too large"))
}

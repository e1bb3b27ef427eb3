//! The backend on any GPU, through the host's own wgpu device and queue.
//!
//! A slab is an array texture of one format, with a block of pages on each layer. Shaders have a fixed
//! number of bindings for slabs, so residency makes no more than that many.
//!
//! | part | job |
//! |---|---|
//! | `front`, `tables`, `reports` | Frames, and what their shaders read and write |
//! | `store`, `formats`, `belt` | Slabs, and the uploads into them |
//! | `shader`, `lookups` | The WGSL module, and the streamer's own use of it |
//! | `device` | Calls of wgpu that fail with an error rather than a panic |

mod belt;
mod device;
mod formats;
mod front;
mod lookups;
mod reports;
mod shader;
mod store;
mod tables;

use std::sync::Arc;

use belt::Belt;
use device::Gpu;
pub(crate) use front::WgpuFront;
pub use lookups::Drawing;
use store::{Slabs, WgpuStore};

use super::{Backend, Capabilities, Connect, Connection, Costs, Setup, refuse};
use crate::error::require;
use crate::texture::{FewSlabs, Hints, STAGING_BYTES};
use crate::{Error, Result};

/// This leaves 4 of the 16 sampled textures that wgpu allows by default.
const TEXTURE_BINDINGS: u32 = 12;
/// The bindings of slabs follow those of `shaders/tables.wgsl`.
const FIRST_SLAB_BINDING: u32 = 4;
/// Pages are numbered as if every slab had this many layers.
const SLAB_BLOCKS: u32 = 2048;
/// How a block's pages lie in its layer.
const PAGES_ACROSS: u32 = 8;
const PAGES_DOWN: u32 = 4;

/// A backend on a wgpu device. It needs the feature `wgpu-30`.
///
/// Put [`wgsl`](Self::wgsl) in front of a shader, and [`bind_group_layout`](Self::bind_group_layout) into
/// its pipeline's layout. Then bind [`Frame::bind_group`](crate::Frame::bind_group) in each frame. Clones
/// share that layout, so one pipeline serves all their streamers.
///
/// ```no_run
/// use miptail::{Config, Sampler, Streamer, Wgpu};
///
/// # let (device, queue): (miptail::wgpu::Device, miptail::wgpu::Queue) = todo!();
/// let backend = Wgpu::new(&device, &queue)?;
/// let shader = backend.wgsl(0) + "
///     @fragment fn shade(@location(0) uv: vec2f, @location(1) id: u32) -> @location(0) vec4f {
///         return miptail_sample(id, uv).color;
///     }";
/// let mut streamer = Streamer::new(backend.clone(), Config::default())?;
/// let earth = streamer.add(miptail::open("earth.tif")?, Sampler::anisotropic(8))?;
///
/// let frame = streamer.begin_frame()?;
/// // Record passes with `frame.bind_group()` as group 0, and submit them.
/// frame.finish()?;
/// # miptail::Result::<()>::Ok(())
/// ```
#[derive(Clone)]
pub struct Wgpu {
    gpu: Gpu,
    texture_bindings: u32,
    layout: wgpu::BindGroupLayout,
    pipelines: Arc<lookups::Pipelines>,
}

impl Wgpu {
    /// The optional features that are used where a device has them. Without them, compressed blocks are
    /// decoded by the workers, and shaders filter 16-bit and 32-bit textures texel by texel.
    pub const FEATURES: wgpu::Features = wgpu::Features::TEXTURE_COMPRESSION_BC
        .union(wgpu::Features::FLOAT32_FILTERABLE)
        .union(wgpu::Features::TEXTURE_FORMAT_16BIT_NORM);

    /// Uses the host's device and queue. wgpu's default limits are enough.
    pub fn new(device: &wgpu::Device, queue: &wgpu::Queue) -> Result<Self> {
        Self::with_texture_bindings(device, queue, TEXTURE_BINDINGS)
    }

    /// Takes `count` of a shader stage's sampled textures, from 1 to 64, rather than 12.
    ///
    /// The budget is divided into that many equal slabs, and each holds one format at a time. So no more
    /// formats than this can be resident at once.
    pub fn with_texture_bindings(
        device: &wgpu::Device,
        queue: &wgpu::Queue,
        count: u32,
    ) -> Result<Self> {
        let most = device.limits().max_sampled_textures_per_shader_stage.min(64);
        require!(
            (1..=most).contains(&count),
            "there must be 1 to {most} texture bindings, not {count}"
        );
        let gpu = Gpu { device: device.clone(), queue: queue.clone() };
        let layout = gpu.checked(|| shader::bind_group_layout(device, count)).map_err(|error| {
            Error::Unsupported(format!("this device cannot sample streamed textures: {error}"))
        })?;
        Ok(Self { gpu, texture_bindings: count, layout, pipelines: Arc::default() })
    }

    /// Makes a device on an adapter, with the default limits and those of [`FEATURES`](Self::FEATURES) that
    /// it has.
    pub fn on_adapter(adapter: &wgpu::Adapter) -> Result<Self> {
        let request = adapter.request_device(&wgpu::DeviceDescriptor {
            label: Some("miptail"),
            required_features: adapter.features() & Self::FEATURES,
            required_limits: wgpu::Limits::default().using_resolution(adapter.limits()),
            ..Default::default()
        });
        let (device, queue) =
            pollster::block_on(request).map_err(|error| Error::NoGpu(error.to_string()))?;
        Self::new(&device, &queue)
    }

    /// Makes a device on the fastest adapter, for a program that has none. If the machine has no GPU, that
    /// may be one which [runs in software](Self::require_hardware). wgpu's environment variables, such as
    /// `WGPU_BACKEND`, are followed.
    pub fn open() -> Result<Self> {
        let descriptor = wgpu::InstanceDescriptor::new_without_display_handle_from_env();
        Self::on_adapter(&Self::fastest_adapter(&wgpu::Instance::new(descriptor))?)
    }

    /// The adapter that [`open`](Self::open) would take, from an instance that the host keeps for its windows.
    pub fn fastest_adapter(instance: &wgpu::Instance) -> Result<wgpu::Adapter> {
        let power_preference =
            wgpu::PowerPreference::from_env().unwrap_or(wgpu::PowerPreference::HighPerformance);
        let options = wgpu::RequestAdapterOptions { power_preference, ..Default::default() };
        pollster::block_on(instance.request_adapter(&options))
            .map_err(|_| Error::NoGpu("wgpu found no Vulkan, Metal or Direct3D 12 adapter".into()))
    }

    /// Fails if the device is emulated in software, where [`Cpu`](crate::Cpu) is the faster backend.
    pub fn require_hardware(self) -> Result<Self> {
        let wgpu::AdapterInfo { device_type, name, .. } = self.gpu.device.adapter_info();
        match device_type {
            wgpu::DeviceType::Cpu => Err(Error::NoGpu(format!("{name} runs in software"))),
            _ => Ok(self),
        }
    }

    /// Its device.
    pub fn device(&self) -> &wgpu::Device {
        &self.gpu.device
    }

    /// Its queue.
    pub fn queue(&self) -> &wgpu::Queue {
        &self.gpu.queue
    }

    /// The WGSL of the sampling functions, with their bindings in this group. All its names begin with
    /// `miptail`, in one case or another.
    pub fn wgsl(&self, group: u32) -> String {
        shader::source(group, self.texture_bindings)
    }

    /// The layout of every frame's bind group, for fragment and compute shaders.
    pub fn bind_group_layout(&self) -> &wgpu::BindGroupLayout {
        &self.layout
    }
}

impl std::fmt::Debug for Wgpu {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Wgpu")
            .field("adapter", &self.gpu.device.adapter_info().name)
            .field("texture_bindings", &self.texture_bindings)
            .finish_non_exhaustive()
    }
}

fn refuse_staging(hints: Hints) -> Result<()> {
    refuse(hints & Hints::STAGING, "wgpu chooses the kind of its staging memory")
}

impl Backend for Wgpu {}

impl Connect for Wgpu {
    type Front = WgpuFront;

    fn capabilities(&self, hints: Hints) -> Result<Capabilities> {
        refuse_staging(hints)?;
        let why = "wgpu needs to know a page's format before it allocates the page";
        refuse(hints & Hints::POOLED_ALLOCATION, why)?;
        let device = &self.gpu.device;
        let most_blocks = device.limits().max_texture_array_layers.min(SLAB_BLOCKS);
        Ok(Capabilities {
            name: "wgpu",
            holds_blocks: device.features().contains(wgpu::Features::TEXTURE_COMPRESSION_BC),
            decodes: false,
            has_lots: true,
            hides_lots: false,
            needs_polling: true,
            charges_by_row: false,
            costs: Costs {
                slab_blocks: SLAB_BLOCKS,
                few_slabs: Some(FewSlabs { count: self.texture_bindings, most_blocks }),
                ..tables::COSTS
            },
        })
    }

    fn connect(self, setup: Setup) -> Result<Connection<WgpuFront>> {
        self.gpu.check_present()?;
        let belt = Arc::new(Belt::new(self.gpu.clone(), setup.staging_budget / 2));
        let buffers = (setup.staging_budget - belt.bytes()) as usize / STAGING_BYTES;
        let (slabs, (sender, receiver)) = (Slabs::new(self.texture_bindings), reports::channel());
        let waited_belt = belt.clone();
        Ok(Connection {
            store: Box::new(WgpuStore::new(
                self.gpu.clone(),
                slabs.clone(),
                belt.clone(),
                receiver,
            )),
            front: WgpuFront::new(self, slabs, belt, sender)?,
            staging: (0..buffers).map(|_| Box::new(vec![0u8; STAGING_BYTES]) as _).collect(),
            on_wait: Some(Box::new(move |is_waiting| waited_belt.note_wait(is_waiting))),
        })
    }
}

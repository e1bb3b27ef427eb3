//! Launching with attributes, through `cuLaunchKernelEx`.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::mem::discriminant;
use std::ptr::{from_ref, null_mut};
use std::sync::Arc;

use cudarc::driver::sys::{self, CUdevice_attribute::*};
use cudarc::driver::{CudaContext, CudaEvent, CudaFunction, CudaStream, DeviceRepr, LaunchConfig};

use super::context::{Context, driver};
use super::stream::Stream;
use crate::error::require;
use crate::{Error, Result};

/// How the L2 cache treats an access.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CachePolicy {
    /// As any other.
    Normal,
    /// Evicted first.
    Streaming,
    /// Evicted last.
    Persisting,
}

/// A range of memory that the L2 cache should treat specially.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AccessWindow {
    /// Its start on the device.
    pub address: u64,
    /// Its size.
    pub bytes: u64,
    /// The share of it, from 0 to 1, that gets `hit`. The rest gets `miss`.
    pub hit_ratio: f32,
    /// The policy for that share.
    pub hit: CachePolicy,
    /// The policy for the rest, which cannot be persisting.
    pub miss: CachePolicy,
}

/// How a cluster's blocks are placed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ClusterScheduling {
    /// On as many multiprocessors as can be.
    Spread,
    /// Wherever there is room.
    LoadBalancing,
}

/// Which other kernels' writes a kernel's memory fences wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SyncDomain {
    /// Where kernels are unless they say otherwise.
    Default,
    /// For kernels that write to other devices or to the host.
    Remote,
}

/// One setting of a launch. None of them lets a frame end before its kernels have.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Attribute<'a> {
    /// Advice to the L2 cache.
    AccessWindow(AccessWindow),
    /// All blocks run at once, so that the grid can synchronise.
    Cooperative,
    /// Blocks form clusters of this size, which must divide the grid.
    Cluster([u32; 3]),
    /// Advice on placing clusters.
    ClusterScheduling(ClusterScheduling),
    /// The kernel may start once the one before it has triggered, rather than ended.
    ProgrammaticSerialization,
    /// Records an event, made without timing, when every block has triggered. That is no fence.
    ProgrammaticEvent {
        /// The event.
        event: &'a CudaEvent,
        /// Whether a block triggers just by starting.
        at_block_start: bool,
    },
    /// Lower numbers go first. It must be in [`priority_range`].
    Priority(i32),
    /// The kernel's memory-sync domain.
    SyncDomain(SyncDomain),
    /// The device's physical domain for each [`SyncDomain`].
    SyncDomainMap {
        /// For [`SyncDomain::Default`].
        default: u8,
        /// For [`SyncDomain::Remote`].
        remote: u8,
    },
}

/// `CUlaunchAttribute`, whose union the bindings spell differently in each version.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct RawAttribute {
    id: u64,
    value: [u32; 16],
}

const _: () = assert!(size_of::<RawAttribute>() == size_of::<sys::CUlaunchAttribute>());

/// A context's priorities, from the most urgent to the least.
pub fn priority_range(context: &Arc<CudaContext>) -> Result<std::ops::RangeInclusive<i32>> {
    Context::new(context)?.priorities()
}

impl Attribute<'_> {
    /// Checks what can be checked without a device.
    pub fn validate(attributes: &[Self], config: &LaunchConfig) -> Result<()> {
        let grid = <[u32; 3]>::from(config.grid_dim);
        for (i, attribute) in attributes.iter().enumerate() {
            let is_repeated =
                attributes[..i].iter().any(|other| discriminant(other) == discriminant(attribute));
            require!(!is_repeated, "a launch has more than one attribute like {attribute:?}");
            match *attribute {
                Self::AccessWindow(AccessWindow { hit_ratio, miss, .. }) => {
                    require!(
                        (0.0..=1.0).contains(&hit_ratio),
                        "an access window's hit ratio is {hit_ratio}, not 0 to 1"
                    );
                    require!(
                        miss != CachePolicy::Persisting,
                        "an access window's misses cannot be persisting"
                    );
                }
                Self::Cluster(cluster) => {
                    let divides = (0..3)
                        .all(|axis| cluster[axis] > 0 && grid[axis].is_multiple_of(cluster[axis]));
                    require!(divides, "clusters of {cluster:?} do not divide a grid of {grid:?}");
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn check_device(&self, context: &Context) -> Result<()> {
        let within = |value: u64, limit, what: &str| match u64::from(context.attribute(limit)?) {
            limit if value <= limit => Ok(()),
            limit => Err(Error::Unsupported(format!(
                "this device's {what} is {limit}, and the launch needs {value}"
            ))),
        };
        match *self {
            Self::AccessWindow(window) => within(
                window.bytes,
                CU_DEVICE_ATTRIBUTE_MAX_ACCESS_POLICY_WINDOW_SIZE,
                "largest access-policy window",
            ),
            Self::Cooperative => {
                context.require(CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH, "cooperative launches")
            }
            Self::Cluster(_) | Self::ClusterScheduling(_) => {
                context.require(CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH, "clusters")
            }
            Self::ProgrammaticSerialization | Self::ProgrammaticEvent { .. } => within(
                9,
                CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                "compute capability, for programmatic launches,",
            ),
            Self::Priority(priority) => match context.priorities()? {
                range if range.contains(&priority) => Ok(()),
                range => Err(Error::Unsupported(format!(
                    "this device's priorities are {range:?}, not {priority}"
                ))),
            },
            Self::SyncDomain(domain) => within(
                domain as u64 + 1,
                CU_DEVICE_ATTRIBUTE_MEM_SYNC_DOMAIN_COUNT,
                "count of memory-sync domains",
            ),
            Self::SyncDomainMap { default, remote } => within(
                u64::from(default.max(remote)) + 1,
                CU_DEVICE_ATTRIBUTE_MEM_SYNC_DOMAIN_COUNT,
                "count of memory-sync domains",
            ),
        }
    }

    pub(crate) fn raw(&self) -> RawAttribute {
        let raw = |id, words: &[u32]| RawAttribute {
            id,
            value: std::array::from_fn(|i| words.get(i).copied().unwrap_or(0)),
        };
        let halves = |value: u64| [value as u32, (value >> 32) as u32];
        match *self {
            Self::AccessWindow(AccessWindow { address, bytes, hit_ratio, hit, miss }) => raw(
                1,
                &[
                    &halves(address)[..],
                    &halves(bytes),
                    &[hit_ratio.to_bits(), hit as u32, miss as u32],
                ]
                .concat(),
            ),
            Self::Cooperative => raw(2, &[1]),
            Self::Cluster(cluster) => raw(4, &cluster),
            Self::ClusterScheduling(scheduling) => raw(5, &[scheduling as u32 + 1]),
            Self::ProgrammaticSerialization => raw(6, &[1]),
            Self::ProgrammaticEvent { event, at_block_start } => {
                let [low, high] = halves(event.cu_event().expose_provenance() as u64);
                raw(7, &[low, high, 0, at_block_start.into()])
            }
            Self::Priority(priority) => raw(8, &[priority as u32]),
            Self::SyncDomainMap { default, remote } => {
                raw(9, &[u32::from_le_bytes([default, remote, 0, 0])])
            }
            Self::SyncDomain(domain) => raw(10, &[domain as u32]),
        }
    }
}

/// A launch of one of the host application's kernels, with attributes.
#[derive(Debug)]
pub struct Launch<'a> {
    kernel: &'a CudaFunction,
    config: LaunchConfig,
    attributes: Vec<Attribute<'a>>,
    arguments: Vec<*mut c_void>,
    _arguments: PhantomData<&'a ()>,
}

impl<'a> Launch<'a> {
    /// With no attributes or arguments yet.
    pub fn new(kernel: &'a CudaFunction, config: LaunchConfig) -> Self {
        Self {
            kernel,
            config,
            attributes: Vec::new(),
            arguments: Vec::new(),
            _arguments: PhantomData,
        }
    }

    /// Adds an attribute.
    pub fn attribute(mut self, attribute: Attribute<'a>) -> Self {
        self.attributes.push(attribute);
        self
    }

    /// Adds an argument, which is passed by value. Pass memory by its address.
    pub fn arg<T: DeviceRepr>(mut self, value: &'a T) -> Self {
        self.arguments.push(from_ref(value).cast_mut().cast());
        self
    }

    /// Queues the kernel.
    ///
    /// # Safety
    /// The arguments must be the kernel's, and all that it touches must outlive it.
    pub unsafe fn run(mut self, stream: &Arc<CudaStream>) -> Result<()> {
        Attribute::validate(&self.attributes, &self.config)?;
        let context = Context::new(stream.context())?;
        self.attributes.iter().try_for_each(|attribute| attribute.check_device(&context))?;
        let mut attributes: Vec<_> = self.attributes.iter().map(Attribute::raw).collect();
        let stream = Stream::of_host(&context, stream)?;
        // SAFETY: as the caller promises.
        unsafe {
            launch(
                &stream,
                self.kernel.cu_function(),
                self.config,
                &mut attributes,
                &mut self.arguments,
            )
        }
    }
}

/// # Safety
/// As for [`Launch::run`].
pub(crate) unsafe fn launch(
    stream: &Stream,
    kernel: sys::CUfunction,
    LaunchConfig { grid_dim: grid, block_dim: block, shared_mem_bytes }: LaunchConfig,
    attributes: &mut [RawAttribute],
    arguments: &mut [*mut c_void],
) -> Result<()> {
    let config = sys::CUlaunchConfig {
        gridDimX: grid.0,
        gridDimY: grid.1,
        gridDimZ: grid.2,
        blockDimX: block.0,
        blockDimY: block.1,
        blockDimZ: block.2,
        sharedMemBytes: shared_mem_bytes,
        hStream: stream.raw(),
        attrs: attributes.as_mut_ptr().cast(),
        numAttrs: attributes.len() as u32,
    };
    // SAFETY: the attributes are laid out as the driver's, and the caller answers for the rest.
    unsafe {
        driver!(
            stream.context,
            cuLaunchKernelEx(&config, kernel, arguments.as_mut_ptr(), null_mut())
        )
    }
}

/// How a thread waits for a stream. It is a setting of the stream, not of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SyncPolicy {
    /// As the context says.
    Auto,
    /// By spinning.
    Spin,
    /// By yielding to other threads.
    Yield,
    /// By sleeping.
    Block,
}

/// Sets how threads wait for a stream.
pub fn set_sync_policy(stream: &Arc<CudaStream>, policy: SyncPolicy) -> Result<()> {
    let id = sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_SYNCHRONIZATION_POLICY;
    let value: [u64; 8] = std::array::from_fn(|i| if i == 0 { policy as u64 + 1 } else { 0 });
    // SAFETY: the value has the size and alignment of the driver's union, and starts with the policy.
    unsafe {
        driver!(
            Context::new(stream.context())?,
            cuStreamSetAttribute(stream.cu_stream(), id, from_ref(&value).cast())
        )
    }
}

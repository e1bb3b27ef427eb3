//! Tile memory, and mapping it into sparse arrays.

use std::mem::discriminant;
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys::{self, CUarraySparseSubresourceType::*, CUmemOperationType::*};
use cudarc::driver::{CudaContext, CudaStream};

use super::context::{Context, driver};
use super::{Array, Stream};
use crate::error::require;
use crate::texture::{Region, Shape};
use crate::{Error, Result};

/// Device memory that can back sparse arrays. Only `cuMemCreate` makes such memory.
#[derive(Debug)]
pub struct TileMemory {
    context: Context,
    handle: sys::CUmemGenericAllocationHandle,
    bytes: u64,
}

impl TileMemory {
    /// Allocates `bytes`, which must be a multiple of the device's granularity (usually 2 MiB).
    /// The driver keeps the memory until nothing maps it.
    pub fn new(context: &Arc<CudaContext>, bytes: u64) -> Result<Self> {
        Self::in_context(Context::new(context)?, bytes)
    }

    /// The driver's unit of tile memory on this device, in bytes.
    pub(crate) fn granularity(context: &Context) -> Result<u64> {
        let least = sys::CUmemAllocationGranularity_flags::CU_MEM_ALLOC_GRANULARITY_MINIMUM;
        let (properties, mut bytes) = (tile_pool_properties(context), 0);
        // SAFETY: reads the properties and writes one integer.
        unsafe { driver!(context, cuMemGetAllocationGranularity(&mut bytes, &properties, least)) }?;
        Ok(bytes as u64)
    }

    pub(crate) fn in_context(context: Context, bytes: u64) -> Result<Self> {
        let properties = tile_pool_properties(&context);
        let mut handle = 0;
        // SAFETY: reads the properties and writes one handle.
        unsafe { driver!(context, cuMemCreate(&mut handle, bytes as usize, &properties, 0)) }?;
        Ok(Self { context, handle, bytes })
    }
}

fn tile_pool_properties(context: &Context) -> sys::CUmemAllocationProp {
    sys::CUmemAllocationProp {
        type_: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
        requestedHandleTypes: sys::CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE,
        location: context.location(),
        win32HandleMetaData: null_mut(),
        allocFlags: sys::CUmemAllocationProp_st__bindgen_ty_1 {
            compressionType: 0,
            gpuDirectRDMACapable: 0,
            usage: sys::CU_MEM_CREATE_USAGE_TILE_POOL as u16,
            reserved: [0; 4],
        },
    }
}

impl Drop for TileMemory {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and the driver keeps the memory until nothing maps it.
        let _ = unsafe { driver!(self.context, cuMemRelease(self.handle)) };
    }
}

/// A part of a sparse array.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Part {
    /// Whole tiles of one layer, clipped to their level.
    Tiles {
        /// A level before the tail.
        level: u32,
        /// The texels of the tiles, which take consecutive memory.
        region: Region,
    },
    /// Some of a mip tail.
    Tail {
        /// Its layer, or 0 if there is one tail.
        layer: u32,
        /// Whole tiles' worth of its bytes.
        bytes: Range<u64>,
    },
}

/// One entry of [`Array::map`].
#[derive(Clone, Debug)]
pub struct Mapping<'a> {
    /// What to map or unmap.
    pub part: Part,
    /// Memory and an offset into it, or `None` to unmap.
    pub to: Option<(&'a TileMemory, u64)>,
}

impl Array {
    /// Waits for `stream`, then maps or unmaps parts of a sparse array.
    ///
    /// The driver charges by the entry, and holds up other threads' launches meanwhile.
    pub fn map(&self, stream: &Arc<CudaStream>, mappings: &[Mapping]) -> Result<()> {
        let stream = Stream::of_host(&self.context, stream)?;
        mappings.iter().try_for_each(|mapping| self.check(mapping))?;
        stream.check_usable()?;
        stream.synchronize()?;
        self.map_on_idle(&stream, mappings)
    }

    fn check(&self, Mapping { part, to }: &Mapping) -> Result<()> {
        let (desc, Some(sparse)) = (self.desc(), self.sparse_properties()) else { return Ok(()) };
        let page = desc.format.bytes_for(sparse.tile);
        let needed = match *part {
            Part::Tiles { level, region } => {
                desc.check_region(level, region)?;
                require!(level < sparse.first_tail_level, "level {level} is in the mip tail");
                let (tile, extent) = (sparse.tile.axes(), desc.level_extent(level).axes());
                let is_whole = |i: usize| {
                    region.start()[i].is_multiple_of(tile[i])
                        && (region.end()[i].is_multiple_of(tile[i]) || region.end()[i] == extent[i])
                };
                require!(
                    (0..3).all(is_whole) && (region.depth == 1 || desc.shape == Shape::Volume),
                    "{region} is not whole tiles of one layer"
                );
                region.in_tiles(sparse.tile).extent().texels() * page
            }
            Part::Tail { layer, bytes: Range { start, end } } => {
                let tails = if desc.shape == Shape::Layered && !sparse.single_tail {
                    desc.extent.depth
                } else {
                    1
                };
                let size = sparse.tail_bytes.next_multiple_of(page);
                require!(
                    layer < tails
                        && start < end
                        && end <= size
                        && start.is_multiple_of(page)
                        && (end.is_multiple_of(page) || end == sparse.tail_bytes),
                    "the bytes {start} to {end} of layer {layer} are not whole tiles of a tail"
                );
                end - start
            }
        };
        let Some((memory, offset)) = to else { return Ok(()) };
        require!(
            memory.context.device() == self.context.device(),
            "the memory is on another device"
        );
        require!(
            offset.saturating_add(needed) <= memory.bytes,
            "{needed} bytes at {offset} are past the end of the memory"
        );
        Ok(())
    }

    /// On a busy stream the driver would put the work off to a thread of its own, which can crash.
    pub(crate) fn map_on_idle(&self, stream: &Stream, mappings: &[Mapping]) -> Result<()> {
        require!(self.sparse_properties().is_some(), "a dense array cannot be mapped");
        // A tail that follows tiles in one call is left unmapped, and the call succeeds.
        for mappings in mappings.chunk_by(|a, b| discriminant(&a.part) == discriminant(&b.part)) {
            submit(
                stream,
                &mut mappings.iter().map(|mapping| entry(self, mapping)).collect::<Vec<_>>(),
            )?;
        }
        Ok(())
    }
}

fn entry(array: &Array, mapping: &Mapping) -> sys::CUarrayMapInfo {
    let (kind, subresource) = match mapping.part {
        Part::Tiles { level, region } => {
            let is_layered = array.desc().shape == Shape::Layered;
            let tiles = sys::CUarrayMapInfo_st__bindgen_ty_2__bindgen_ty_1 {
                level,
                layer: if is_layered { region.z } else { 0 },
                offsetX: region.x,
                offsetY: region.y,
                offsetZ: if is_layered { 0 } else { region.z },
                extentWidth: region.width,
                extentHeight: region.height,
                extentDepth: region.depth,
            };
            (
                CU_ARRAY_SPARSE_SUBRESOURCE_TYPE_SPARSE_LEVEL,
                sys::CUarrayMapInfo_st__bindgen_ty_2 { sparseLevel: tiles },
            )
        }
        Part::Tail { layer, bytes: Range { start, end } } => {
            let miptail = sys::CUarrayMapInfo_st__bindgen_ty_2__bindgen_ty_2 {
                layer,
                offset: start,
                size: end.saturating_sub(start),
            };
            (
                CU_ARRAY_SPARSE_SUBRESOURCE_TYPE_MIPTAIL,
                sys::CUarrayMapInfo_st__bindgen_ty_2 { miptail },
            )
        }
    };
    sys::CUarrayMapInfo {
        resourceType: sys::CUresourcetype::CU_RESOURCE_TYPE_MIPMAPPED_ARRAY,
        resource: sys::CUarrayMapInfo_st__bindgen_ty_1 { mipmap: array.raw.0 },
        subresourceType: kind,
        subresource,
        ..whole_entry(&array.context, null_mut(), mapping.to)
    }
}

fn whole_entry(
    context: &Context,
    array: sys::CUarray,
    to: Option<(&TileMemory, u64)>,
) -> sys::CUarrayMapInfo {
    let (handle, offset) = to.map_or((0, 0), |(memory, offset)| (memory.handle, offset));
    let miptail =
        sys::CUarrayMapInfo_st__bindgen_ty_2__bindgen_ty_2 { layer: 0, offset: 0, size: 0 };
    sys::CUarrayMapInfo {
        resourceType: sys::CUresourcetype::CU_RESOURCE_TYPE_ARRAY,
        resource: sys::CUarrayMapInfo_st__bindgen_ty_1 { array },
        // Ignored for a whole array.
        subresourceType: CU_ARRAY_SPARSE_SUBRESOURCE_TYPE_SPARSE_LEVEL,
        subresource: sys::CUarrayMapInfo_st__bindgen_ty_2 { miptail },
        memOperationType: if to.is_some() {
            CU_MEM_OPERATION_TYPE_MAP
        } else {
            CU_MEM_OPERATION_TYPE_UNMAP
        },
        memHandleType: sys::CUmemHandleType::CU_MEM_HANDLE_TYPE_GENERIC,
        memHandle: sys::CUarrayMapInfo_st__bindgen_ty_3 { memHandle: handle },
        offset,
        deviceBitMask: 1 << context.device(),
        flags: 0,
        reserved: [0; 2],
    }
}

/// Gives all of its memory to an array that was made with deferred mapping.
pub(crate) fn map_whole(idle: &Stream, array: sys::CUarray, memory: &TileMemory) -> Result<()> {
    submit(idle, &mut [whole_entry(&idle.context, array, Some((memory, 0)))])
}

fn submit(idle: &Stream, entries: &mut [sys::CUarrayMapInfo]) -> Result<()> {
    let count = u32::try_from(entries.len()).map_err(Error::other)?;
    // SAFETY: the driver range-checks the entries, which outlive the work, as their handles do.
    unsafe { driver!(idle.context, cuMemMapArrayAsync(entries.as_mut_ptr(), count, idle.raw())) }?;
    idle.synchronize()
}

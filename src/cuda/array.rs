//! Mipmapped arrays, dense or sparse.

use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys::{self, CUarray_format, CUdevice_attribute::*, CUmemorytype};
use cudarc::driver::{CudaContext, CudaStream};

use super::context::{Context, Handle, driver};
use super::sampling::block_formats;
use super::stream::Stream;
use crate::error::require;
use crate::texture::{Block, Encoding, Extent, Region, Shape, TextureDesc};
use crate::{Error, Result};

/// Past this many bytes of tiles, a sparse array accepts every call and returns wrong texels.
const SPARSE_LIMIT: u64 = 4 << 30;

/// A copy of nothing from the host to an array, for filling in.
pub(crate) const EMPTY_COPY: sys::CUDA_MEMCPY3D = sys::CUDA_MEMCPY3D {
    srcXInBytes: 0,
    srcY: 0,
    srcZ: 0,
    srcLOD: 0,
    srcMemoryType: CUmemorytype::CU_MEMORYTYPE_HOST,
    srcHost: std::ptr::null(),
    srcDevice: 0,
    srcArray: null_mut(),
    reserved0: null_mut(),
    srcPitch: 0,
    srcHeight: 0,
    dstXInBytes: 0,
    dstY: 0,
    dstZ: 0,
    dstLOD: 0,
    dstMemoryType: CUmemorytype::CU_MEMORYTYPE_ARRAY,
    dstHost: null_mut(),
    dstDevice: 0,
    dstArray: null_mut(),
    reserved1: null_mut(),
    dstPitch: 0,
    dstHeight: 0,
    WidthInBytes: 0,
    Height: 0,
    Depth: 0,
};

/// Where a copy into an array finds its tightly packed texels.
pub(crate) enum Texels<'a> {
    OnHost(&'a [u8]),
    /// Where earlier work in the same stream will have put them.
    At(Address),
}

#[derive(Clone, Copy)]
pub(crate) enum Address {
    Device(u64),
    /// In pinned memory.
    Host(u64),
}

impl Address {
    pub fn plus(self, bytes: usize) -> Self {
        match self {
            Self::Device(start) => Self::Device(start + bytes as u64),
            Self::Host(start) => Self::Host(start + bytes as u64),
        }
    }
}

/// How the driver divides a sparse array.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SparseProperties {
    /// The width, height and depth of a tile.
    pub tile: Extent,
    /// The first level of the mip tail, which is mapped by bytes rather than by tiles.
    pub first_tail_level: u32,
    /// The size of one tail.
    pub tail_bytes: u64,
    /// Whether all layers share one tail. Otherwise each has its own.
    pub single_tail: bool,
}

/// A CUDA mipmapped array with a full chain of levels: flat, layered or a volume.
#[derive(Debug)]
pub struct Array {
    pub(super) context: Context,
    pub(super) raw: Handle<sys::CUmipmappedArray_st>,
    desc: TextureDesc,
    sparse: Option<SparseProperties>,
}

pub(crate) fn descriptor(desc: &TextureDesc, flags: u32) -> sys::CUDA_ARRAY3D_DESCRIPTOR {
    let channels = desc.format.channels().count() as u32;
    let (format, channels) = match (desc.format.block(), desc.format.encoding()) {
        (Some(block), _) => (
            block_formats(block).0,
            if matches!(block, Block::Bc6h | Block::Bc6hSigned) { 3 } else { channels },
        ),
        (_, Encoding::Unorm8 | Encoding::Srgb8) => {
            (CUarray_format::CU_AD_FORMAT_UNSIGNED_INT8, channels)
        }
        (_, Encoding::Unorm16) => (CUarray_format::CU_AD_FORMAT_UNSIGNED_INT16, channels),
        (_, Encoding::F16) => (CUarray_format::CU_AD_FORMAT_HALF, channels),
        (_, Encoding::F32) => (CUarray_format::CU_AD_FORMAT_FLOAT, channels),
    };
    sys::CUDA_ARRAY3D_DESCRIPTOR {
        Width: desc.extent.width as usize,
        Height: desc.extent.height as usize,
        Depth: if desc.shape == Shape::Flat { 0 } else { desc.extent.depth as usize },
        Format: format,
        NumChannels: channels,
        Flags: flags | if desc.shape == Shape::Layered { sys::CUDA_ARRAY3D_LAYERED } else { 0 },
    }
}

impl Array {
    /// An ordinary array, with memory for all its texels. They start undefined.
    pub fn dense(context: &Arc<CudaContext>, desc: TextureDesc) -> Result<Self> {
        Self::dense_in_context(&Context::new(context)?, desc)
    }

    pub(crate) fn dense_in_context(context: &Context, desc: TextureDesc) -> Result<Self> {
        Self::create(context, desc, 0)
    }

    /// A sparse array, with no memory mapped.
    pub fn sparse(context: &Arc<CudaContext>, desc: TextureDesc) -> Result<Self> {
        Self::sparse_in_context(Context::new(context)?, desc)
    }

    pub(crate) fn sparse_in_context(context: Context, desc: TextureDesc) -> Result<Self> {
        context.require(CU_DEVICE_ATTRIBUTE_SPARSE_CUDA_ARRAY_SUPPORTED, "sparse arrays")?;
        // Before creating it, which takes time in proportion; and again once its tiles are known.
        Self::check_sparse_size(&desc, Extent::new(1, 1))?;
        let mut array = Self::create(&context, desc, sys::CUDA_ARRAY3D_SPARSE)?;
        // SAFETY: the properties are plain integers, which the driver fills in.
        let properties = unsafe {
            let mut properties = std::mem::zeroed::<sys::CUDA_ARRAY_SPARSE_PROPERTIES>();
            driver!(context, cuMipmappedArrayGetSparseProperties(&mut properties, array.raw.0))?;
            properties
        };
        let tile = properties.tileExtent;
        let tile = Extent::from_axes([tile.width, tile.height, tile.depth]);
        Self::check_sparse_size(&desc, tile)?;
        array.sparse = Some(SparseProperties {
            tile,
            first_tail_level: if properties.miptailSize == 0 {
                desc.full_levels()
            } else {
                properties.miptailFirstLevel
            },
            tail_bytes: properties.miptailSize,
            single_tail: properties.flags & sys::CU_ARRAY_SPARSE_PROPERTIES_SINGLE_MIPTAIL != 0,
        });
        Ok(array)
    }

    fn create(context: &Context, desc: TextureDesc, flags: u32) -> Result<Self> {
        Self::check_sides(context, &desc)?;
        let descriptor = descriptor(&desc, flags);
        let mut raw = null_mut();
        // SAFETY: reads the descriptor and writes one handle.
        unsafe {
            driver!(context, cuMipmappedArrayCreate(&mut raw, &descriptor, desc.full_levels()))
        }?;
        Ok(Self { context: context.clone(), raw: Handle(raw), desc, sparse: None })
    }

    pub(crate) fn check_sides(context: &Context, desc: &TextureDesc) -> Result<()> {
        desc.validate()?;
        let mipmapped = [
            CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_MIPMAPPED_WIDTH,
            CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_MIPMAPPED_HEIGHT,
            CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LAYERED_LAYERS,
        ];
        let volume = [
            CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_WIDTH,
            CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_HEIGHT,
            CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_DEPTH,
        ];
        let [width, height, depth] = (if desc.shape == Shape::Volume { volume } else { mipmapped })
            .map(|attribute| context.attribute(attribute));
        let limit = Extent::from_axes([
            width?,
            height?,
            if desc.shape == Shape::Flat { 1 } else { depth? },
        ]);
        if Region::from(desc.extent).is_within(limit) {
            return Ok(());
        }
        Err(Error::Unsupported(format!(
            "a texture of {} is larger than this device's arrays, which stop at {limit}",
            desc.extent
        )))
    }

    pub(crate) fn check_sparse_size(desc: &TextureDesc, tile: Extent) -> Result<()> {
        let level = |level| {
            let extent = desc.level_extent(level);
            // Levels under a tile are packed into the tail.
            let is_tiled = Region::from(tile).is_within(extent);
            let padded = extent.in_tiles(tile).texels().saturating_mul(desc.format.bytes_for(tile));
            if is_tiled { padded } else { desc.format.bytes_for(extent) }
        };
        match (0..desc.levels()).map(level).fold(0, u64::saturating_add) {
            ..SPARSE_LIMIT => Ok(()),
            bytes => Err(Error::Unsupported(format!(
                "a {} texture of {} takes {} MiB with its levels, but the hardware samples sparse \
                 arrays correctly only under 4096 MiB",
                desc.format,
                desc.extent,
                bytes >> 20
            ))),
        }
    }

    /// Its shape, size and format.
    pub fn desc(&self) -> TextureDesc {
        self.desc
    }

    /// What the driver says of its tiles and tail, or `None` if it is dense.
    pub fn sparse_properties(&self) -> Option<SparseProperties> {
        self.sparse
    }

    /// Copies tightly packed texels or blocks into a region of a level, and waits for `stream`.
    pub fn write(
        &self,
        stream: &Arc<CudaStream>,
        level: u32,
        region: Region,
        texels: &[u8],
    ) -> Result<()> {
        self.write_on(&Stream::of_host(&self.context, stream)?, level, region, texels)
    }

    pub(crate) fn write_on(
        &self,
        stream: &Stream,
        level: u32,
        region: Region,
        texels: &[u8],
    ) -> Result<()> {
        stream.check_usable()?;
        // SAFETY: the stream is drained before `texels` can go.
        unsafe { self.start_write(stream, level, region, Texels::OnHost(texels)) }?;
        stream.synchronize()
    }

    /// # Safety
    /// The array and `texels` must stay, unchanged, until the stream has passed the copy.
    pub(crate) unsafe fn start_write(
        &self,
        stream: &Stream,
        level: u32,
        region: Region,
        texels: Texels,
    ) -> Result<()> {
        self.desc.check_region(level, region)?;
        let source = match texels {
            Texels::OnHost(texels) => {
                let (len, bytes) = (texels.len(), self.desc.format.bytes_for(region.extent()));
                require!(len as u64 == bytes, "{region} takes {bytes} bytes, not {len}");
                sys::CUDA_MEMCPY3D { srcHost: texels.as_ptr().cast(), ..EMPTY_COPY }
            }
            Texels::At(Address::Host(address)) => sys::CUDA_MEMCPY3D {
                srcHost: std::ptr::with_exposed_provenance(address as usize),
                ..EMPTY_COPY
            },
            Texels::At(Address::Device(address)) => sys::CUDA_MEMCPY3D {
                srcMemoryType: CUmemorytype::CU_MEMORYTYPE_DEVICE,
                srcDevice: address,
                ..EMPTY_COPY
            },
        };
        let format = self.desc.format;
        require!(
            (region.x | region.y).is_multiple_of(format.block_side()),
            "{region} does not start at the corner of a block"
        );
        let (size, region, mut array) = (format.unit_bytes(), format.in_units(region), null_mut());
        // SAFETY: writes one handle, which the mipmapped array owns.
        unsafe { driver!(self.context, cuMipmappedArrayGetLevel(&mut array, self.raw.0, level)) }?;
        let copy = sys::CUDA_MEMCPY3D {
            srcPitch: region.width as usize * size,
            srcHeight: region.height as usize,
            dstXInBytes: region.x as usize * size,
            dstY: region.y as usize,
            dstZ: region.z as usize,
            dstArray: array,
            WidthInBytes: region.width as usize * size,
            Height: region.height as usize,
            Depth: region.depth as usize,
            ..source
        };
        // SAFETY: both boxes were checked above, and the caller keeps them alive.
        unsafe { driver!(self.context, cuMemcpy3DAsync_v2(&copy, stream.raw())) }
    }
}

impl Drop for Array {
    fn drop(&mut self) {
        // SAFETY: the handle is ours. Texture objects and transfers own a share of the array.
        let _ = unsafe { driver!(self.context, cuMipmappedArrayDestroy(self.raw.0)) };
    }
}

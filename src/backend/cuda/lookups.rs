//! Sampling for the host: the launches of `kernels/lookups.cu`.

use std::ffi::c_void;

use bytemuck::Zeroable;

use super::kernel::{Kernel, argument};
use super::tables::Tables;
use crate::backend::arguments::{RawLookup, RawRaster, RawSample};
use crate::cuda::{Context, Stream};
use crate::texture::{Lookup, Raster, Region, Sample, TextureId};
use crate::{Error, Result};

const PTX: &str = concat!(include_str!("kernels/lookups.ptx"), "\0");

/// These hold every form of the sampler, and so take the driver a while to compile. Each call is
/// within a frame, and waits for its stream.
pub(super) struct Lookups {
    sample: Kernel,
    read: Kernel,
    draw: Kernel,
}

impl Lookups {
    pub fn new(context: &Context) -> Result<Self> {
        let [sample, read, draw] =
            Kernel::load(context, PTX, [c"sample_lookups", c"read_region", c"draw_raster"])?;
        Ok(Self { sample, read, draw })
    }

    pub fn sample(
        &self,
        tables: &Tables,
        stream: &Stream,
        id: TextureId,
        lookups: &[Lookup],
    ) -> Result<Vec<Sample>> {
        let raw: Vec<_> = lookups.iter().map(RawLookup::new).collect();
        let input = tables.allocator().allocate(stream, size_of_val(&raw[..]))?;
        input.write(bytemuck::cast_slice(&raw))?;
        let address = input.address();
        // SAFETY: the kernel takes these, and reads one lookup for each sample.
        unsafe {
            gather(tables, stream, &self.sample, &[argument(&id), argument(&address)], raw.len())
        }
    }

    /// `pixels` is under 2³⁰ long.
    pub fn draw(
        &self,
        tables: &Tables,
        stream: &Stream,
        id: TextureId,
        raster: &Raster,
        pixels: &mut [[u8; 4]],
    ) -> Result<bool> {
        let raw = RawRaster::new(raster);
        let (output, flag) = (
            tables.allocator().allocate(stream, 4 * pixels.len())?,
            tables.allocator().allocate(stream, 1)?,
        );
        let (textures, count, to, missed) =
            (tables.textures(), pixels.len() as u32, output.address(), flag.address());
        let arguments = &mut [
            argument(&textures),
            argument(&id),
            argument(&raw),
            argument(&to),
            argument(&missed),
            argument(&count),
        ];
        // SAFETY: the kernel takes these, and writes `count` pixels and one byte.
        unsafe { self.draw.launch(stream, count, arguments) }?;
        let mut has_missed = [0];
        output.read(pixels.as_flattened_mut())?;
        flag.read(&mut has_missed).map(|()| has_missed == [0])
    }

    pub fn read(
        &self,
        tables: &Tables,
        stream: &Stream,
        id: TextureId,
        level: u32,
        region: Region,
    ) -> Result<Vec<Sample>> {
        let (start, extent) = (region.start(), region.extent().axes());
        let arguments = [argument(&id), argument(&level), argument(&start), argument(&extent)];
        // SAFETY: the kernel takes these.
        unsafe { gather(tables, stream, &self.read, &arguments, region.extent().texels() as usize) }
    }
}

/// # Safety
/// The kernel must take the textures, `arguments`, and then where to write how many samples.
unsafe fn gather(
    tables: &Tables,
    stream: &Stream,
    kernel: &Kernel,
    arguments: &[*mut c_void],
    len: usize,
) -> Result<Vec<Sample>> {
    let (count, textures) = (u32::try_from(len).map_err(Error::other)?, tables.textures());
    let mut raw = vec![RawSample::zeroed(); len];
    let output = tables.allocator().allocate(stream, size_of_val(&raw[..]))?;
    let address = output.address();
    let mut all =
        [&[argument(&textures)], arguments, &[argument(&address), argument(&count)]].concat();
    // SAFETY: as the caller promises; the output has room for `count` samples.
    unsafe { kernel.launch(stream, count, &mut all) }?;
    output.read(bytemuck::cast_slice_mut(&mut raw))?;
    Ok(raw.into_iter().map(RawSample::sample).collect())
}

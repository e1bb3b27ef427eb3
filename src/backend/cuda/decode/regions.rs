//! Delivers a region reader's batches into device memory, through the decoding kernels.
//!
//! Threads pack the stored tiles of each crop into pinned memory, and whichever fills a launch starts it, so
//! decoding overlaps reading. The kernels write texels to a buffer, from which one more takes the pixels.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use cudarc::driver::{CudaStream, DevicePtrMut};
use parking_lot::Mutex;

use super::Kernels;
use super::launch::Launch;
use crate::backend::cuda::kernel::{Kernel, argument};
use crate::backend::cuda::pinned::{PinnedMemory, PinnedSlice, SharedWords};
use crate::codec::batch::{Batch, Target};
use crate::cuda::context::driver;
use crate::cuda::{Context, HostStream, PoolMemory, Stream};
use crate::parallel::Helpers;
use crate::source::{Packing, Plane, Pyramid, zeroed};
use crate::texture::Region;
use crate::{Crop, PixelType, RegionReader, Result};

const PIXELS_PTX: &str = concat!(include_str!("../kernels/pixels.ptx"), "\0");
/// The kernels work in this much, and one round of crops decodes to at most that much.
const SCRATCH_BYTES: usize = 128 << 20;
const TEXEL_BYTES: usize = 64 << 20;
const MOST_CROPS: usize = 4096;
/// Each thread packs loads one after another into this much pinned memory. A load takes at most the second.
const ARENA_BYTES: usize = 8 << 20;
const LOAD_BYTES: usize = 2 << 20;
/// A load has stored tiles that decode to about this much.
const LOAD_TEXEL_BYTES: u64 = 1 << 20;
/// The device's reads of host memory are quickest from this alignment.
const LOAD_ALIGNMENT: usize = 256;

/// Reads batches of crops into a GPU's memory. One serves any number of [`RegionReader`]s.
///
/// The GPU decodes each crop that lies within a stored level, is not resized, and has [tiles that it can
/// decode](crate::TileSource::coding). The host reads the others, and the pixels are the same either way. It
/// holds 192 MiB of device memory, and 8 MiB of pinned memory for each of a reader's threads.
///
/// ```no_run
/// use miptail::{Crop, DeviceReader, PixelType, RegionReader};
///
/// let stream = miptail::cuda::open(0)?.default_stream();
/// let (mut device, slide) = (DeviceReader::new(&stream)?, RegionReader::new(miptail::open("liver.svs")?)?);
/// let crops: Vec<_> = (0..256).map(|i| Crop::new(300 * i, 9000, 224, 224)).collect();
/// let mut batch = stream.alloc_zeros::<u8>(256 * 224 * 224 * 3).map_err(miptail::Error::other)?;
/// device.read_batch(&slide, &crops, PixelType::Rgb8, &stream, &mut batch)?;
/// # miptail::Result::<()>::Ok(())
/// ```
pub struct DeviceReader {
    context: Context,
    stream: Stream,
    kernels: Kernels,
    keep_leading: Kernel,
    scratch: PoolMemory,
    texels: PoolMemory,
    /// For each crop of a round, whether it must be read on the host after all.
    refusals: SharedWords,
    arenas: Vec<Arena>,
    helpers: Helpers,
    decoded: u64,
}

impl std::fmt::Debug for DeviceReader {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("DeviceReader")
            .field("decoded_on_gpu", &self.decoded)
            .finish_non_exhaustive()
    }
}

/// What one thread packs loads with.
struct Arena {
    bytes: PinnedSlice,
    /// Where kernels find those.
    address: u64,
    packing: Packing,
}

/// Some stored tiles, and the part of one crop that they hold.
struct Load {
    /// Its index in the round.
    crop: usize,
    plane: Plane,
    tiles: Vec<Region>,
    target: Target,
}

impl DeviceReader {
    /// `stream` names the context. It is not kept.
    pub fn new(stream: impl Into<HostStream>) -> Result<Self> {
        let context = stream.into().context()?;
        let stream = Stream::new(&context)?;
        let allocate = |bytes| PoolMemory::unpooled(stream.clone(), bytes);
        let [keep_leading] = Kernel::load(&context, PIXELS_PTX, [c"keep_leading"])?;
        Ok(Self {
            kernels: Kernels::new(&context)?,
            keep_leading,
            scratch: allocate(SCRATCH_BYTES)?,
            texels: allocate(TEXEL_BYTES)?,
            refusals: SharedWords::new(&context, MOST_CROPS)?,
            arenas: Vec::new(),
            helpers: Helpers::default(),
            decoded: 0,
            context,
            stream,
        })
    }

    /// How many of all the crops so far the GPU has decoded.
    pub fn decoded_on_gpu(&self) -> u64 {
        self.decoded
    }

    /// Like [`RegionReader::read_batch`], into device memory. The work follows what is on `stream` already, and
    /// is done when this returns, since only then is it known that no tile was damaged.
    pub fn read_batch(
        &mut self,
        reader: &RegionReader,
        crops: &[Crop],
        pixels: PixelType,
        stream: &Arc<CudaStream>,
        out: &mut impl DevicePtrMut<u8>,
    ) -> Result<()> {
        let len = out.len();
        let (address, _in_use) = out.device_ptr_mut(stream);
        // SAFETY: the memory is borrowed for the whole call.
        unsafe { self.read_batch_to(reader, crops, pixels, stream, address..address + len as u64) }
    }

    /// The same, for memory that cudarc does not own.
    ///
    /// # Safety
    /// `out` must be memory of this context, which nothing but earlier work on `stream` uses until this returns.
    pub unsafe fn read_batch_to(
        &mut self,
        reader: &RegionReader,
        crops: &[Crop],
        pixels: PixelType,
        stream: impl Into<HostStream>,
        out: Range<u64>,
    ) -> Result<()> {
        let regions =
            reader.coded_regions(crops, pixels, out.end.saturating_sub(out.start) as usize)?;
        // The helpers launch too, and a per-thread stream would mean another to them.
        Stream::of_host(&self.context, stream)?.synchronize()?;
        self.hire(reader.threads())?;
        let stream = self.stream.clone();
        let sizes = [reader.texels().storage().unit_bytes(), reader.bands(pixels).texel_bytes()];
        let (mut first, mut address) = (0, out.start);
        while first < crops.len() {
            let count = count_in_round(&crops[first..], sizes[0]);
            let (own, regions) = (&crops[first..][..count], &regions[first..][..count]);
            // SAFETY: these crops' pixels are within `out`.
            let decoded =
                unsafe { self.decode(reader.texels(), own, regions, sizes, &stream, address) };
            // Nothing may still be running when this returns, even with an error.
            decoded.and(stream.synchronize())?;

            let is_left = |index: &usize| self.refusals[*index].load(Relaxed) != 0;
            let bytes_of = |crops: &[Crop]| {
                crops.iter().map(|crop| reader.bytes_for(crop, pixels)).sum::<u64>()
            };
            let left: Vec<_> = (0..count).filter(is_left).collect();
            let by_host: Vec<_> = left.iter().map(|&index| own[index]).collect();
            let mut read = zeroed::<u8>(bytes_of(&by_host))?;
            reader.read_batch(&by_host, pixels, &mut read)?;
            let mut rest = &read[..];
            for run in left.chunk_by(|a, b| a + 1 == *b) {
                let bytes = rest
                    .split_off(..bytes_of(&own[run[0]..][..run.len()]) as usize)
                    .unwrap_or_default();
                let to = address + bytes_of(&own[..run[0]]);
                // SAFETY: that is within `out`, and the stream is drained before `bytes` can go.
                unsafe {
                    driver!(
                        self.context,
                        cuMemcpyAsync(to, bytes.as_ptr() as u64, bytes.len(), stream.raw())
                    )
                }?;
                stream.synchronize()?;
            }
            self.decoded += (count - left.len()) as u64;
            (first, address) = (first + count, address + bytes_of(own));
        }
        Ok(())
    }

    fn hire(&mut self, threads: usize) -> Result<()> {
        if self.arenas.len() != threads {
            let (slices, memory) =
                PinnedMemory::new(&self.context, threads * ARENA_BYTES, false)?.split(ARENA_BYTES);
            let arena = |bytes: PinnedSlice| Arena {
                address: memory.device_address(&bytes).unwrap_or(0),
                bytes,
                packing: Packing::default(),
            };
            (self.arenas, self.helpers) =
                (slices.into_iter().map(arena).collect(), Helpers::new(Some(threads)));
        }
        Ok(())
    }

    /// Starts to decode a round, and marks the crops that are left to the host. `sizes` are those of a texel
    /// and of a pixel.
    ///
    /// # Safety
    /// There must be room for the pixels at `out`, and the caller must wait for the stream.
    unsafe fn decode(
        &mut self,
        pyramid: &Pyramid,
        crops: &[Crop],
        regions: &[Option<(Plane, Region)>],
        [size, kept]: [usize; 2],
        stream: &Stream,
        out: u64,
    ) -> Result<()> {
        let (mut loads, mut texels) = (Vec::new(), 0);
        for (index, (crop, region)) in crops.iter().zip(regions).enumerate() {
            let region = region.filter(|_| texels_of(crop) * size <= TEXEL_BYTES);
            self.refusals[index].store(region.is_none().into(), Relaxed);
            if let Some((plane, region)) = region {
                loads.extend(cut_into_loads(pyramid, index, plane, region, texels * size));
            }
            texels += texels_of(crop);
        }
        if loads.is_empty() {
            return Ok(());
        }
        let Self { kernels, scratch, refusals, .. } = self;
        let round = Round {
            kernels,
            scratch,
            refusals,
            stream,
            linear: self.texels.address(),
            launches: Mutex::default(),
        };
        let next = AtomicUsize::new(0);
        let take = || loads.get(next.fetch_add(1, Relaxed));
        self.helpers.try_for_each(self.arenas.iter_mut().take(loads.len()), |arena| {
            round.pack_all(pyramid, arena, &take)
        })?;
        round.submit(&mut round.launches.lock())?;

        let (from, [size, kept, count]) =
            (self.texels.address(), [size, kept, texels * kept].map(|number| number as u32));
        let arguments = &mut [
            argument(&from),
            argument(&out),
            argument(&size),
            argument(&kept),
            argument(&count),
        ];
        // SAFETY: the kernel takes these. It reads the round's texels, and writes its pixels.
        unsafe { self.keep_leading.launch(stream, count, arguments) }
    }
}

fn texels_of(crop: &Crop) -> usize {
    crop.size()[0] as usize * crop.size()[1] as usize
}

/// How many crops make the next round. One that does not fit by itself is a round for the host.
fn count_in_round(crops: &[Crop], texel_bytes: usize) -> usize {
    let mut bytes = 0;
    let fitting = crops.iter().take(MOST_CROPS).take_while(|crop| {
        bytes += texels_of(crop) * texel_bytes;
        bytes <= TEXEL_BYTES
    });
    fitting.count().max(1)
}

/// `offset` is where the region's texels start in the round's buffer.
fn cut_into_loads(
    pyramid: &Pyramid,
    crop: usize,
    plane: Plane,
    region: Region,
    offset: usize,
) -> Vec<Load> {
    let (tiles, storage): (Vec<_>, _) = (pyramid.cells(plane, region).collect(), pyramid.storage());
    let (size, most) =
        (storage.unit_bytes(), (LOAD_TEXEL_BYTES / storage.bytes_for(tiles[0].extent())).max(1));
    // Each load names the whole crop, of which its tiles fill what they overlap.
    let target = Target::new(region, offset as u32, region.width * size as u32);
    tiles
        .chunks(most.min(256) as usize)
        .map(|tiles| Load { crop, plane, tiles: tiles.into(), target })
        .collect()
}

/// What the threads of one round share.
struct Round<'a> {
    kernels: &'a Kernels,
    scratch: &'a PoolMemory,
    refusals: &'a SharedWords,
    stream: &'a Stream,
    linear: u64,
    launches: Mutex<[Launch; 2]>,
}

impl Round<'_> {
    fn pack_all<'a>(
        &self,
        pyramid: &Pyramid,
        arena: &mut Arena,
        take: &impl Fn() -> Option<&'a Load>,
    ) -> Result<()> {
        let mut used = 0;
        while let Some(Load { crop, plane, tiles, target }) = take() {
            if used + LOAD_BYTES > ARENA_BYTES {
                self.submit(&mut self.launches.lock())?;
                self.stream.synchronize()?;
                used = 0;
            }
            let (room, most_scratch) =
                (&mut arena.bytes[used..][..LOAD_BYTES], SCRATCH_BYTES as u64 / 8);
            // If a tile cannot be read, the host finds that too, and says why.
            match pyramid.pack_tiles(
                *plane,
                tiles.clone(),
                &[*target],
                most_scratch,
                &mut arena.packing,
                room,
            ) {
                Ok(Some(batch)) => {
                    self.add(batch, arena.address + used as u64, *crop)?;
                    used += batch.len.next_multiple_of(LOAD_ALIGNMENT);
                }
                _ => self.refusals[*crop].store(1, Relaxed),
            }
        }
        Ok(())
    }

    fn add(&self, batch: Batch, buffer: u64, crop: usize) -> Result<()> {
        let mut launches = self.launches.lock();
        launches[usize::from(batch.is_jpeg)].add(batch, buffer, crop as u32, self.linear, &[]);
        if launches.iter().any(Launch::is_full) { self.submit(&mut launches) } else { Ok(()) }
    }

    fn submit(&self, launches: &mut [Launch; 2]) -> Result<()> {
        // SAFETY: an arena is reused, and the reader dropped, only once the stream has been waited for. Each
        // target is within the buffer of texels.
        unsafe { self.kernels.launch(launches, self.stream, self.scratch, 0, self.refusals) }
    }
}

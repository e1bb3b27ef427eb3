//! Makes the files that the `file-*` workloads stream: a photograph with its levels, in several codings.

use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use half::f16;
use miptail::{
    BakeOptions, Compression, Config, Cpu, Extent, Region, Sampler, Streamer, TileSource,
};

use crate::Result;
use crate::sources::Repeated;
use crate::workloads::on_all_cores;

/// The side of the tiles that `bake` writes, and of those that `maketx` does.
const BAKED: u32 = 256;
const SMALL: u32 = 64;
/// A slide, within the folder that `MIPTAIL_CORPUS` names.
const SLIDE: &str = "svs/CMU-1-Small-Region.svs";

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Jpeg,
    Tissue,
    Deflate,
    Tx,
    Exr,
    Raw,
}

pub fn slide() -> Option<PathBuf> {
    std::env::var_os("MIPTAIL_CORPUS").map(|corpus| Path::new(&corpus).join(SLIDE))
}

pub fn earth() -> Result<image::RgbaImage> {
    Ok(image::load_from_memory(include_bytes!("../../assets/bmng.jpg"))?.into_rgba8())
}

fn tissue() -> Result<image::RgbaImage> {
    let mut streamer = Streamer::new(Cpu::new(), Config::default())?;
    let id = streamer
        .add(miptail::open(slide().ok_or("MIPTAIL_CORPUS is not set")?)?, Sampler::point().raw())?;
    let extent = streamer.desc(id)?.extent();
    let values = streamer.read(id, 0, extent.into())?;
    let bytes = values.as_flattened().iter().map(|value| (255.0 * value).round() as u8).collect();
    Ok(image::RgbaImage::from_raw(extent.width, extent.height, bytes)
        .ok_or("the slide is short")?)
}

/// The file of a kind in a folder. It is made unless it is there.
pub fn get(folder: &Path, kind: Kind, size: Extent) -> Result<PathBuf> {
    let name = ["jpeg.tif", "tissue.tif", "deflate.tif", "small-tiles.tif", "half.exr", "raw.tif"]
        [kind as usize];
    let path = folder.join(format!("{size}-{name}"));
    if path.exists() {
        return Ok(path);
    }
    let bake = |picture, compression| {
        miptail::bake(Repeated(picture, size), &path, BakeOptions::new().compression(compression))
    };
    match kind {
        Kind::Jpeg => bake(earth()?, Compression::Jpeg(85))?,
        Kind::Tissue => bake(tissue()?, Compression::Jpeg(85))?,
        Kind::Deflate => bake(earth()?, Compression::Deflate)?,
        Kind::Raw => bake(earth()?, Compression::None)?,
        Kind::Tx | Kind::Exr => {
            let source = miptail::open(get(folder, Kind::Raw, size)?)?;
            let mut file = BufWriter::new(tempfile::NamedTempFile::new_in(folder)?);
            if kind == Kind::Tx {
                write_tiff(&source, &mut file)
            } else {
                write_exr(&source, &mut file)
            }?;
            file.into_inner()?.persist(&path)?;
        }
    }
    Ok(path)
}

/// Cuts a level of a baked file into small tiles, and encodes them on all cores. They come in row order.
fn small_tiles(
    source: &dyn TileSource,
    level: u32,
    encode: impl Fn(Region, &[[u8; 4]]) -> Vec<u8> + Sync,
) -> Vec<Vec<u8>> {
    let extent = source.info().desc().level_extent(level);
    let grid = |side: u32, region: Region| {
        let counts = Region::new(0, 0, region.width.div_ceil(side), region.height.div_ceil(side));
        counts.positions().map(move |[x, y, _]| {
            Region::new(region.x + x * side, region.y + y * side, side, side).intersect(region)
        })
    };
    let baked: Vec<_> = grid(BAKED, extent.into()).collect();
    let encoded: Vec<_> = grid(SMALL, extent.into()).map(|_| OnceLock::new()).collect();
    on_all_cores(baked.len(), |index, buffer| {
        let (whole, buffer) =
            (baked[index], &mut buffer[..4 * baked[index].extent().texels() as usize]);
        source.read(level, whole, buffer).expect("a baked tile reads");
        let texel = |[x, y, _]: [u32; 3]| {
            buffer.as_chunks().0[((y - whole.y) * whole.width + x - whole.x) as usize]
        };
        for tile in grid(SMALL, whole) {
            let place = tile.y / SMALL * extent.width.div_ceil(SMALL) + tile.x / SMALL;
            encoded[place as usize]
                .get_or_init(|| encode(tile, &tile.positions().map(texel).collect::<Vec<_>>()));
        }
    });
    encoded.into_iter().filter_map(OnceLock::into_inner).collect()
}

fn zlib(bytes: &[u8], level: u32) -> Vec<u8> {
    let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::new(level));
    encoder.write_all(bytes).and_then(|()| encoder.finish()).expect("memory can be written")
}

/// RGB, deflated with the integer predictor.
fn write_tiff(source: &dyn TileSource, file: &mut impl Write) -> Result<()> {
    const SHORT: u32 = 3;
    const LONG: u32 = 4;
    let encode = |tile: Region, texels: &[[u8; 4]]| {
        let mut padded = [[[0_u8; 3]; SMALL as usize]; SMALL as usize];
        for (row, texels) in padded.iter_mut().zip(texels.chunks(tile.width as usize)) {
            for ((out, own), left) in
                row.iter_mut().zip(texels).zip([&[0; 4]].into_iter().chain(texels))
            {
                *out = [0, 1, 2].map(|c| own[c].wrapping_sub(left[c]));
            }
        }
        zlib(padded.as_flattened().as_flattened(), 6)
    };
    let (desc, mut bytes) = (source.info().desc(), b"II*\0\0\0\0\0".to_vec());
    let mut link = 4;
    for level in 0..desc.levels() {
        let (extent, tiles) = (desc.level_extent(level), small_tiles(source, level, encode));
        let mut append = |more: &[u8]| {
            bytes.resize(bytes.len().next_multiple_of(2), 0);
            bytes.extend(more);
            (bytes.len() - more.len()) as u32
        };
        let offsets: Vec<_> = tiles.iter().map(|tile| append(tile)).collect();
        let lengths: Vec<_> = tiles.iter().map(|tile| tile.len() as u32).collect();
        let tags: [(u16, &[u32]); 12] = [
            (254, &[level.min(1)]),
            (256, &[extent.width]),
            (257, &[extent.height]),
            (258, &[8 | 8 << 16, 8]),
            (259, &[8]),
            (262, &[2]),
            (277, &[3]),
            (317, &[2]),
            (322, &[SMALL]),
            (323, &[SMALL]),
            (324, &offsets),
            (325, &lengths),
        ];
        let entries = tags.map(|(tag, values)| {
            let value =
                if let [only] = values { *only } else { append(bytemuck::cast_slice(values)) };
            let (kind, count) = match tag {
                258 => (SHORT, 3),
                259 | 262 | 277 | 317 => (SHORT, 1),
                _ => (LONG, values.len() as u32),
            };
            [u32::from(tag) | kind << 16, count, value]
        });
        let directory = append(&12_u16.to_le_bytes());
        append(bytemuck::bytes_of(&entries));
        let next_link = append(&[0; 4]);
        bytes[link as usize..][..4].copy_from_slice(&directory.to_le_bytes());
        link = next_link;
    }
    Ok(file.write_all(&bytes)?)
}

/// Linear half RGB, with ZIP at OpenEXR's default level.
fn write_exr(source: &dyn TileSource, file: &mut impl Write) -> Result<()> {
    let linear: [_; 256] =
        std::array::from_fn(|code| f16::from_f32((code as f32 / 255.0).powf(2.2)).to_le_bytes());
    let encode = |level: u32, tile: Region, texels: &[[u8; 4]]| {
        let rows = texels.chunks(tile.width as usize);
        let halves = rows.flat_map(|row| {
            [2, 1, 0].into_iter().flat_map(move |c| row.iter().map(move |texel| texel[c]))
        });
        let halves: Vec<_> = halves.map(|code| linear[usize::from(code)]).collect();
        let mut split: Vec<_> =
            (0..2).flat_map(|byte| halves.iter().map(move |half| half[byte])).collect();
        (1..split.len()).rev().for_each(|i| split[i] = split[i].wrapping_sub(split[i - 1]) ^ 128);
        let packed = zlib(&split, 4);
        let data = if packed.len() < split.len() { &packed } else { halves.as_flattened() };
        let header = [tile.x / SMALL, tile.y / SMALL, level, level, data.len() as u32];
        [bytemuck::bytes_of(&header), data].concat()
    };
    let desc = source.info().desc();
    let channel = |name: u8| [&[name, 0], bytemuck::bytes_of(&[1_u32, 0, 1, 1])].concat();
    let window = [0, 0, desc.extent().width - 1, desc.extent().height - 1];
    let attributes: [(&str, &[u8]); 9] = [
        ("channels\0chlist\0", &[channel(b'B'), channel(b'G'), channel(b'R'), vec![0]].concat()),
        ("compression\0compression\0", &[3]),
        ("dataWindow\0box2i\0", bytemuck::bytes_of(&window)),
        ("displayWindow\0box2i\0", bytemuck::bytes_of(&window)),
        ("lineOrder\0lineOrder\0", &[0]),
        ("pixelAspectRatio\0float\0", &1_f32.to_le_bytes()),
        ("screenWindowCenter\0v2f\0", &[0; 8]),
        ("screenWindowWidth\0float\0", &1_f32.to_le_bytes()),
        ("tiles\0tiledesc\0", &[SMALL as u8, 0, 0, 0, SMALL as u8, 0, 0, 0, 1]),
    ];
    let mut header = b"v/1\x01\x02\x02\0\0".to_vec();
    for (name, value) in attributes {
        header.extend([name.as_bytes(), &(value.len() as u32).to_le_bytes(), value].concat());
    }
    header.push(0);
    file.write_all(&header)?;

    let of_level = |level| small_tiles(source, level, |tile, texels| encode(level, tile, texels));
    let chunks: Vec<_> = (0..desc.levels()).flat_map(of_level).collect();
    let mut offset = header.len() + 8 * chunks.len();
    for chunk in &chunks {
        file.write_all(&(offset as u64).to_le_bytes())?;
        offset += chunk.len();
    }
    Ok(chunks.iter().try_for_each(|chunk| file.write_all(chunk))?)
}

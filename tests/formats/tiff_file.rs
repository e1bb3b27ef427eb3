//! Writes a TIFF with whatever tags and bytes a test wants.

use std::collections::BTreeMap;
use std::io::Write;

use miptail::Region;

#[derive(Clone, Default)]
pub struct Page {
    /// Each with its type and values.
    pub tags: BTreeMap<u16, (u16, Vec<u64>)>,
    pub chunks: Vec<Vec<u8>>,
    /// The tags that list the chunks.
    pub lists: [u16; 2],
}

/// How samples are laid out and compressed.
#[derive(Clone, Copy, Debug)]
pub struct Storage {
    pub size: [u32; 2],
    /// A width of 0 means strips.
    pub chunk: [u32; 2],
    pub samples: u32,
    pub bits: u32,
    pub is_planar: bool,
    pub is_big_endian: bool,
    pub compression: u64,
    pub predictor: u64,
}

impl Storage {
    pub const RGB: Self = Self {
        size: [150, 70],
        chunk: [64, 32],
        samples: 3,
        bits: 8,
        is_planar: false,
        is_big_endian: false,
        compression: 8,
        predictor: 1,
    };

    fn row(&self, mut values: Vec<u64>, stride: usize) -> Vec<u8> {
        let bytes = self.bits as usize / 8;
        if self.predictor == 2 {
            (stride..values.len())
                .rev()
                .for_each(|i| values[i] = values[i].wrapping_sub(values[i - stride]));
        }
        if self.predictor == 3 {
            let mut row: Vec<_> = (0..bytes)
                .rev()
                .flat_map(|byte| values.iter().map(move |value| (value >> (8 * byte)) as u8))
                .collect();
            (stride..row.len()).rev().for_each(|i| row[i] = row[i].wrapping_sub(row[i - stride]));
            return row;
        } else if !self.is_big_endian && matches!(self.bits, 8 | 16 | 32 | 64) {
            return values
                .iter()
                .flat_map(|value| value.to_le_bytes().into_iter().take(bytes))
                .collect();
        }
        let bits: Vec<_> = values
            .iter()
            .flat_map(|value| (0..self.bits).rev().map(move |bit| (value >> bit & 1) as u8))
            .collect();
        bits.chunks(8).map(|byte| (0..).zip(byte).map(|(i, bit)| bit << (7 - i)).sum()).collect()
    }

    pub fn compress(&self, bytes: &[u8]) -> Vec<u8> {
        match self.compression {
            5 => weezl::encode::Encoder::with_tiff_size_switch(weezl::BitOrder::Msb, 8)
                .encode(bytes)
                .unwrap(),
            8 => {
                let mut encoder =
                    flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
                encoder.write_all(bytes).and_then(|()| encoder.finish()).unwrap()
            }
            32773 => {
                let run = |run: &[u8]| match run {
                    [a, b] if a == b => vec![255, *a, 128],
                    _ => [&[run.len() as u8 - 1], run].concat(),
                };
                bytes
                    .chunks(101)
                    .flat_map(|part| {
                        [&part[..2.min(part.len())], part.get(2..).unwrap_or_default()]
                    })
                    .filter(|run| !run.is_empty())
                    .flat_map(run)
                    .collect()
            }
            50000 => zstd::bulk::compress(bytes, 1).unwrap(),
            _ => bytes.into(),
        }
    }

    /// Each chunk, with its padding if it is a tile.
    pub fn regions(&self) -> Vec<Region> {
        let ([width, height], [across, down]) = (self.size, self.chunk);
        let region = |[x, y, _]: [u32; 3]| match across {
            0 => Region::new(0, y * down, width, down.min(height - y * down)),
            _ => Region::new(x * across, y * down, across, down),
        };
        Region::new(
            0,
            0,
            if across == 0 { 1 } else { width.div_ceil(across) },
            height.div_ceil(down),
        )
        .positions()
        .map(region)
        .collect()
    }

    pub fn page(&self, photometric: u64, sample: impl Fn([u32; 3], u32) -> u64) -> Page {
        let planes: Vec<_> = if self.is_planar {
            (0..self.samples).map(|s| s..s + 1).collect()
        } else {
            Vec::from_iter(Some(0..self.samples))
        };
        let mut chunks = Vec::new();
        for (plane, region) in planes
            .iter()
            .flat_map(|plane| self.regions().into_iter().map(move |region| (plane, region)))
        {
            let row = |y| {
                let texels = Region { y, height: 1, ..region }.positions();
                self.row(
                    texels
                        .flat_map(|at| plane.clone().map(move |s| (at, s)))
                        .map(|(at, s)| sample(at, s))
                        .collect(),
                    plane.len(),
                )
            };
            chunks.push(
                self.compress(
                    &(region.y..region.y + region.height).flat_map(row).collect::<Vec<_>>(),
                ),
            );
        }
        self.page_of(photometric, chunks)
    }

    pub fn page_of(&self, photometric: u64, chunks: Vec<Vec<u8>>) -> Page {
        let ([width, height], [across, down]) =
            (self.size.map(u64::from), self.chunk.map(u64::from));
        let page = Page {
            chunks,
            lists: if across == 0 { [273, 279] } else { [324, 325] },
            ..Page::default()
        };
        let page = if across == 0 {
            page.with(278, [down])
        } else {
            page.with(322, [across]).with(323, [down])
        };
        (page
            .with(256, [width])
            .with(257, [height])
            .with(258, vec![self.bits.into(); self.samples as usize]))
        .with(259, [self.compression])
        .with(262, [photometric])
        .with(277, [self.samples.into()])
        .with(284, [1 + u64::from(self.is_planar)])
        .with(317, [self.predictor])
    }
}

impl Page {
    pub fn with(self, tag: u16, values: impl Into<Vec<u64>>) -> Self {
        self.typed(tag, 4, values.into())
    }

    pub fn with_bytes(self, tag: u16, bytes: impl AsRef<[u8]>) -> Self {
        self.typed(tag, 7, bytes.as_ref().iter().map(|&byte| byte.into()).collect())
    }

    pub fn typed(mut self, tag: u16, kind: u16, values: Vec<u64>) -> Self {
        self.tags.insert(tag, (kind, values));
        self
    }
}

#[derive(Clone, Copy, Default)]
pub struct File {
    pub is_big_endian: bool,
    pub is_big: bool,
    /// The later pages are sub-directories of the first.
    pub nests: bool,
}

pub fn file(pages: impl IntoIterator<Item = Page>) -> Vec<u8> {
    File::default().write(pages)
}

impl File {
    pub fn write(self, pages: impl IntoIterator<Item = Page>) -> Vec<u8> {
        let number = |value: u64, size: usize| match self.is_big_endian {
            true => value.to_be_bytes()[8 - size..].to_vec(),
            false => value.to_le_bytes()[..size].to_vec(),
        };
        let (word, mut out, mut later) = (if self.is_big { 8 } else { 4 }, vec![0; 16], Vec::new());
        let mut append = |bytes: &[u8]| {
            out.extend(bytes);
            if bytes.is_empty() { 0 } else { (out.len() - bytes.len()) as u64 }
        };
        for (index, page) in pages.into_iter().collect::<Vec<_>>().into_iter().enumerate().rev() {
            let (offsets, lengths): (Vec<_>, Vec<_>) =
                page.chunks.iter().map(|chunk| (append(chunk), chunk.len() as u64)).unzip();
            let lists = page.lists;
            let page = page.with(lists[0], offsets).with(lists[1], lengths);
            let page = if self.nests && index == 0 { page.with(330, later.clone()) } else { page };
            let mut directory = number(page.tags.len() as u64, if self.is_big { 8 } else { 2 });
            for (tag, (kind, values)) in page.tags {
                let size = [(7, 1), (12, 8)]
                    .iter()
                    .find(|known| known.0 == kind)
                    .map_or(4, |known| known.1);
                let mut bytes: Vec<_> =
                    values.iter().flat_map(|&value| number(value, size)).collect();
                if bytes.len() > word {
                    bytes = number(append(&bytes), word);
                }
                bytes.resize(word, 0);
                directory.extend(
                    [
                        number(tag.into(), 2),
                        number(kind.into(), 2),
                        number(values.len() as u64, word),
                        bytes,
                    ]
                    .concat(),
                );
            }
            directory
                .extend(number(later.first().copied().filter(|_| !self.nests).unwrap_or(0), word));
            later.insert(0, append(&directory));
        }
        let sizes = if self.is_big { [number(8, 2), number(0, 2)].concat() } else { Vec::new() };
        let order = if self.is_big_endian { b"MM" } else { b"II" };
        let header =
            [order.to_vec(), number(42 + u64::from(self.is_big), 2), sizes, number(later[0], word)]
                .concat();
        out[..header.len()].copy_from_slice(&header);
        out
    }
}

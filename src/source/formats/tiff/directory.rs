//! The structure of a TIFF or BigTIFF file: its directories and their tags.
//!
//! Values are read when asked for, so a table of millions of tiles takes no memory.

use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashSet;

use super::tags;
use crate::Result;
use crate::source::Input;
use crate::texture::Extent;

/// The most directories that are followed from one start.
const MAX_CHAIN: usize = 1 << 22;
const MAX_TAGS: u64 = 4096;
const MAX_TAG_BYTES: u64 = 1 << 20;
/// For an ICC profile, a description or XMP.
pub(super) const MAX_DOCUMENT_BYTES: u64 = 64 << 20;

#[derive(Clone)]
pub(super) struct Container {
    pub input: Arc<Input>,
    pub big_endian: bool,
    /// The size of an offset: 4, or 8 in a BigTIFF.
    word: u64,
    /// Hamamatsu's variant of TIFF keeps the high half of each offset after the directory.
    pub is_ndpi: bool,
}

/// Where a tag's values are.
#[derive(Clone, Copy)]
pub(super) struct Field {
    pub count: u64,
    kind: u64,
    size: u64,
    offset: u64,
    /// Its value, if it has only one and the directory holds that.
    only: Option<u64>,
}

#[derive(Clone)]
pub(super) struct Directory {
    pub container: Container,
    fields: Arc<[(u16, Field)]>,
    /// Where the next one is, or 0.
    next: u64,
}

/// Directories that each point to the next. They are found as they are asked for.
pub(super) struct Chain {
    container: Container,
    /// The offsets found so far, in order and as a set, and the one after them.
    found: Mutex<(Vec<u64>, FxHashSet<u64>, u64)>,
}

impl Chain {
    pub fn get(&self, index: u64) -> Result<Option<Directory>> {
        let (offsets, seen, next) = &mut *self.found.lock();
        while offsets.len() as u64 <= index && offsets.len() < MAX_CHAIN && !seen.contains(next) {
            let directory = self.container.directory(*next)?;
            seen.insert(*next);
            offsets.push(std::mem::replace(next, directory.next));
            if offsets.len() as u64 > index {
                return Ok(Some(directory));
            }
        }
        offsets.get(index as usize).map(|&offset| self.container.directory(offset)).transpose()
    }

    /// A page that other metadata says is there.
    pub fn page(&self, index: u64) -> Result<Directory> {
        self.get(index)?
            .ok_or_else(|| self.container.input.error(format!("truncated: it has no page {index}")))
    }

    pub fn up_to(&self, most: usize) -> Result<Vec<Directory>> {
        (0..most as u64).map_while(|index| self.get(index).transpose()).collect()
    }
}

impl Container {
    /// The file starts like a TIFF.
    pub fn new(input: &Arc<Input>) -> Result<Self> {
        let start = input.read(0, 4)?;
        let word = if start.contains(&b'+') { 8 } else { 4 };
        let plain =
            Self { input: input.clone(), big_endian: start[0] == b'M', word, is_ndpi: false };
        let ndpi = Self { is_ndpi: true, ..plain.clone() };
        let is_ndpi = start == b"II*\0"
            && ndpi
                .pages()
                .and_then(|pages| pages.page(0))
                .is_ok_and(|first| first.field(tags::ndpi::FORMAT_FLAG).is_some());
        Ok(if is_ndpi { ndpi } else { plain })
    }

    fn integer(&self, bytes: &[u8]) -> u64 {
        let push = |value: u64, &byte: &u8| value << 8 | u64::from(byte);
        if self.big_endian { bytes.iter().fold(0, push) } else { bytes.iter().rev().fold(0, push) }
    }

    fn read_integer(&self, offset: u64, size: u64) -> Result<u64> {
        let bytes = &mut [0; 8][..size as usize];
        self.input.read_into(offset, bytes).map(|()| self.integer(bytes))
    }

    pub fn value(&self, field: Field, index: u64) -> Result<u64> {
        let offset = field.offset.saturating_add(index.saturating_mul(field.size));
        field.only.map_or_else(|| self.read_integer(offset, field.size), Ok)
    }

    /// Some consecutive values of a field, in one read.
    pub fn run_of_values(&self, field: Field, first: u64, count: usize) -> Result<Vec<u64>> {
        if let Some(only) = field.only {
            return Ok(vec![only; count]);
        }
        let start = field.offset.saturating_add(first.saturating_mul(field.size));
        let bytes = self.input.read(start, count as u64 * field.size)?;
        Ok(bytes.chunks(field.size.max(1) as usize).map(|value| self.integer(value)).collect())
    }

    fn chain(&self, start: u64) -> Chain {
        Chain {
            container: self.clone(),
            found: (Vec::new(), FxHashSet::from_iter([0]), start).into(),
        }
    }

    /// The size of the offset of a directory.
    fn pointer_size(&self) -> u64 {
        if self.is_ndpi { 8 } else { self.word }
    }

    pub fn pages(&self) -> Result<Chain> {
        Ok(self.chain(self.read_integer(self.word, self.pointer_size())?))
    }

    fn directory(&self, offset: u64) -> Result<Directory> {
        let count_size = if self.word == 8 { 8 } else { 2 };
        let count = self.read_integer(offset, count_size)?;
        if count > MAX_TAGS {
            return Err(self.input.error(format!("a TIFF directory claims {count} tags")));
        }
        let (start, entry_size) = (offset + count_size, 4 + 2 * self.word);
        let bytes = self.input.read(start, count * entry_size + self.pointer_size())?;
        let (entries, next) = bytes.split_at((count * entry_size) as usize);
        // An NDPI under 4 GiB may have anything there.
        let has_high_halves = self.is_ndpi && self.input.len() > u32::MAX.into();
        let high_halves =
            self.input.read(start + bytes.len() as u64, 4 * count * u64::from(has_high_halves))?;
        let field = |(i, entry): (usize, &[u8])| {
            let high = high_halves.get(4 * i..4 * i + 4).map_or(0, |half| self.integer(half) << 32);
            (
                self.integer(&entry[..2]) as u16,
                self.field(entry, start + i as u64 * entry_size, high),
            )
        };
        let fields = entries.chunks(entry_size as usize).enumerate().map(field).collect();
        Ok(Directory { container: self.clone(), fields, next: self.integer(next) })
    }

    /// Reads the entry that is at `position`. `high` is added to its offset, or to its only value.
    fn field(&self, entry: &[u8], position: u64, high: u64) -> Field {
        let (kind, (count, value)) =
            (self.integer(&entry[2..4]), entry[4..].split_at(self.word as usize));
        let size: u64 = match kind {
            3 | 8 => 2,
            4 | 9 | 11 | 13 => 4,
            5 | 10 | 12 | 16..=18 => 8,
            _ => 1,
        };
        let count = self.integer(count);
        if count.saturating_mul(size) > self.word {
            return Field { count, kind, size, offset: self.integer(value) + high, only: None };
        }
        let only = (count == 1)
            .then(|| self.integer(&value[..size as usize]) + if kind == 4 { high } else { 0 });
        Field { count, kind, size, offset: position + 4 + self.word, only }
    }
}

impl Directory {
    pub fn input(&self) -> &Arc<Input> {
        &self.container.input
    }

    pub fn is_last(&self) -> bool {
        self.next == 0
    }

    pub fn is_tiled(&self) -> bool {
        self.field(tags::TILE_WIDTH).is_some()
    }

    pub fn size(&self) -> Result<Extent> {
        self.extent(tags::WIDTH, tags::HEIGHT)
    }

    /// Its sub-directories, which may be listed, chained, or both.
    pub fn children(&self) -> Result<Vec<Self>> {
        const MOST: usize = 256;
        let (mut all, mut seen) = (Vec::new(), FxHashSet::from_iter([0]));
        for mut next in self.values(tags::SUB_IFDS)? {
            while all.len() < MOST && seen.insert(next) {
                let child = self.container.directory(next)?;
                next = child.next;
                all.push(child);
            }
        }
        Ok(all)
    }

    pub fn field(&self, tag: u16) -> Option<Field> {
        self.fields.iter().find(|field| field.0 == tag).map(|field| field.1)
    }

    /// Empty if the tag is absent.
    pub fn bytes(&self, tag: u16) -> Result<Vec<u8>> {
        self.bytes_up_to(tag, MAX_TAG_BYTES)
    }

    pub fn text(&self, tag: u16) -> Result<String> {
        let bytes = self.bytes_up_to(tag, MAX_DOCUMENT_BYTES)?;
        Ok(String::from_utf8_lossy(&bytes).trim_end_matches('\0').into())
    }

    /// Empty if the tag is absent.
    pub fn reals(&self, tag: u16) -> Result<Vec<f64>> {
        let (kind, is_big) =
            (self.field(tag).map_or(0, |field| field.kind), self.container.big_endian);
        let real = |value: u64| {
            let halves = [value as u32, (value >> 32) as u32];
            let [over, under] = if is_big { [halves[1], halves[0]] } else { halves };
            match kind {
                5 => f64::from(over) / f64::from(under),
                10 => f64::from(over as i32) / f64::from(under as i32),
                11 => f32::from_bits(value as u32).into(),
                8 => (value as i16).into(),
                9 => (value as i32).into(),
                12 => f64::from_bits(value),
                _ => value as f64,
            }
        };
        Ok(self.values(tag)?.into_iter().map(real).collect())
    }

    pub fn extent(&self, width: u16, height: u16) -> Result<Extent> {
        let side =
            |tag| self.value_or(tag, 0).map(|value| u32::try_from(value).unwrap_or(u32::MAX));
        Ok(Extent::new(side(width)?, side(height)?))
    }

    pub fn bytes_up_to(&self, tag: u16, most: u64) -> Result<Vec<u8>> {
        let Some(field) = self.field(tag) else { return Ok(Vec::new()) };
        let len = field.count.saturating_mul(field.size).min(most);
        self.container.input.read(field.offset, len)
    }

    /// Empty if the tag is absent.
    pub fn values(&self, tag: u16) -> Result<Vec<u64>> {
        let size = self.field(tag).map_or(1, |field| field.size as usize);
        Ok(self.bytes(tag)?.chunks(size).map(|value| self.container.integer(value)).collect())
    }

    pub fn value_or(&self, tag: u16, default: u64) -> Result<u64> {
        let field = self.field(tag).filter(|field| field.count > 0);
        field.map_or(Ok(default), |field| self.container.value(field, 0))
    }
}

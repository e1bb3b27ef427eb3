//! One array of Zarr 2 or 3: its shape and type, where each chunk is, and how it is decoded.

use std::io::Read;
use std::num::NonZeroUsize;
use std::sync::{Arc, OnceLock, Weak};

use lru::LruCache;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use serde_json::Value;

use crate::codec::color::Number;
use crate::codec::streams;
use crate::source::io::Part;
use crate::source::{Place, Prefetched, SampleType, zeroed};
use crate::{Error, Predictor, Result, TileCoding};

const MAX_DIMENSIONS: usize = 8;
const MAX_CHUNK_BYTES: u64 = 1 << 30;
const MAX_CHUNKS_IN_SHARD: u64 = 1 << 20;
/// One prefetch takes chunks that decode to at most this much.
const PREFETCH_BYTES: usize = 64 << 20;
const INDICES_KEPT: NonZeroUsize = NonZeroUsize::new(64).unwrap();

/// A step from bytes to bytes.
#[derive(Clone, Copy, PartialEq)]
enum Step {
    Blosc,
    Gzip,
    Zlib,
    Zstd,
    Crc32c,
}

impl Step {
    const NAMES: [(&str, Self); 5] = [
        ("blosc", Self::Blosc),
        ("gzip", Self::Gzip),
        ("zlib", Self::Zlib),
        ("zstd", Self::Zstd),
        ("crc32c", Self::Crc32c),
    ];

    fn named(name: &str) -> Result<Self, String> {
        let known =
            Self::NAMES.iter().find(|known| known.0 == name.trim_start_matches("numcodecs."));
        known.map(|known| known.1).ok_or_else(|| {
            format!("the codec {name} cannot be read: write it again with blosc, zstd or gzip")
        })
    }

    /// The result has at most `most` bytes.
    fn undo(self, mut data: Vec<u8>, most: usize) -> Result<Vec<u8>, String> {
        if self == Self::Crc32c {
            let (body, sum) = data.split_last_chunk().ok_or("it has no checksum")?;
            if crc32c::crc32c(body) != u32::from_le_bytes(*sum) {
                return Err("its checksum is wrong".into());
            }
            data.truncate(data.len() - 4);
            return Ok(data);
        }
        let mut out = zeroed(most as u64).map_err(|error| error.to_string())?;
        let len = match self {
            Self::Zlib => streams::unzlib(&data, &mut out)?,
            Self::Zstd => streams::unzstd(&data, &mut out)?,
            Self::Gzip => {
                out.clear();
                let mut stream = flate2::read::MultiGzDecoder::new(&data[..]).take(most as u64);
                stream.read_to_end(&mut out).map_err(|error| error.to_string())?
            }
            _ => {
                let len = blusc::api::blosc1_cbuffer_validate(&data, data.len())
                    .ok()
                    .filter(|&len| len <= most);
                let written = len.map(|len| blusc::api::blosc1_decompress(&data, &mut out[..len]));
                let len = written.and_then(|len| usize::try_from(len).ok());
                len.and_then(|len| mend_bitshuffle(&data, out.get_mut(..len)?).map(|()| len))
                    .ok_or("its blosc data is wrong")?
            }
        };
        out.truncate(len);
        Ok(out)
    }
}

/// Blosc 1 shuffles no bits in a block whose count of elements is not a multiple of 8, but the decoder
/// unshuffles it all the same. This undoes that.
fn mend_bitshuffle(stored: &[u8], decoded: &mut [u8]) -> Option<()> {
    const ONLY_BITSHUFFLE: u8 = 0b100;
    let &[version, _, flags, size, _, _, _, _, a, b, c, d] = stored.first_chunk()?;
    let (size, block_bytes) = (usize::from(size), u32::from_le_bytes([a, b, c, d]) as usize);
    if version <= 2 && flags & 0b111 == ONLY_BITSHUFFLE && (1..=block_bytes).contains(&size) {
        for block in decoded.chunks_mut(block_bytes).filter(|block| block.len() / size % 8 != 0) {
            let unshuffled = block.to_vec();
            blusc::filters::bitshuffle(size, block.len(), &unshuffled, block).ok()?;
        }
    }
    Some(())
}

/// The stored bytes of a chunk, unless it was never written.
type Coded = Option<Vec<u8>>;

/// Many chunks in one file, with an index of their offsets and lengths.
struct Shards {
    /// How many chunks a shard has along each dimension.
    counts: Vec<u64>,
    has_index_at_end: bool,
    has_checksum: bool,
    /// By the shard's key. One that does not exist has an empty index.
    indices: Mutex<LruCache<String, Arc<Vec<u8>>>>,
}

pub(super) struct Array {
    place: Place,
    pub shape: Vec<u64>,
    /// The shape of what is decoded at once, which is an inner chunk if there are shards.
    pub chunk: Vec<u64>,
    /// The dimensions of a stored chunk, the slowest first.
    order: Vec<usize>,
    pub number: Number,
    pub sample_type: SampleType,
    is_big_endian: bool,
    pub fill: f64,
    /// In the order in which they were applied.
    steps: Vec<Step>,
    key_prefix: &'static str,
    /// Zarr 2 need not say which it is. It is then known from the first chunk that is found.
    key_separator: OnceLock<&'static str>,
    shards: Option<Shards>,
    /// Each lasts as long as whoever asked for it keeps it.
    prefetched: Mutex<FxHashMap<Vec<u64>, Weak<Coded>>>,
}

fn numbers(list: &Value) -> Option<Vec<u64>> {
    list.as_array()?.iter().map(Value::as_u64).collect()
}

/// Reads NumPy's codes, such as `<u2`, and Zarr 3's names, such as `uint16`.
fn number_type(name: &str) -> Option<(Number, usize)> {
    let digits = name.trim_start_matches(|c: char| !c.is_ascii_digit());
    let size = digits.parse::<u8>().map_or(1, usize::from);
    let (number, bits) = match name.strip_suffix(digits)?.trim_start_matches(['<', '>', '|']) {
        "u" | "b" | "bool" => (Number::Unsigned, 8 * size),
        "i" => (Number::Signed, 8 * size),
        "f" => (Number::Float, 8 * size),
        "uint" => (Number::Unsigned, size),
        "int" => (Number::Signed, size),
        "float" => (Number::Float, size),
        _ => return None,
    };
    (8 * SampleType::holding(number, bits).bytes() == bits).then_some((number, bits))
}

fn product(sides: &[u64]) -> u64 {
    sides.iter().fold(1, |product, &side| product.saturating_mul(side))
}

impl Array {
    /// `description` is its `.zarray` or its `zarr.json`.
    pub fn new(place: Place, description: &Value) -> Result<Self> {
        let name = place.name();
        Self::describe(place, description).map_err(|reason| Error::file(name, reason))
    }

    fn describe(place: Place, description: &Value) -> Result<Self, String> {
        let is_version_3 = description["zarr_format"] == 3;
        let type_name = description[if is_version_3 { "data_type" } else { "dtype" }]
            .as_str()
            .unwrap_or_default();
        let (number, bits) = number_type(type_name)
            .ok_or_else(|| format!("samples of type {type_name} cannot be read"))?;
        let shape = numbers(&description["shape"]).unwrap_or_default();
        let (chunk, separator) = match is_version_3 {
            true => (
                &description["chunk_grid"]["configuration"]["chunk_shape"],
                &description["chunk_key_encoding"]["configuration"]["separator"],
            ),
            false => (&description["chunks"], &description["dimension_separator"]),
        };
        let has_new_keys = is_version_3 && description["chunk_key_encoding"]["name"] != "v2";
        let fill = &description["fill_value"];
        let mut array = Self {
            place,
            order: (0..shape.len()).collect(),
            shape,
            chunk: numbers(chunk).unwrap_or_default(),
            number,
            sample_type: SampleType::holding(number, bits),
            is_big_endian: type_name.starts_with('>'),
            fill: fill
                .as_f64()
                .or(fill.as_bool().map(f64::from))
                .or_else(|| fill.as_str()?.parse().ok())
                .unwrap_or(0.0),
            steps: Vec::new(),
            key_prefix: if has_new_keys { "c" } else { "" },
            key_separator: match separator.as_str() {
                None if !is_version_3 => OnceLock::new(),
                Some("/") => "/".into(),
                None if has_new_keys => "/".into(),
                _ => ".".into(),
            },
            shards: None,
            prefetched: Mutex::default(),
        };
        array.check_shapes()?;
        if is_version_3 {
            array.add_codecs(&description["codecs"])?;
        } else {
            let filters = description["filters"].as_array().into_iter().flatten();
            let codecs = filters
                .chain([&description["compressor"]])
                .filter_map(|codec| codec["id"].as_str());
            array.steps = codecs.map(Step::named).collect::<Result<_, _>>()?;
            if description["order"] == "F" {
                array.order.reverse();
            }
        }
        match product(&array.chunk).saturating_mul(bits as u64 / 8) <= MAX_CHUNK_BYTES {
            true => Ok(array),
            false => Err("its chunks are over 1 GiB".into()),
        }
    }

    fn check_shapes(&self) -> Result<(), String> {
        let is_sound = (2..=MAX_DIMENSIONS).contains(&self.shape.len())
            && self.chunk.len() == self.shape.len()
            && self
                .shape
                .iter()
                .chain(&self.chunk)
                .all(|side| (1..=u32::MAX.into()).contains(side));
        if is_sound {
            Ok(())
        } else {
            Err(format!(
                "an array of {:?} in chunks of {:?} is not a picture",
                self.shape, self.chunk
            ))
        }
    }

    fn add_codecs(&mut self, codecs: &Value) -> Result<(), String> {
        let codecs = codecs.as_array().map(Vec::as_slice).unwrap_or_default();
        for codec in codecs {
            let settings = &codec["configuration"];
            match codec["name"].as_str().or(codec.as_str()).unwrap_or_default() {
                "bytes" => self.is_big_endian = settings["endian"] == "big",
                "transpose" => {
                    let order = numbers(&settings["order"]).unwrap_or_default();
                    let is_permutation = order.len() == self.order.len()
                        && (0..order.len() as u64).all(|axis| order.contains(&axis));
                    let order = is_permutation
                        .then(|| order.iter().map(|&axis| self.order[axis as usize]).collect());
                    self.order = order.ok_or("its transposition is damaged")?;
                }
                "sharding_indexed" if codecs.len() == 1 && self.shards.is_none() => {
                    self.add_shards(settings)?
                }
                "sharding_indexed" => {
                    return Err(
                        "shards cannot be read within another codec: write it again without".into(),
                    );
                }
                name => self.steps.push(Step::named(name)?),
            }
        }
        Ok(())
    }

    fn add_shards(&mut self, settings: &Value) -> Result<(), String> {
        let shard = std::mem::replace(
            &mut self.chunk,
            numbers(&settings["chunk_shape"]).unwrap_or_default(),
        );
        self.check_shapes()?;
        let counts: Vec<_> = shard
            .iter()
            .zip(&self.chunk)
            .map(|(outer, inner)| if outer % inner == 0 { outer / inner } else { 0 })
            .collect();
        let index_codecs = || settings["index_codecs"].as_array().into_iter().flatten();
        let is_usual = |codec: &Value| {
            codec["name"] == "crc32c"
                || (codec["name"] == "bytes" && codec["configuration"]["endian"] != "big")
        };
        if !(1..=MAX_CHUNKS_IN_SHARD).contains(&product(&counts)) || !index_codecs().all(is_usual) {
            return Err(format!(
                "a shard must have 1 to {MAX_CHUNKS_IN_SHARD} whole chunks, and a little-endian index"
            ));
        }
        self.shards = Some(Shards {
            counts,
            has_index_at_end: settings["index_location"] != "start",
            has_checksum: index_codecs().any(|codec| codec["name"] == "crc32c"),
            indices: LruCache::sparse(INDICES_KEPT).into(),
        });
        self.add_codecs(&settings["codecs"])
    }

    pub fn compression(&self) -> String {
        let names = Step::NAMES
            .iter()
            .filter(|(_, step)| *step != Step::Crc32c && self.steps.contains(step));
        let name = names.map(|known| known.0).next().unwrap_or("none");
        if self.shards.is_some() { format!("{name}, in shards") } else { name.into() }
    }

    pub fn chunk_bytes(&self) -> usize {
        product(&self.chunk) as usize * self.sample_type.bytes()
    }

    /// How many samples of a decoded chunk lie between two that are neighbours along a dimension.
    pub fn stride(&self, dimension: usize) -> usize {
        let faster = self.order.iter().rev().take_while(|&&other| other != dimension);
        faster.map(|&other| self.chunk[other] as usize).product()
    }

    /// How a GPU could decode a chunk of grey texels, if it could.
    pub fn coding(&self) -> Option<TileCoding> {
        let coding = match self.steps[..] {
            [] => TileCoding::uncompressed(1),
            [Step::Zlib] => TileCoding::deflate(1, Predictor::None),
            _ => return None,
        };
        Some(if self.is_big_endian { coding.big_endian() } else { coding })
    }

    fn key(&self, index: impl Iterator<Item = u64>, separator: &str) -> String {
        let prefix = Some(self.key_prefix.to_string()).filter(|prefix| !prefix.is_empty());
        prefix.into_iter().chain(index.map(|at| at.to_string())).collect::<Vec<_>>().join(separator)
    }

    fn damaged(&self, index: &[u64], reason: String) -> Error {
        Error::file(self.place.name(), format!("chunk {index:?} is damaged: {reason}"))
    }

    /// Fetches some chunks all at once, for reads of them to come.
    pub fn prefetch(&self, mut indices: Vec<Vec<u64>>) -> Prefetched {
        indices.truncate(PREFETCH_BYTES / self.chunk_bytes());
        // Otherwise every request would fetch its shard's index.
        let first = indices
            .first()
            .filter(|_| self.shards.is_some())
            .and_then(|first| Some((first.clone(), Arc::new(self.read_coded(first).ok()?))));
        let rest = indices.split_off(usize::from(first.is_some()));
        let mut chunks = crate::parallel::in_flight(rest, |index| {
            Some((index.clone(), Arc::new(self.read_coded(&index).ok()?)))
        });
        chunks.extend(first);
        let mut prefetched = self.prefetched.lock();
        prefetched.retain(|_, chunk| chunk.strong_count() > 0);
        prefetched
            .extend(chunks.iter().map(|(index, chunk)| (index.clone(), Arc::downgrade(chunk))));
        Box::new(chunks)
    }

    pub fn read_coded(&self, index: &[u64]) -> Result<Coded> {
        if let Some(chunk) = self.prefetched.lock().get(index).and_then(Weak::upgrade) {
            return Ok(Option::clone(&chunk));
        }
        let most = 2 * self.chunk_bytes() as u64 + (1 << 16);
        let Some(shards) = &self.shards else {
            for separator in self.key_separator.get().map_or(&[".", "/"][..], std::slice::from_ref)
            {
                let file = self.place.child(&self.key(index.iter().copied(), separator))?;
                if let Some(bytes) = file.read(&Part::Whole, most)? {
                    let _ = self.key_separator.set(separator);
                    return Ok(Some(bytes));
                }
            }
            return Ok(None);
        };
        let steps = || index.iter().zip(&shards.counts);
        let key = self
            .key(steps().map(|(at, count)| at / count), self.key_separator.get().unwrap_or(&"."));
        let (file, known) = (self.place.child(&key)?, shards.indices.lock().get(&key).cloned());
        let table = match known {
            Some(table) => table,
            None => {
                let len = 16 * product(&shards.counts) + 4 * u64::from(shards.has_checksum);
                let part =
                    if shards.has_index_at_end { Part::Last(len) } else { Part::Range(0..len) };
                let table = match file.read(&part, len)? {
                    Some(table) if table.len() as u64 != len => {
                        Err("its shard is truncated".into())
                    }
                    Some(table) if shards.has_checksum => Step::Crc32c.undo(table, 0),
                    table => Ok(table.unwrap_or_default()),
                };
                let table = Arc::new(table.map_err(|reason| self.damaged(index, reason))?);
                shards.indices.lock().put(key, table.clone());
                table
            }
        };
        let entry = steps().fold(0, |entry, (at, count)| entry * count + at % count) as usize;
        match table
            .as_chunks()
            .0
            .as_chunks()
            .0
            .get(entry)
            .map(|pair: &[[u8; 8]; 2]| pair.map(u64::from_le_bytes))
        {
            None | Some([u64::MAX, u64::MAX]) => Ok(None),
            Some([offset, len])
                if (1..=most).contains(&len) && offset.checked_add(len).is_some() =>
            {
                let bytes = file.read(&Part::Range(offset..offset + len), len)?;
                bytes.map(Some).ok_or_else(|| self.damaged(index, "its shard has gone".into()))
            }
            Some(_) => Err(self.damaged(index, "its shard's index is wrong".into())),
        }
    }

    /// The samples of a chunk in the machine's byte order, unless it was never written.
    pub fn read(&self, index: &[u64]) -> Result<Option<Vec<u8>>> {
        let Some(mut bytes) = self.read_coded(index)? else { return Ok(None) };
        let len = self.chunk_bytes();
        for (applied_before, step) in self.steps.iter().enumerate().rev() {
            let most = if applied_before == 0 { len + 1 } else { 2 * len + (1 << 16) };
            bytes = step.undo(bytes, most).map_err(|reason| self.damaged(index, reason))?;
        }
        if bytes.len() != len {
            return Err(self.damaged(index, format!("it does not hold {len} bytes")));
        } else if self.is_big_endian {
            bytes.chunks_mut(self.sample_type.bytes()).for_each(<[u8]>::reverse);
        }
        Ok(Some(bytes))
    }
}

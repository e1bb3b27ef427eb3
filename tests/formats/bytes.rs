//! How many requests a distant file takes.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use miptail::{ByteSource, Hints, OpenOptions, Region, Result, Sampler};
use parking_lot::Mutex;

use crate::tiff_file::{Storage, file};
use crate::{noise, streamer, unit};

pub type Reads = Arc<Mutex<Vec<Range<u64>>>>;

/// Lists its reads.
pub struct Counted(Vec<u8>, Reads, bool);

impl Counted {
    pub fn new(bytes: Vec<u8>, is_distant: bool) -> (Self, Reads) {
        let reads = Reads::default();
        (Self(bytes, reads.clone(), is_distant), reads)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }
}

impl ByteSource for Counted {
    fn size(&self) -> u64 {
        self.0.size()
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        self.1.lock().push(offset..offset + out.len() as u64);
        self.0.read_at(offset, out)
    }

    fn is_distant(&self) -> bool {
        self.2
    }
}

/// Two levels of noise, the second as small as a tail, so that no pass over the first is needed.
pub fn pyramid(chunk: [u32; 2], width: u32) -> Vec<u8> {
    let level = |size| {
        Storage { size, chunk, compression: 1, ..Storage::RGB }
            .page(2, |at, c| (noise(at, c) as u8).into())
    };
    file([level([width, 256]), level([width / 16, 16]).with(254, [1])])
}

#[test]
fn neighbouring_ranges_are_merged_up_to_a_cap() {
    // 64 tiles in two loads; then strips of 3 MiB, no two of which fit in one request.
    for (chunk, width, most_requests, largest) in
        [([128, 64], 2048, 3, 1 << 20), ([0, 64], 16384, 6, 4 << 20)]
    {
        let (bytes, reads) = Counted::new(pyramid(chunk, width), true);
        let source = OpenOptions::new().open_bytes("far", bytes).unwrap();
        assert!(reads.lock().drain(..).count() <= 4, "opening");
        let mut streamer = streamer();
        let id = streamer.add_with(source, Sampler::point().raw(), Hints::HIGH_BANDWIDTH).unwrap();
        streamer.read(id, 8, Region::new(0, 0, 1, 1)).unwrap();
        reads.lock().clear();
        let region = Region::new(0, 0, 2048, 256);
        streamer.request(id, 0, region).unwrap();
        for (at, color) in region.positions().zip(streamer.read(id, 0, region).unwrap()) {
            assert!((color[2] - unit(at, 2)).abs() < 1e-6);
        }
        let reads = reads.lock();
        assert!(
            reads.len() <= most_requests
                && reads.iter().all(|read| read.end - read.start <= largest),
            "{reads:?}"
        );
    }
}

#[test]
fn a_turned_file_takes_no_more_requests_than_an_upright_one() {
    let requests = |orientation: u64| {
        let storage = Storage { size: [512, 512], chunk: [64, 64], compression: 1, ..Storage::RGB };
        let page = storage.page(2, |at, c| (noise(at, c) as u8).into()).with(274, [orientation]);
        let (bytes, reads) = Counted::new(file([page]), true);
        let source = OpenOptions::new().open_bytes("far", bytes).unwrap();
        reads.lock().clear();
        let tiles: Vec<_> = (0..8).map(|x| Region::new(64 * x, 128, 64, 64)).collect();
        let _prefetched = source.prefetch(0, &tiles);
        tiles.iter().for_each(|&tile| source.read(0, tile, &mut [0; 64 * 64 * 4]).unwrap());
        reads.lock().len()
    };
    assert_eq!(requests(3), requests(1));
}

/// Its reads fail while the flag is set, as when a connection is reset.
struct Interrupted(Vec<u8>, Arc<AtomicBool>);

impl ByteSource for Interrupted {
    fn size(&self) -> u64 {
        self.0.size()
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        if self.1.load(Relaxed) {
            return Err(std::io::Error::from(std::io::ErrorKind::ConnectionReset).into());
        }
        self.0.read_at(offset, out)
    }
}

#[test]
fn no_reader_takes_a_reset_connection_for_a_damaged_file() {
    let encoded = |format| {
        let mut bytes = std::io::Cursor::new(Vec::new());
        image::RgbImage::new(16, 16).write_to(&mut bytes, format).unwrap();
        bytes.into_inner()
    };
    use image::ImageFormat::{Jpeg, Png, Tiff, WebP};
    for format in [Png, Jpeg, Tiff, WebP] {
        let is_down = Arc::new(AtomicBool::new(false));
        let bytes = Interrupted(encoded(format), is_down.clone());
        let source = OpenOptions::new().open_bytes("far", bytes).unwrap();
        let read = || source.read(0, Region::new(0, 0, 16, 16), &mut [0; 16 * 16 * 4]);
        is_down.store(true, Relaxed);
        let error = read().unwrap_err();
        assert!(error.is_transient(), "{format:?}: {error}");
        is_down.store(false, Relaxed);
        read().unwrap();
    }
}

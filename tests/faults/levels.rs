//! Making the levels that a source lacks: once, on all workers, and only when needed.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use miptail::{
    Config, Cpu, Extent, Format, Region, Sampler, SourceInfo, Streamer, TextureDesc, TileSource,
    Waited,
};

use crate::scripted::{Gate, Scripted, unmipped};
use crate::{FOREVER, streamer};

/// A source, and the number of texels that have been read from it.
fn counted(info: SourceInfo) -> (impl TileSource, Arc<AtomicU64>) {
    let texels = Arc::new(AtomicU64::new(0));
    let own = texels.clone();
    let count = move |_, region: Region| {
        own.fetch_add(region.extent().texels(), SeqCst);
        Ok(())
    };
    (Scripted(info, count), texels)
}

#[test]
fn all_workers_share_the_pass_that_makes_a_tail() {
    let mut streamer = Streamer::new(Cpu::new(), Config::default().workers(8)).unwrap();
    let gate = Gate::default();
    let id = streamer.add(gate.source(unmipped(4096, 256)), Sampler::point()).unwrap();
    streamer.request(id, 12, Region::new(0, 0, 1, 1)).unwrap();
    gate.wait_for_arrivals(8);
    gate.open();
    assert_eq!(streamer.read(id, 12, Region::new(0, 0, 1, 1)).unwrap(), [[1.0; 4]]);
    assert_eq!(gate.arrivals(), 256);
}

#[test]
fn a_tail_takes_about_one_pass_whatever_the_shape_of_the_stored_tiles() {
    let shapes = [
        ([16384, 1024], [16384, 16]),
        ([12001, 1403], [12001, 1]),
        ([9000, 2000], [9000, 333]),
        ([1500, 11000], [1500, 7]),
        ([4100, 4100], [240, 240]),
        ([4096, 4096], [2048, 2048]),
    ];
    for ([width, height], [across, down]) in shapes {
        // Each picture is four times the host cache.
        let config = Config::default().host_cache(16 << 20).workers(4);
        let mut streamer = Streamer::new(Cpu::new(), config).unwrap();
        let desc = TextureDesc::new(width, height, Format::RGBA8);
        let (source, texels) = counted(SourceInfo::new(desc).tiled(Extent::new(across, down)));
        let id = streamer.add(source, Sampler::point()).unwrap();
        let last = streamer.read(id, desc.levels() - 1, Region::new(0, 0, 1, 1)).unwrap();
        let passes = texels.load(SeqCst) as f64 / desc.extent().texels() as f64;
        assert!(last == [[1.0; 4]] && passes < 1.5, "{passes} passes in {across} x {down}");
    }
}

#[test]
fn an_offline_render_of_one_texel_reads_only_its_tile() {
    let mut streamer = streamer();
    let (source, texels) = counted(unmipped(1 << 18, 256));
    let id = streamer.add(source, Sampler::point()).unwrap();
    let pass = |streamer: &mut Streamer<Cpu>, items: &[u32]| {
        let frame = streamer.begin_frame()?;
        let is_exact = frame.fetch(id, 0, [5000, 5000, 0]).exact;
        frame.finish().map(|_| if is_exact { Vec::new() } else { items.to_vec() })
    };
    streamer.until_exact(1, pass).unwrap();
    assert_eq!(texels.load(SeqCst), 256 * 256);
}

#[test]
fn a_request_for_level_0_does_not_wait_for_the_tail_of_a_huge_picture() {
    let mut streamer = streamer();
    let id = streamer.add(counted(unmipped(1 << 18, 256)).0, Sampler::point()).unwrap();
    streamer.request(id, 0, Region::new(5000, 5000, 300, 300)).unwrap();
    assert_eq!(streamer.wait(FOREVER).unwrap(), Waited::Resident);
    assert_eq!(streamer.read(id, 0, Region::new(99_000, 0, 1, 1)).unwrap(), [[1.0; 4]]);
}

#[test]
fn a_pass_goes_on_through_reads_that_fail_now_and_then() {
    let (mut streamer, reads) = (streamer(), AtomicU64::new(0));
    let flaky = Scripted(unmipped(4096, 256), move |_, _| match reads.fetch_add(1, SeqCst) % 30 {
        29 => Err(miptail::Error::transient("503")),
        _ => Ok(()),
    });
    let id = streamer.add(flaky, Sampler::point()).unwrap();
    assert_eq!(streamer.read(id, 12, Region::new(0, 0, 1, 1)).unwrap(), [[1.0; 4]]);
    assert!(streamer.take_errors().is_empty());
}

#[test]
fn waiting_for_a_pin_brings_the_tail_of_a_large_picture_and_a_ticket_starts_no_pass() {
    let (mut streamer, (source, texels)) = (streamer(), counted(unmipped(5000, 256)));
    let (id, region) = (streamer.add(source, Sampler::point()).unwrap(), Region::new(0, 0, 1, 1));
    streamer.request_with_ticket(id, 0, region).unwrap().wait(FOREVER);
    streamer.wait(FOREVER).unwrap();
    assert_eq!(texels.load(SeqCst), 256 * 256);
    let _pin = streamer.pin(id, 0, region).unwrap();
    assert_eq!(streamer.wait(FOREVER).unwrap(), Waited::Resident);
    assert_eq!(streamer.begin_frame().unwrap().fetch(id, 0, [4000, 4000, 0]).color, [1.0; 4]);
}

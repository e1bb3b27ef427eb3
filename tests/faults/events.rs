//! What a host's `tracing` subscriber is told.

use std::fmt::Debug;

use miptail::{Error, Format, Region, Result, Sampler, SourceInfo, TextureDesc, TileSource};
use parking_lot::Mutex;
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};

/// Those of other tests too, since a subscriber for all threads is the whole process's.
static LINES: Mutex<Vec<String>> = Mutex::new(Vec::new());

struct Log;

impl tracing::Subscriber for Log {
    fn enabled(&self, event: &tracing::Metadata<'_>) -> bool {
        event.target().starts_with("miptail")
    }

    fn event(&self, event: &tracing::Event<'_>) {
        let mut line = event.metadata().level().to_string();
        event
            .record(&mut |field: &Field, value: &dyn Debug| line += &format!(" {field}={value:?}"));
        LINES.lock().push(line);
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

struct Unreadable;

impl TileSource for Unreadable {
    fn info(&self) -> SourceInfo {
        SourceInfo::new(TextureDesc::new(13, 11, Format::RGBA8))
    }

    fn read(&self, _: u32, _: Region, _: &mut [u8]) -> Result<()> {
        Err(Error::other("it is on fire"))
    }
}

#[test]
fn a_failed_load_is_one_warning_that_names_its_texture() {
    tracing::subscriber::set_global_default(Log).unwrap();
    let mut streamer = crate::streamer();
    let id = streamer.add(Unreadable, Sampler::point()).unwrap();
    streamer.set_name(id, "kiln").unwrap();
    let error = streamer.read(id, 0, Region::new(0, 0, 1, 1)).unwrap_err();
    assert!(error.to_string().starts_with("kiln, level 0"), "{error}");
    drop(streamer);
    let lines = LINES.lock();
    let count = |words: &[&str]| {
        lines.iter().filter(|line| words.iter().all(|word| line.contains(word))).count()
    };
    assert_eq!(count(&["DEBUG", "texture added", "13x11"]), 1, "{lines:#?}");
    assert_eq!(count(&["DEBUG", "on fire"]), 2, "{lines:#?}");
    assert_eq!(count(&["WARN", "kiln", "on fire"]), 1, "{lines:#?}");
}

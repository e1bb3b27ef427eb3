//! `info --check`: reads every stored tile.

use std::path::Path;
use std::sync::Arc;

use indicatif::ProgressBar;
use miptail::{Extent, Region, StoredLevel, TileSource};
use parking_lot::Mutex;

use crate::Result;
use crate::reading::{Opened, Reading};
use crate::work::Work;

/// At most this many different errors are listed.
const MOST_ERRORS: usize = 1000;
/// A level that has no tiles is read in pieces of this size.
const PIECE: Extent = Extent::new(1024, 1024);
/// A distant file is fetched in groups of tiles that decode to this much.
const GROUP_BYTES: u64 = 96 << 20;

#[derive(Default)]
pub struct Report {
    pub tiles: u64,
    pub failures: u64,
    pub errors: Vec<String>,
}

impl Report {
    fn add(&mut self, outcome: miptail::Result<()>, whose: &str) {
        self.tiles += 1;
        let Err(error) = outcome else { return };
        self.failures += 1;
        let text = format!("{whose}{error}");
        if self.errors.len() < MOST_ERRORS && !self.errors.contains(&text) {
            self.errors.push(text);
        }
    }
}

pub fn run(opened: &Opened, file: &Path, reading: &Reading, work: &Work) -> Result<Report> {
    let checker =
        Checker { report: Mutex::default(), bar: work.progress("tiles")?, threads: work.threads() };
    match opened {
        Opened::Set(members) => members.iter().for_each(|(_, source)| checker.source(source, "")),
        Opened::One(source) => {
            checker.source(source, "");
            let metadata = source.metadata();
            let others = (0..metadata.pictures.len())
                .filter(|&index| reading.picture.is_none() && index != metadata.picture);
            for index in others {
                let (options, whose) =
                    (reading.access()?.picture(index), format!("picture {index}: "));
                // A part of an EXR need have no channels that make a picture, and any one of them takes all its bytes.
                let prefix = format!("{}.", metadata.pictures[index].name);
                let channel = metadata.channels.iter().find(|name| name.starts_with(&prefix));
                match options.channels(channel).open(file) {
                    Ok(other) => checker.source(&other, &whose),
                    Err(error) => checker.report.lock().add(Err(error), &whose),
                }
            }
        }
    }
    Ok(checker.report.into_inner())
}

struct Checker {
    report: Mutex<Report>,
    bar: ProgressBar,
    threads: usize,
}

impl Checker {
    fn source(&self, source: &Arc<dyn TileSource>, whose: &str) {
        let info = source.info();
        for (index, &StoredLevel { extent, tile, is_in_order, .. }) in
            (0..).zip(info.stored_levels())
        {
            let tile = tile.unwrap_or(PIECE);
            let grid = Region::new(
                0,
                0,
                extent.width.div_ceil(tile.width),
                extent.height.div_ceil(tile.height),
            )
            .with_depth(0, extent.depth.div_ceil(tile.depth));
            self.bar.set_length(self.bar.position() + grid.extent().texels());
            let mut regions = grid.positions().map(|[x, y, z]| {
                let region = Region::new(x * tile.width, y * tile.height, tile.width, tile.height);
                region.with_depth(z * tile.depth, tile.depth).intersect(extent.into())
            });
            let count = (GROUP_BYTES / info.desc().format().bytes_for(tile)).min(1 << 14) as usize;
            while let group = regions.by_ref().take(count.max(4 * self.threads)).collect::<Vec<_>>()
                && !group.is_empty()
            {
                let _fetched = source.prefetch(index, &group);
                self.tiles(
                    source,
                    index,
                    &group,
                    if is_in_order { 1 } else { self.threads },
                    whose,
                );
            }
        }
    }

    fn tiles(
        &self,
        source: &Arc<dyn TileSource>,
        level: u32,
        regions: &[Region],
        threads: usize,
        whose: &str,
    ) {
        let (desc, queue) = (source.info().desc(), Mutex::new(regions.iter()));
        let drain = || {
            let mut texels = Vec::new();
            while let Some(&region) = { queue.lock().next() } {
                texels.resize(desc.format().bytes_for(region.extent()) as usize, 0);
                let layer = if desc.extent().depth > 1 {
                    format!("{whose}layer {}: ", region.z)
                } else {
                    whose.into()
                };
                let outcome = source.read(level, region, &mut texels);
                self.report.lock().add(outcome, &layer);
                self.bar.inc(1);
            }
        };
        std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(drain))));
    }
}

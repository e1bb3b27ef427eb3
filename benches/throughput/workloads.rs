//! The workloads that every backend runs. Each checks the texels that it streamed.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use miptail::{Backend, Config, Extent, OpenOptions, Region, Sampler, Streamer, TextureId, Waited};
use zune_jpeg::zune_core::{bytestream::ZCursor, colorspace::ColorSpace, options::DecoderOptions};

use crate::sources::{InRam, Noise};
use crate::{Measured, Result};

pub const WIDTH: u32 = 32768;
pub const HEIGHT: u32 = 16384;
pub const LIMIT: Duration = Duration::from_secs(60);

/// Laid out as in `kernels.cu`.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Probe {
    pub id: TextureId,
    pub uv: [f32; 2],
}

/// One texel of each of some tiles, and what it should be.
pub struct View {
    pub probes: Vec<Probe>,
    pub expected: Vec<u32>,
}

pub type Workload<D> = (&'static str, fn(&mut Bench<D>) -> Result<Measured>);

pub trait Device: Sized {
    type Backend: Backend;

    /// Counts of tiles are divided by this.
    const SCALE: u32;

    fn name(&self) -> Result<String>;
    fn backend_name(&self) -> &'static str;
    fn backend(&self) -> Result<Self::Backend>;
    /// Runs a frame to its end. Gives each probe's colour, or 0, and the time spent in miptail's calls.
    fn touch(
        &mut self,
        streamer: &mut Streamer<Self::Backend>,
        probes: &[Probe],
    ) -> Result<(Vec<u32>, Duration)>;
    /// The most tiles a second that could be put in place, in rows this long, and what limits that.
    fn fill_ceiling(&mut self, noise: &Noise, row: u32) -> Result<(f64, String)>;
    /// The least milliseconds for `count` textures of 4096², if there is such a floor.
    fn open_ceiling(&mut self, count: u32) -> Result<Option<f64>>;
    /// How much longer the driver alone takes over ten times `count` textures, and in which calls.
    fn driver_growth(&mut self, _count: u32) -> Result<Option<(f64, String)>> {
        Ok(None)
    }
    fn own_workloads() -> Vec<Workload<Self>>;
}

pub fn all<D: Device>() -> Vec<Workload<D>> {
    let from_ram: [Workload<D>; 5] = [
        ("cold-fill", Bench::cold_fill),
        ("scattered-fill", Bench::scattered_fill),
        ("churn", Bench::churn),
        ("miss-latency", Bench::miss_latency),
        ("idle-frame", Bench::idle_frame),
    ];
    let mut all = crate::from_files::all();
    all.extend(from_ram);
    all.extend(D::own_workloads());
    all.push(("many-textures", Bench::many_textures));
    all.push(("tenfold", Bench::tenfold));
    all.push(("huge-open", Bench::huge_open));
    all.push(("disk-jpeg", Bench::disk_jpeg));
    all
}

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

pub fn quantile(mut values: Vec<f64>, share: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values[((values.len() - 1) as f64 * share).round() as usize]
}

pub fn median(runs: u32, measure: impl FnMut(u32) -> Result<f64>) -> Result<f64> {
    Ok(quantile((0..runs).map(measure).collect::<Result<_>>()?, 0.5))
}

/// Seconds for all cores to get through `count` items, each with a buffer of its own.
pub fn on_all_cores(count: usize, work: impl Fn(usize, &mut [u8]) + Sync) -> f64 {
    let (next, started) = (AtomicUsize::new(0), Instant::now());
    let drain = || {
        let mut buffer = vec![0; 256 << 10];
        std::iter::repeat_with(|| next.fetch_add(1, Relaxed))
            .take_while(|&i| i < count)
            .for_each(|i| work(i, &mut buffer));
    };
    std::thread::scope(|scope| (0..cores()).for_each(|_| drop(scope.spawn(drain))));
    started.elapsed().as_secs_f64()
}

pub fn shuffled_tiles(seed: u32) -> Vec<u32> {
    let mut tiles: Vec<_> = (0..WIDTH / 128 * (HEIGHT / 128)).collect();
    fastrand::Rng::with_seed(seed.into()).shuffle(&mut tiles);
    tiles
}

pub struct Bench<D> {
    pub device: D,
    pub noise: Arc<Noise>,
    /// Where the files that are streamed are kept.
    pub folder: std::path::PathBuf,
}

impl<D: Device> Bench<D> {
    pub fn streamer(&self, budget_mib: u64) -> Result<Streamer<D::Backend>> {
        Ok(Streamer::new(
            self.device.backend()?,
            Config::default().device_budget(budget_mib << 20),
        )?)
    }

    /// A streamer with the large texture, untouched.
    pub fn large(&self, budget_mib: u64) -> Result<(Streamer<D::Backend>, TextureId)> {
        let mut streamer = self.streamer(budget_mib)?;
        let id = streamer.add(InRam::new(&self.noise, WIDTH, HEIGHT), Sampler::point())?;
        Ok((streamer, id))
    }

    /// Tiles of the large texture, numbered row by row.
    pub fn view(&self, id: TextureId, tiles: impl IntoIterator<Item = u32>) -> View {
        let probe = |tile: u32| {
            let (x, y) = (
                tile % (WIDTH / 128) * 128 + 1 + tile % 125,
                tile / (WIDTH / 128) * 128 + 1 + tile % 113,
            );
            (
                Probe {
                    id,
                    uv: [(x as f32 + 0.5) / WIDTH as f32, (y as f32 + 0.5) / HEIGHT as f32],
                },
                self.noise.row(0, x, y)[0],
            )
        };
        let (probes, expected) = tiles.into_iter().map(probe).unzip();
        View { probes, expected }
    }

    /// Seconds until a frame samples all of a view exactly.
    pub fn settle(&mut self, streamer: &mut Streamer<D::Backend>, view: &View) -> Result<f64> {
        let started = Instant::now();
        loop {
            let (colors, _) = self.device.touch(streamer, &view.probes)?;
            if !colors.contains(&0) {
                let seconds = started.elapsed().as_secs_f64();
                return if colors == view.expected {
                    Ok(seconds)
                } else {
                    Err("wrong texels".into())
                };
            } else if streamer.wait(LIMIT)? == Waited::Failed || started.elapsed() > LIMIT {
                return Err(format!("never exact: {:?}", streamer.take_errors()).into());
            }
        }
    }

    fn fill(&mut self, row: u32, tiles: impl Fn(u32) -> Vec<u32>) -> Result<Measured> {
        let rate = median(5, |run| {
            let (mut streamer, id) = self.large(1280)?;
            let view = self.view(id, tiles(run));
            Ok(view.probes.len() as f64 / self.settle(&mut streamer, &view)?)
        })?;
        let (ceiling, what) = self.device.fill_ceiling(&self.noise, row)?;
        Ok(Measured::new(rate, "tiles/s").beside(ceiling, what))
    }

    fn cold_fill(&mut self) -> Result<Measured> {
        self.fill(32, |_| (0..16384 / D::SCALE).collect())
    }

    fn scattered_fill(&mut self) -> Result<Measured> {
        self.fill(1, |run| shuffled_tiles(run)[..(8192 / D::SCALE) as usize].to_vec())
    }

    fn churn(&mut self) -> Result<Measured> {
        let run = 1024 / D::SCALE;
        let rate = median(3, |_| {
            let ((mut streamer, id), mut seconds) =
                (self.large((256 / D::SCALE).into())?, Vec::new());
            for i in 0..36 {
                let view = self.view(id, (i * run..(i + 1) * run).map(|tile| tile % 32768));
                seconds.push(self.settle(&mut streamer, &view)?);
            }
            Ok(f64::from(32 * run) / seconds[4..].iter().sum::<f64>())
        })?;
        let (ceiling, what) = self.device.fill_ceiling(&self.noise, 32)?;
        Ok(Measured::new(rate, "tiles/s").beside(ceiling, what))
    }

    /// Milliseconds from the end of a frame that misses a view until it is resident.
    pub fn latency(&mut self, streamer: &mut Streamer<D::Backend>, view: &View) -> Result<f64> {
        self.device.touch(streamer, &view.probes)?;
        let started = Instant::now();
        streamer.wait(LIMIT)?;
        let millis = 1e3 * started.elapsed().as_secs_f64();
        let is_right = self.device.touch(streamer, &view.probes)?.0 == view.expected;
        if is_right { Ok(millis) } else { Err("not resident after waiting".into()) }
    }

    fn miss_latency(&mut self) -> Result<Measured> {
        let (mut streamer, id) = self.large(512)?;
        let millis = median(101, |run| {
            self.latency(&mut streamer, &self.view(id, run * 256..run * 256 + 64))
        })?;
        let (ceiling, what) = self.device.fill_ceiling(&self.noise, 32)?;
        Ok(Measured::new(millis, "ms")
            .beside(64e3 / ceiling, what.split(';').next().unwrap_or_default()))
    }

    fn idle_frame(&mut self) -> Result<Measured> {
        let (mut streamer, id) = self.large(512)?;
        let view = self.view(id, 0..1024);
        self.settle(&mut streamer, &view)?;
        let micros = median(2001, |_| {
            Ok(1e6 * self.device.touch(&mut streamer, &view.probes)?.1.as_secs_f64())
        })?;
        Ok(Measured::new(micros, "µs"))
    }

    fn many_textures(&mut self) -> Result<Measured> {
        let millis = median(3, |_| {
            let (mut streamer, started) = (self.streamer(512)?, Instant::now());
            let mut view =
                View { probes: Vec::new(), expected: vec![self.noise.row(0, 2112, 2112)[0]; 1000] };
            for _ in 0..1000 {
                let id = streamer.add(InRam::new(&self.noise, 4096, 4096), Sampler::point())?;
                view.probes.push(Probe { id, uv: [2112.5 / 4096.0; 2] });
            }
            self.settle(&mut streamer, &view)?;
            Ok(1e3 * started.elapsed().as_secs_f64())
        })?;
        let ceiling =
            self.device.open_ceiling(1000)?.map(|millis| (millis, "making the arrays".into()));
        Ok(Measured { ceiling, ..Measured::new(millis, "ms") })
    }

    /// Seconds, and bytes of device and host memory, for `scale` times the usual of everything.
    fn scaled(&mut self, scale: u32) -> Result<[f64; 3]> {
        let (host, count) = (crate::memory::resident_bytes(), 1000 / D::SCALE * scale);
        let (mut streamer, started) =
            (self.streamer((512 / D::SCALE * scale).into())?, Instant::now());
        let side = scale * if self.device.backend_name() == "sparse" { 2400 } else { 100_000 };
        let large = streamer.add(InRam::new(&self.noise, side, side), Sampler::point())?;
        let mut view = View { probes: Vec::new(), expected: Vec::new() };
        for i in 0..count {
            let id = streamer.add(InRam::new(&self.noise, 4096, 4096), Sampler::point())?;
            let [x, y] = [7919, 104_729].map(|step| i * step % side / 2 * 2);
            view.probes.push(Probe { id, uv: [2112.5 / 4096.0; 2] });
            view.probes.push(Probe {
                id: large,
                uv: [x, y].map(|texel| (texel as f32 + 0.5) / side as f32),
            });
            view.expected.extend([self.noise.row(0, 2112, 2112)[0], self.noise.row(0, x, y)[0]]);
        }
        self.settle(&mut streamer, &view)?;
        let bytes =
            [streamer.stats().device_bytes, crate::memory::resident_bytes().saturating_sub(host)];
        view.probes.iter().step_by(2).try_for_each(|probe| streamer.remove(probe.id))?;
        Ok([started.elapsed().as_secs_f64(), bytes[0] as f64, bytes[1] as f64])
    }

    fn tenfold(&mut self) -> Result<Measured> {
        self.scaled(1)?;
        let (usual, large) = (self.scaled(1)?, self.scaled(10)?);
        let [device, host] = [1, 2]
            .map(|i| format!("{:.0} to {:.0} MiB", usual[i] / 1048576.0, large[i] / 1048576.0));
        let (growth, what) =
            self.device.driver_growth(1000 / D::SCALE)?.unwrap_or((10.0, "the work".into()));
        let ours = format!("{:.2} to {:.2} s, device {device}, host {host}", usual[0], large[0]);
        Ok(Measured::new(large[0] / usual[0], "x usual")
            .beside(growth, format!("{what}; ours {ours}")))
    }

    fn huge_open(&mut self) -> Result<Measured> {
        let side = if self.device.backend_name() == "sparse" { 16384 } else { 1 << 20 };
        let mut tables = 0;
        let millis = median(5, |_| {
            let (mut streamer, started) = (self.streamer(512)?, Instant::now());
            let id = streamer.add(InRam::new(&self.noise, side, side), Sampler::point())?;
            tables = streamer.stats().device_bytes;
            let probes = vec![Probe { id, uv: [1.0; 2] }];
            self.settle(
                &mut streamer,
                &View { probes, expected: vec![self.noise.row(0, side - 1, side - 1)[0]] },
            )?;
            Ok(1e3 * started.elapsed().as_secs_f64())
        })?;
        Ok(Measured::new(millis, "ms")
            .beside(0.0, format!("{side} texels square; {} KiB of tables", tables >> 10)))
    }

    fn disk_jpeg(&mut self) -> Result<Measured> {
        let size = Extent::new(21600 / D::SCALE.isqrt(), 10800 / D::SCALE.isqrt());
        let path = crate::files::get(&self.folder, crate::files::Kind::Jpeg, size)?;
        let source = miptail::open(&path)?;

        // One texel of each 128-texel tile, from reading the file directly.
        let mut texels = Vec::new();
        for [column, row, _] in
            Region::new(0, 0, size.width.div_ceil(256), size.height.div_ceil(256)).positions()
        {
            let (x, y) = (column * 256, row * 256);
            let region = Region::new(x, y, 256.min(size.width - x), 256.min(size.height - y));
            let mut tile = vec![0u32; region.extent().texels() as usize];
            source.read(0, region, bytemuck::cast_slice_mut(&mut tile))?;
            for (i, j) in [(9, 9), (137, 9), (9, 137), (137, 137)]
                .into_iter()
                .filter(|&(i, j)| i < region.width && j < region.height)
            {
                let uv = [
                    ((x + i) as f32 + 0.5) / size.width as f32,
                    ((y + j) as f32 + 0.5) / size.height as f32,
                ];
                texels.push((uv, tile[(j * region.width + i) as usize]));
            }
        }
        let ours = median(5, |_| {
            let mut streamer = self.streamer(1280)?;
            let id = streamer.add(source.clone(), Sampler::point().raw())?;
            let (probes, expected) =
                texels.iter().map(|&(uv, color)| (Probe { id, uv }, color)).unzip();
            Ok(size.texels() as f64 / self.settle(&mut streamer, &View { probes, expected })?)
        })?;
        let [bare, peer] = bare_decoder_rates(std::fs::read(&path)?)?;
        let what = format!(
            "{:.0} of {:.0} Mtexel/s; zune-jpeg has {:.0}",
            ours / 1e6,
            bare / 1e6,
            peer / 1e6
        );
        Ok(Measured::new(ours / bare, "x decoder").beside(1.0, what))
    }
}

/// Texels a second, decoding a baked file's tiles from RAM on all cores and keeping nothing: with the
/// library's reader, and with another decoder.
fn bare_decoder_rates(file: Vec<u8>) -> Result<[f64; 2]> {
    let starts: Vec<_> =
        (0..file.len()).filter(|&i| file[i..].starts_with(b"\xff\xd8\xff\xe0\0\x10JFIF")).collect();
    let options = DecoderOptions::default().jpeg_set_out_colorspace(ColorSpace::RGBA);
    let decode = |i: usize, out: &mut [u8]| {
        let mut decoder =
            zune_jpeg::JpegDecoder::new_with_options(ZCursor::new(&file[starts[i]..]), options);
        decoder.decode_into(out).expect("a baked tile decodes");
    };
    let peer =
        median(5, |_| Ok(starts.len() as f64 * 65536.0 / on_all_cores(starts.len(), decode)))?;

    let source = OpenOptions::new().open_bytes("baked", file)?;
    let size = source.info().desc().extent();
    let (across, tiles) = (size.width / 256, (size.width / 256 * (size.height / 256)) as usize);
    let read = |i: usize, out: &mut [u8]| {
        let tile = Region::new(i as u32 % across * 256, i as u32 / across * 256, 256, 256);
        source.read(0, tile, out).expect("a baked tile decodes");
    };
    Ok([median(5, |_| Ok(tiles as f64 * 65536.0 / on_all_cores(tiles, read)))?, peer])
}

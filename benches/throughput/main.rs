//! Streaming rates, latencies and sampling cost, through the public API, each beside a ceiling from
//! the same run. `docs/performance.md` defines the workloads.
//!
//! `cargo bench --bench throughput -- [--json FILE] [--backend B] [--files FOLDER] [WORKLOAD...]`

mod cpu;
mod files;
mod from_files;
mod gpu;
mod memory;
#[cfg(feature = "wgpu-30")]
mod shaders;
mod sources;
mod workloads;

use std::path::PathBuf;

use clap::Parser;

use workloads::{Bench, Device};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

#[derive(Parser)]
struct Options {
    /// Run only these [default: all]
    workloads: Vec<String>,
    /// Also write the rows as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Run on this only [default: both CUDA backends, or without a GPU cpu]
    #[arg(long, value_name = "B", value_parser = ["sparse", "atlas", "wgpu", "cpu"])]
    backend: Option<String>,
    /// Keep the files that are streamed here, and use those that are here already
    #[arg(long, value_name = "FOLDER")]
    files: Option<PathBuf>,
    /// Cargo passes this.
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

/// The result of one workload.
#[derive(Debug)]
pub struct Measured {
    value: f64,
    unit: &'static str,
    /// The best that this machine allows, in the same unit, and what that is.
    ceiling: Option<(f64, String)>,
}

impl Measured {
    fn new(value: f64, unit: &'static str) -> Self {
        Self { value, unit, ceiling: None }
    }

    fn beside(self, ceiling: f64, what: impl Into<String>) -> Self {
        Self { ceiling: Some((ceiling, what.into())), ..self }
    }
}

fn main() -> Result<()> {
    let options = Options::parse();
    let wants = |backend: &str| options.backend.as_ref().is_none_or(|only| only == backend);
    let (name, rows) = match (wants("sparse") || wants("atlas")).then(|| miptail::cuda::open(0)) {
        Some(Ok(context)) => {
            let backends = ["sparse", "atlas"].into_iter().filter(|backend| wants(backend));
            let gpus =
                backends.map(|backend| gpu::Gpu::new(context.new_stream()?, backend == "atlas"));
            run(gpus.collect::<Result<_>>()?, &options)?
        }
        #[cfg(feature = "wgpu-30")]
        None if wants("wgpu") => run(vec![shaders::Shaders::new()?], &options)?,
        #[cfg(not(feature = "wgpu-30"))]
        None if wants("wgpu") => return Err("the wgpu backend needs `--features wgpu-30`".into()),
        Some(Err(error)) if !wants("cpu") => return Err(error.into()),
        missing => {
            missing
                .and_then(|opened| opened.err())
                .inspect(|error| println!("Taking the CPU: {error}"));
            run(vec![cpu::Host], &options)?
        }
    };
    if let Some(path) = &options.json {
        std::fs::write(
            path,
            format!("{:#}\n", serde_json::json!({ "device": name, "rows": rows })),
        )?;
    }
    Ok(())
}

/// Returns the device's name and the rows.
fn run<D: Device>(devices: Vec<D>, options: &Options) -> Result<(String, Vec<serde_json::Value>)> {
    let mut all = workloads::all::<D>();
    if let Some(unknown) =
        options.workloads.iter().find(|name| all.iter().all(|(known, _)| known != name))
    {
        return Err(
            format!("there is no workload {unknown} on {}", devices[0].backend_name()).into()
        );
    }
    all.retain(|(name, _)| {
        options.workloads.is_empty() || options.workloads.iter().any(|wanted| wanted == name)
    });
    let (name, mut rows) = (devices[0].name()?, Vec::new());
    let noise = sources::Noise::new((16384 / D::SCALE) as usize);
    let temporary = tempfile::tempdir()?;
    let folder = options.files.clone().unwrap_or(temporary.path().into());
    std::fs::create_dir_all(&folder)?;
    let mut benches: Vec<_> = devices
        .into_iter()
        .map(|device| Bench { device, noise: noise.clone(), folder: folder.clone() })
        .collect();
    println!(
        "{name}, {} cores\n{:20} {:7} {:>10} {:12} ceiling",
        workloads::cores(),
        "workload",
        "backend",
        "value",
        "unit"
    );
    let round = |value: f64| format!("{value:.*}", if value < 100.0 { 2 } else { 0 });
    for (workload, measure) in all {
        for bench in &mut benches {
            let (Measured { value, unit, ceiling }, backend) =
                (measure(bench)?, bench.device.backend_name());
            let beside =
                ceiling.as_ref().map(|(ceiling, what)| format!("{} ({what})", round(*ceiling)));
            println!(
                "{workload:20} {backend:7} {:>10} {unit:12} {}",
                round(value),
                beside.unwrap_or_default()
            );
            let ceiling = ceiling.map(|(ceiling, _)| ceiling);
            rows.push(serde_json::json!({ "workload": workload, "backend": backend, "value": value, "unit": unit, "ceiling": ceiling }));
        }
    }
    Ok((name, rows))
}

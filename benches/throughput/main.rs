//! Streaming rates, latencies and sampling cost, through the public API, each beside a ceiling from
//! the same run. `docs/performance.md` defines the workloads.
//!
//! `cargo bench --bench throughput -- [--json FILE] [WORKLOAD...]`

mod cpu;
mod gpu;
mod sources;
mod workloads;

use std::path::PathBuf;

use clap::Parser;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

#[derive(Parser)]
struct Options {
    /// Run only these [default: all]
    workloads: Vec<String>,
    /// Also write the rows as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Cargo passes this.
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

/// The result of one workload.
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
    match miptail::cuda::open(0) {
        Ok(context) => run(gpu::Gpu::new(context.new_stream()?)?, &options),
        Err(error) => {
            println!("Taking the CPU: {error}");
            run(cpu::Host, &options)
        }
    }
}

fn run<D: workloads::Device>(device: D, options: &Options) -> Result<()> {
    let all = workloads::all::<D>();
    if let Some(unknown) =
        options.workloads.iter().find(|name| all.iter().all(|(known, _)| known != name))
    {
        return Err(format!("there is no workload {unknown} on {}", D::BACKEND).into());
    }
    let (name, mut rows) = (device.name()?, Vec::new());
    let mut bench = workloads::Bench::new(device)?;
    println!(
        "{name}, {} cores\n{:15} {:7} {:>10} {:12} ceiling",
        workloads::cores(),
        "workload",
        "backend",
        "value",
        "unit"
    );
    let round = |value: f64| format!("{value:.*}", if value < 100.0 { 2 } else { 0 });
    for (workload, measure) in all {
        if !(options.workloads.is_empty() || options.workloads.iter().any(|name| name == workload))
        {
            continue;
        }
        let Measured { value, unit, ceiling } = measure(&mut bench)?;
        let beside =
            ceiling.as_ref().map(|(ceiling, what)| format!("{} ({what})", round(*ceiling)));
        println!(
            "{workload:15} {:7} {:>10} {unit:12} {}",
            D::BACKEND,
            round(value),
            beside.unwrap_or_default()
        );
        let ceiling = ceiling.map(|(ceiling, _)| ceiling);
        rows.push(serde_json::json!({ "workload": workload, "backend": D::BACKEND, "value": value, "unit": unit, "ceiling": ceiling }));
    }
    if let Some(path) = &options.json {
        std::fs::write(
            path,
            format!("{:#}\n", serde_json::json!({ "device": name, "rows": rows })),
        )?;
    }
    Ok(())
}

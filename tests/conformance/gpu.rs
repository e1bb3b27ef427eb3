//! What only a GPU can show.

use fastrand::Rng;
use miptail::cudarc::driver::{CudaSlice, LaunchConfig, PushKernelArg, result};
use miptail::cudarc::nvrtc::Ptx;
use miptail::{
    Address, Cpu, Cuda, Error, Filter, Format, Procedural, Region, Sampler, Streamer, TextureDesc,
    TileSource,
};

use crate::reference::{Coded, Query, Settings};
use crate::rig::{Atlas, FOREVER, Rig, Sparse, config, distance, kernel, settle, stream, tiles};
use crate::sampling::{near_an_edge, with_gradients};

/// The PTX is that of the release's own `examples/minimal`, which draws the middle of a texture.
#[test]
#[ignore = "needs a GPU"]
fn a_kernel_that_was_compiled_with_the_first_release_still_samples_right() {
    let stream = stream();
    let module = stream.context().load_module(Ptx::from_src(include_str!("released-74a8a2e.ptx")));
    let shade = module.unwrap().load_function("shade").unwrap();
    let grid = LaunchConfig { grid_dim: (512, 1, 1), block_dim: (512, 1, 1), shared_mem_bytes: 0 };
    let mut pixels = stream.alloc_zeros::<u8>(4 * 512 * 512).unwrap();
    for mut streamer in [Sparse::streamer(32), Atlas::streamer(32)] {
        for (seed, side) in [(1, 16), (2, 16), (3, 16), (4, 100), (5, 2048)] {
            let source = crate::rig::square(side, seed);
            let id = streamer.add(source, Sampler::point()).unwrap();
            // So that some tiny textures are in lots by the time that the old kernel meets them.
            if seed < 3 {
                streamer.read(id, 0, Region::new(0, 0, 1, 1)).unwrap();
            }
            for _ in 0..2 {
                let frame = streamer.begin_frame(&stream).unwrap();
                let textures = frame.textures();
                let mut launch = stream.launch_builder(&shade);
                // SAFETY: these are the kernel's arguments, and there is a pixel for each thread.
                unsafe { launch.arg(&textures).arg(&id).arg(&mut pixels).launch(grid) }.unwrap();
                frame.finish().unwrap();
                streamer.wait(FOREVER).unwrap();
            }
            let drawn = stream.clone_dtoh(&pixels).unwrap();
            stream.synchronize().unwrap();
            let expected =
                source.color(0, [side / 2, side / 2, 0]).map(|value| (255.0 * value.sqrt()) as u8);
            assert!((0..3).all(|c| drawn[4 * 513 * 257 + c].abs_diff(expected[c]) <= 1), "{side}");
        }
    }
}

fn plain(red: f32) -> impl TileSource {
    Procedural::new(TextureDesc::new(1024, 1024, Format::RGBA8), move |_, _| [red, 0.0, 0.0, 1.0])
}

#[test]
#[ignore = "needs a GPU"]
fn kernels_still_running_on_any_stream_keep_what_they_began_with() {
    keep_what_they_began_with::<Sparse>();
    keep_what_they_began_with::<Atlas>();
}

fn keep_what_they_began_with<B: Rig<Backend = Cuda>>() {
    let streams = [stream(), stream(), stream()];
    let late = kernel(&streams[0], "late");
    // One texture's level 0 fills the budget, so its pages are wanted at once for the next.
    let mut streamer = B::streamer(7);
    let (whole, mut id) =
        (Region::new(0, 0, 1024, 1024), streamer.add(plain(0.0), Sampler::bilinear()).unwrap());
    for round in 0..12 {
        streamer.request(id, 0, whole).unwrap();
        streamer.wait(FOREVER).unwrap();
        let (first, second) = (&streams[round % 3], &streams[(round + 1) % 3]);
        let mut outputs: [CudaSlice<f32>; 2] =
            [first, second].map(|stream| stream.alloc_zeros(4 * 256).unwrap());
        let mut frame = streamer.begin_frame(first).unwrap();
        frame.join(second).unwrap();
        let textures = frame.textures();
        for ((stream, cycles), output) in
            [(first, 1000i64), (second, 60_000_000)].into_iter().zip(&mut outputs)
        {
            let mut launch = stream.launch_builder(&late);
            launch.arg(&textures).arg(&id).arg(&cycles).arg(output);
            // SAFETY: these are the kernel's arguments, and there is a colour for each thread.
            unsafe {
                launch.launch(LaunchConfig {
                    grid_dim: (1, 1, 1),
                    block_dim: (256, 1, 1),
                    shared_mem_bytes: 0,
                })
            }
            .unwrap();
        }
        frame.finish().unwrap();

        let (red, next) = ((round % 2) as f32, plain(((round + 1) % 2) as f32));
        if round % 4 < 2 {
            streamer.replace(id, next).unwrap();
        } else {
            streamer.remove(id).unwrap();
            id = streamer.add(next, Sampler::bilinear()).unwrap();
        }
        streamer.request(id, 0, whole).unwrap();
        // A frame on a third stream changes the tables while the slow kernel is still to read them.
        streamer.begin_frame(&streams[(round + 2) % 3]).unwrap().finish().unwrap();
        streamer.wait(FOREVER).unwrap();
        for output in &outputs {
            let colors = first.clone_dtoh(output).unwrap();
            first.synchronize().unwrap();
            assert!(
                colors.chunks(4).all(|color| color == [red, 0.0, 0.0, 1.0]),
                "round {round}: {:?}",
                &colors[..4]
            );
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn kernels_roam_while_the_tiles_around_them_are_mapped_and_unmapped() {
    for sampler in
        [Sampler::point(), Sampler::bilinear(), Sampler::trilinear(), Sampler::anisotropic(8)]
    {
        roam(Sparse::streamer(64), sampler);
        roam(Atlas::streamer(64), sampler);
    }
}

fn roam(mut streamer: Streamer<Cuda>, sampler: Sampler) {
    let stream = stream();
    let (roam, mut exact) = (kernel(&stream, "roam"), stream.alloc_zeros::<u32>(1).unwrap());

    let source = Procedural::new(TextureDesc::new(2000, 1400, Format::RGBA8), |_, _| [1.0; 4]);
    let (id, mut rng) = (streamer.add(source, sampler).unwrap(), Rng::with_seed(4));
    for _ in 0..600 {
        let frame = streamer.begin_frame(&stream).unwrap();
        let (textures, mut launch) = (frame.textures(), stream.launch_builder(&roam));
        let grid =
            LaunchConfig { grid_dim: (132, 1, 1), block_dim: (256, 1, 1), shared_mem_bytes: 0 };
        // SAFETY: these are the kernel's arguments.
        unsafe { launch.arg(&textures).arg(&id).arg(&3_000_000i64).arg(&mut exact).launch(grid) }
            .unwrap();
        frame.finish().unwrap();
        streamer.invalidate(id, Region::new(rng.u32(..1700), rng.u32(..1100), 300, 300)).unwrap();
        stream.synchronize().unwrap();
    }
    assert!(
        stream.clone_dtoh(&exact).unwrap()[0] > 0 && streamer.stats().tiles.loads > 1000,
        "{streamer:?}"
    );
}

#[test]
#[ignore = "needs a GPU"]
fn sizes_that_the_hardware_would_get_wrong_are_refused_and_the_largest_are_right() {
    let mut streamer = Sparse::streamer(64);
    for (width, height) in [(32768, 32768), (32769, 128), (1 << 20, 1 << 20)] {
        let refused = streamer
            .add(Coded::new(TextureDesc::new(width, height, Format::RGBA8)), Sampler::point());
        assert!(matches!(refused, Err(Error::Unsupported(_))), "{refused:?}");
    }
    let descs = [
        TextureDesc::new(32768, 24320, Format::RGBA8),
        TextureDesc::new(8192, 8192, Format::RGBA8).layered(11),
        TextureDesc::new(1024, 1024, Format::RGBA8).volume(864),
    ];
    for source in descs.map(Coded::new) {
        let id = streamer.add(source, Sampler::point()).unwrap();
        for level in 0..source.desc.levels() {
            let last = crate::reference::sides(&source.desc, level).map(|side| side - 1);
            let color = streamer
                .read(id, level, Region::new(last[0], last[1], 1, 1).with_depth(last[2], 1))
                .unwrap()[0];
            assert!(
                distance(color, source.color(level, last)) < 1e-6,
                "level {level} of {:?}",
                source.desc
            );
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn the_drivers_own_count_of_memory_follows_the_budget_and_returns_to_where_it_was() {
    let stream = stream();
    let free =
        || stream.context().synchronize().and_then(|()| result::mem_get_info()).unwrap().0 as i64;
    let cycle = |backend: fn() -> Cuda| {
        let mut streamer = Streamer::new(backend(), config(256)).unwrap();
        let id = streamer
            .add(Coded::new(TextureDesc::new(16384, 16384, Format::RGBA8)), Sampler::point())
            .unwrap();
        streamer.read(id, 0, Region::new(0, 0, 1, 1)).unwrap();
        let start = free() + streamer.stats().device_bytes as i64;
        (0..4).for_each(|part| {
            drop(settle(&mut streamer, id, &tiles(16384, Region::new(0, 16 * part, 128, 16))))
        });
        let full = start - free();
        streamer.set_device_budget(32 << 20).unwrap();
        (full, start - free())
    };
    for backend in [Sparse::backend, Atlas::backend] {
        cycle(backend);
        let before = free();
        let (full, shrunk) = cycle(backend);
        assert!(
            (240 << 20..=256 << 20).contains(&full) && shrunk <= 32 << 20,
            "{full} then {shrunk}"
        );
        assert_eq!(free(), before);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn the_software_samplers_are_within_their_stated_bounds_of_the_hardware() {
    compare_with_the_hardware::<Cpu>();
    compare_with_the_hardware::<Atlas>();
}

fn compare_with_the_hardware<B: Rig>() {
    let (rng, source) =
        (&mut Rng::with_seed(3), Coded::new(TextureDesc::new(1023, 777, Format::RGBA8)));
    let (dense, mut streamer) = (Sparse::dense(source), B::streamer(32));
    // Anisotropy 0 stands for a given level. Each has a limit on the mean error and on the largest.
    for (anisotropy, mean_limit, limit) in
        [(0, 0.001, 0.006), (1, 0.02, 0.15), (4, 0.02, 0.15), (16, 0.02, 0.15)]
    {
        for mode in [Address::Wrap, Address::Clamp, Address::Mirror, Address::Border] {
            let query = |_| match near_an_edge(&source.desc, rng.u32(..24) as f32 / 4.0, 20.0, rng)
            {
                query if anisotropy == 0 => query,
                query => with_gradients(&source.desc, query, anisotropy, rng),
            };
            let queries: Vec<_> = (0..20_000).map(query).collect();
            let settings = Settings {
                anisotropy: anisotropy.max(1),
                ..Settings::new(Filter::Trilinear, mode)
            };
            let id = streamer.add(source, settings.sampler()).unwrap();
            let samples =
                settle(&mut streamer, id, &queries.iter().map(Query::lookup).collect::<Vec<_>>());
            let errors: Vec<_> = samples
                .iter()
                .zip(dense(&settings, &queries))
                .map(|(ours, theirs)| distance(ours.color, theirs))
                .collect();
            let (mean, largest) =
                (errors.iter().sum::<f32>() / 20_000.0, errors.iter().copied().fold(0.0, f32::max));
            println!(
                "{}, anisotropy {anisotropy}, {mode:?}: mean {mean}, largest {largest}",
                B::NAME
            );
            assert!(mean <= mean_limit && largest <= limit);
        }
    }
}

#[test]
fn a_device_that_does_not_exist_is_an_error() {
    assert!(matches!(miptail::cuda::open(9999), Err(Error::NoGpu(_))));
}

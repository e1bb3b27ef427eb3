//! What only wgpu has: the host's own shaders and targets, devices without the optional features, and their loss.

use std::sync::mpsc::channel;

use miptail::Interpolation::{Bicubic, SmartBicubic};
use miptail::wgpu::util::{BufferInitDescriptor, DeviceExt, DownloadBuffer};
use miptail::{
    AnyBackend, AnyFrame, Block, Channels, Cpu, Encoding, Error, Format, Lookup, Region, Sampler,
    Streamer, TextureDesc, TextureId, Viewport, Waited, Wgpu, wgpu,
};

use crate::cones::HIT;
use crate::reference::Coded;
use crate::rig::{Dense, FOREVER, Rig, check, config, distance, settle, square, tiles};

/// A device with the default limits and validation, and those of `features` that the adapter has.
pub fn open(features: wgpu::Features) -> Wgpu {
    let descriptor = wgpu::InstanceDescriptor::new_without_display_handle_from_env();
    let flags = descriptor.flags | wgpu::InstanceFlags::VALIDATION;
    let adapter = Wgpu::fastest_adapter(&wgpu::Instance::new(wgpu::InstanceDescriptor {
        flags,
        ..descriptor
    }));
    let adapter = adapter.expect("these tests need an adapter, such as Mesa's lavapipe");
    let descriptor = wgpu::DeviceDescriptor {
        required_features: features & adapter.features(),
        ..Default::default()
    };
    let (device, queue) = pollster::block_on(adapter.request_device(&descriptor)).unwrap();
    Wgpu::new(&device, &queue).unwrap()
}

struct Featureless;

impl Rig for Featureless {
    type Backend = Wgpu;
    const NAME: &str = "wgpu";

    fn backend() -> Wgpu {
        static SHARED: std::sync::LazyLock<Wgpu> =
            std::sync::LazyLock::new(|| open(wgpu::Features::empty()));
        SHARED.clone()
    }

    fn dense(source: Coded) -> Dense {
        Cpu::dense(source)
    }
}

#[test]
fn every_format_is_right_without_the_optional_features() {
    crate::sampling::every_format_equals_a_dense_texture::<Featureless>();
    crate::sampling::layers_and_volumes_equal_a_dense_texture::<Featureless>();
    crate::compressed::blocks_at_odd_sizes_and_in_layers_are_right_on_every_level::<Featureless>();
    let mut streamer = Featureless::streamer(8);
    let blocks = Coded::new(TextureDesc::new(64, 64, Format::compressed(Block::Bc7)));
    let id = streamer.add(blocks, Sampler::point()).unwrap();
    assert_eq!(streamer.desc(id).unwrap().format().block(), None);
}

fn download(backend: &Wgpu, buffer: &wgpu::Buffer) -> Vec<u8> {
    let (sender, receiver) = channel();
    DownloadBuffer::read_buffer(
        backend.device(),
        backend.queue(),
        &buffer.slice(..),
        move |bytes| sender.send(bytes.unwrap().to_vec()).unwrap(),
    );
    backend.device().poll(wgpu::PollType::wait_indefinitely()).unwrap();
    receiver.recv().unwrap()
}

/// A host's compute shader, which has miptail in group 1, and gives the sample of each of some expressions.
struct Calls {
    backend: Wgpu,
    pipeline: wgpu::ComputePipeline,
    own: wgpu::BindGroup,
    output: wgpu::Buffer,
}

impl Calls {
    fn new(backend: &Wgpu, calls: &[String]) -> Self {
        let lines = calls.iter().enumerate().map(|(i, call)| format!("keep({i}u, {call});"));
        let source = format!(
            "{}
            @group(0) @binding(0) var<storage, read_write> output: array<vec4f>;
            fn keep(i: u32, s: MiptailSample) {{ output[2u * i] = s.color; output[2u * i + 1u].x = f32(s.exact); }}
            @compute @workgroup_size(1) fn main() {{ {} }}",
            backend.wgsl(1),
            lines.collect::<String>()
        );
        let device = backend.device();
        let ty = wgpu::BufferBindingType::Storage { read_only: false };
        let ty =
            wgpu::BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: None };
        let entries = &[wgpu::BindGroupLayoutEntry {
            binding: 0,
            visibility: wgpu::ShaderStages::COMPUTE,
            ty,
            count: None,
        }];
        let layout = &device
            .create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries });
        let bind_group_layouts = &[Some(layout), Some(backend.bind_group_layout())];
        let source = wgpu::ShaderSource::Wgsl(source.into());
        let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: None,
            layout: Some(&device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
                bind_group_layouts,
                ..Default::default()
            })),
            module: &device
                .create_shader_module(wgpu::ShaderModuleDescriptor { label: None, source }),
            entry_point: None,
            compilation_options: Default::default(),
            cache: None,
        });
        let (contents, usage) = (
            &vec![0; 32 * calls.len()],
            wgpu::BufferUsages::STORAGE | wgpu::BufferUsages::COPY_SRC,
        );
        let output =
            device.create_buffer_init(&BufferInitDescriptor { label: None, contents, usage });
        let entries = &[wgpu::BindGroupEntry { binding: 0, resource: output.as_entire_binding() }];
        let own =
            device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries });
        Self { backend: backend.clone(), pipeline, own, output }
    }

    fn submit(&self, frame: &wgpu::BindGroup) {
        let mut encoder = self.backend.device().create_command_encoder(&Default::default());
        let mut pass = encoder.begin_compute_pass(&Default::default());
        pass.set_pipeline(&self.pipeline);
        pass.set_bind_group(0, &self.own, &[]);
        pass.set_bind_group(1, frame, &[]);
        pass.dispatch_workgroups(1, 1, 1);
        drop(pass);
        self.backend.queue().submit([encoder.finish()]);
    }

    /// Runs a frame, and waits for what it missed. Returns each colour, and whether it was exact.
    fn run(&self, streamer: &mut Streamer<Wgpu>) -> Vec<([f32; 4], bool)> {
        let frame = streamer.begin_frame().unwrap();
        self.submit(frame.bind_group());
        frame.finish().unwrap();
        assert_eq!(streamer.wait(FOREVER).unwrap(), Waited::Resident);
        let vectors: Vec<[f32; 4]> =
            bytemuck::pod_collect_to_vec(&download(&self.backend, &self.output));
        vectors.chunks(2).map(|pair| (pair[0], pair[1][0] == 1.0)).collect()
    }
}

#[test]
fn each_function_gives_what_the_cpu_backend_does() {
    let backend = Wgpu::backend();
    let (mut ours, mut theirs) = (Wgpu::streamer(32), Cpu::streamer(32));
    let flat = TextureDesc::new(700, 500, Format::RGBA8);
    let sources =
        [flat, flat.layered(3), TextureDesc::new(70, 50, Format::RGBA8).volume(40)].map(Coded::new);
    let ids = sources.map(|source| {
        (
            ours.add(source, Sampler::trilinear()).unwrap(),
            theirs.add(source, Sampler::trilinear()).unwrap(),
        )
    });
    let (uv, dx, dy) = ([0.3, 0.6], [0.004, 0.0], [0.001, 0.003]);
    let (by_level, by_grad) = (Lookup::level(uv, 1.5), Lookup::grad(uv, dx, dy));
    let level_at = Lookup::level_at([200, 99], [0.5, 7.25], 0.5);
    let grad_at = Lookup::grad_at([200, 99], [0.5, 7.25], [3.0, 0.0], [0.0, 1.0]);
    let volume_grad = Lookup::volume_grad([0.3, 0.6, 0.8], [0.04, 0.0, 0.0], [0.0, 0.0, 0.03]);
    let cases = [
        (0, "sample_level(ID, UV, 1.5)", by_level),
        (0, "sample_grad(ID, UV, GRAD)", by_grad),
        (0, "sample_level_at(ID, AT, 0.5)", level_at),
        (0, "sample_grad_at(ID, AT, vec2(3.0, 0.0), vec2(0.0, 1.0))", grad_at),
        (0, "fetch(ID, vec2(200, 99), 0u)", Lookup::level_at([200, 99], [0.5; 2], 0.0)),
        (1, "sample_layer_level(ID, UV, 2u, 1.5)", by_level.layer(2)),
        (1, "sample_layer_grad(ID, UV, 1u, GRAD)", by_grad.layer(1)),
        (1, "sample_layer_level_at(ID, AT, 1u, 0.5)", level_at.layer(1)),
        (1, "sample_layer_grad_at(ID, AT, 9u, vec2(3.0, 0.0), vec2(0.0, 1.0))", grad_at.layer(2)),
        (
            1,
            "fetch_layer(ID, vec2(200, 99), 1u, 0u)",
            Lookup::level_at([200, 99], [0.5; 2], 0.0).layer(1),
        ),
        (
            2,
            "sample_volume_level(ID, vec3(UV, 0.8), 0.5)",
            Lookup::volume_level([0.3, 0.6, 0.8], 0.5),
        ),
        (
            2,
            "sample_volume_grad(ID, vec3(UV, 0.8), vec3(0.04, 0.0, 0.0), vec3(0.0, 0.0, 0.03))",
            volume_grad,
        ),
        (
            2,
            "fetch_volume(ID, vec3(3, 2, 38), 0u)",
            Lookup::volume_level([3.5 / 70.0, 2.5 / 50.0, 38.5 / 40.0], 0.0),
        ),
        (
            0,
            "sample_filtered(ID, miptail_by_level(UV, 1.5), MIPTAIL_BICUBIC)",
            by_level.interpolation(Bicubic),
        ),
        (
            0,
            "sample_filtered(ID, miptail_by_level_at(AT, 0.5), MIPTAIL_SMART_BICUBIC)",
            level_at.interpolation(SmartBicubic),
        ),
        (
            1,
            "sample_stochastic(ID, miptail_by_layer(miptail_by_grad(UV, GRAD), 1u), MIPTAIL_BICUBIC, vec4(0.1, 0.9, 0.5, 0.5))",
            by_grad.layer(1).interpolation(Bicubic).stochastic([0.1, 0.9, 0.5, 0.5]),
        ),
        (
            0,
            "sample_filtered(ID, miptail_by_direction_cone(vec3(UV, -0.8), 0.02), 0u)",
            Lookup::direction_cone([0.3, 0.6, -0.8], 0.02),
        ),
    ];
    for (texture, call, lookup) in cases {
        let call = (call
            .replace("ID", &format!("{}u", ids[texture].0.to_bits()))
            .replace("UV", "vec2(0.3, 0.6)"))
        .replace("GRAD", "vec2(0.004, 0.0), vec2(0.001, 0.003)")
        .replace("AT", "vec2(200, 99), vec2(0.5, 7.25)");
        let calls = Calls::new(&backend, &[format!("miptail_{call}")]);
        calls.run(&mut ours);
        let ((color, is_exact), expected) =
            (calls.run(&mut ours)[0], settle(&mut theirs, ids[texture].1, &[lookup])[0]);
        assert!(
            is_exact && distance(color, expected.color) <= 1.0 / 255.0,
            "{call}: {color:?}, not {expected:?}"
        );
    }
}

#[test]
fn a_ray_cone_leaves_the_footprint_that_it_does_on_the_host() {
    let list = |values: &[f32]| format!("{values:?}").replace(['[', ']'], "");
    let gradients = format!(
        "miptail_cone_gradients_on_triangle(miptail_cone_advanced(MiptailRayCone(0.002, 0.002), 4.0), vec3({}), mat3x3({}), mat3x2({}))",
        list(&HIT.direction),
        list(HIT.corners.as_flattened()),
        list(HIT.uvs.as_flattened())
    );
    let calls = Calls::new(
        &Wgpu::backend(),
        &[format!("MiptailSample(vec4({gradients}[0], {gradients}[1]), true)")],
    );
    assert!(
        distance(calls.run(&mut Wgpu::streamer(8))[0].0, bytemuck::cast(HIT.gradients())) < 1e-5
    );
}

#[test]
fn a_quiet_sample_asks_for_nothing_and_sees_what_others_have_asked_for() {
    let (backend, mut streamer, source) = (Wgpu::backend(), Wgpu::streamer(16), square(1024, 0));
    let id = streamer.add(source, Sampler::point().fallback([0.25; 4])).unwrap();
    let bits = id.to_bits();
    let calls = [
        format!("miptail_quiet_fetch({bits}u, vec2(64, 64), 0u)"),
        format!(
            "MiptailSample(vec4f(vec3f(miptail_size({bits}u)), f32(miptail_size(0u).x)), true)"
        ),
    ];
    let quiet = Calls::new(&backend, &calls);
    assert_eq!(quiet.run(&mut streamer), [([0.25; 4], false), ([1024.0, 1024.0, 1.0, 0.0], true)]);
    assert_eq!(streamer.stats().tiles.misses, 0);
    check(&mut streamer, id, source, Region::new(0, 0, 1, 1));
    let (color, is_exact) = quiet.run(&mut streamer)[0];
    assert!(is_exact && distance(color, source.color(0, [64, 64, 0])) < 1e-6);
}

#[test]
fn a_host_that_never_waits_and_finishes_its_frames_late_gets_its_tiles() {
    let (backend, source) = (Wgpu::backend(), square(4096, 0));
    let mut streamer: Streamer =
        Streamer::new(AnyBackend::from(backend.clone()), config(80).staging_budget(4 << 20))
            .unwrap();
    let id = streamer.add(source, Sampler::point()).unwrap();
    // This is many times what the belt holds.
    streamer.request(id, 0, Region::new(0, 0, 4096, 2048)).unwrap();
    let calls =
        Calls::new(&backend, &[format!("miptail_fetch({}u, vec2(64, 4000), 0u)", id.to_bits())]);
    while streamer.stats().tiles.loads < 514
        || download(&backend, &calls.output)[16..20] != 1f32.to_ne_bytes()
    {
        let AnyFrame::Wgpu(frame) = streamer.begin_frame().unwrap() else {
            panic!("it is not on wgpu")
        };
        calls.submit(&frame.leave_open());
        streamer.finish_frame().unwrap();
        backend.device().poll(wgpu::PollType::wait_indefinitely()).unwrap();
    }
    check(&mut streamer, id, source, Region::new(0, 0, 32, 16));
}

fn target(
    backend: &Wgpu,
    format: wgpu::TextureFormat,
    usage: wgpu::TextureUsages,
) -> wgpu::Texture {
    backend.device().create_texture(&wgpu::TextureDescriptor {
        label: None,
        size: wgpu::Extent3d { width: 128, height: 50, depth_or_array_layers: 1 },
        mip_level_count: 1,
        sample_count: 1,
        dimension: wgpu::TextureDimension::D2,
        format,
        usage: usage | wgpu::TextureUsages::COPY_SRC,
        view_formats: &[],
    })
}

#[test]
fn drawing_to_a_texture_gives_the_pixels_that_the_host_would_get() {
    use wgpu::TextureFormat::{Depth32Float, Rgba8Unorm, Rgba8UnormSrgb};
    let (backend, mut streamer) = (Wgpu::backend(), Wgpu::streamer(16));
    let (device, attachment) = (backend.device(), wgpu::TextureUsages::RENDER_ATTACHMENT);
    let view = Viewport::new(128, 50).at([-20.0, 100.0], 1.7).background([0.2, 0.0, 0.6]);
    for format in [Rgba8Unorm, Rgba8UnormSrgb] {
        let (id, target) = (
            streamer.add(square(1024, 0), Sampler::trilinear()).unwrap(),
            target(&backend, format, attachment),
        );
        for is_loaded in [false, true] {
            assert_eq!(streamer.draw_to(id, &view, &target).unwrap().wait().unwrap(), is_loaded);
            streamer.wait(FOREVER).unwrap();
        }
        let mut expected = [[0; 4]; 128 * 50];
        assert!(streamer.draw(id, &view, &mut expected).unwrap());
        let usage = wgpu::BufferUsages::COPY_SRC | wgpu::BufferUsages::COPY_DST;
        let buffer = &device.create_buffer_init(&BufferInitDescriptor {
            label: None,
            contents: &[0; 128 * 50 * 4],
            usage,
        });
        let layout = wgpu::TexelCopyBufferLayout { bytes_per_row: Some(512), ..Default::default() };
        let mut encoder = device.create_command_encoder(&Default::default());
        encoder.copy_texture_to_buffer(
            target.as_image_copy(),
            wgpu::TexelCopyBufferInfo { buffer, layout },
            target.size(),
        );
        backend.queue().submit([encoder.finish()]);
        assert!(
            download(&backend, buffer)
                .iter()
                .zip(expected.as_flattened())
                .all(|(a, b)| a.abs_diff(*b) <= 1)
        );

        assert!(streamer.draw_to(id, &Viewport::new(50, 128), &target).is_err());
        for wrong in [
            self::target(&backend, format, wgpu::TextureUsages::empty()),
            self::target(&backend, Depth32Float, attachment),
        ] {
            assert!(streamer.draw_to(id, &view, &wrong).is_err());
        }
    }
}

#[test]
fn formats_take_turns_in_too_few_bindings_and_pins_survive_a_change_of_slabs() {
    let shared = Wgpu::backend();
    assert!(Wgpu::with_texture_bindings(shared.device(), shared.queue(), 17).is_err());
    let backend = Wgpu::with_texture_bindings(shared.device(), shared.queue(), 2).unwrap();
    let mut streamer = Streamer::new(backend, config(17)).unwrap();
    let kept = streamer.add(square(1024, 0), Sampler::point()).unwrap();
    let _pin = streamer.pin(kept, 0, Region::new(0, 0, 512, 512)).unwrap();
    for (budget_mib, encoding) in
        [(17, Encoding::F16), (41, Encoding::Unorm8), (41, Encoding::F16), (9, Encoding::F32)]
    {
        streamer.set_device_budget(budget_mib << 20).unwrap();
        let source = Coded::new(TextureDesc::new(300, 300, Format::new(Channels::Grey, encoding)));
        let id = streamer.add(source, Sampler::point()).unwrap();
        let color = streamer.read(id, 0, Region::new(290, 7, 1, 1)).unwrap()[0];
        assert!(distance(color, source.color(0, [290, 7, 0])) < 1e-6);
        assert!(
            streamer
                .sample(kept, &tiles(1024, Region::new(0, 0, 4, 4)))
                .unwrap()
                .iter()
                .all(|sample| sample.exact)
        );
        assert!(streamer.stats().device_bytes <= budget_mib << 20);
    }
}

#[test]
fn pins_are_refused_by_whole_slabs_and_shut_out_no_format() {
    let grey =
        |encoding| Coded::new(TextureDesc::new(1024, 1024, Format::new(Channels::Grey, encoding)));
    let (mut streamer, corner) = (Wgpu::streamer(9), Region::new(0, 0, 1, 1));
    // There are four slabs, and this has a pin in each.
    let first = streamer.add(square(4096, 0), Sampler::point()).unwrap();
    let mut pins = Vec::new();
    for row in 0..8 {
        check(&mut streamer, first, square(4096, 0), Region::new(0, row, 15, 1));
        pins.push(streamer.pin(first, 0, Region::new(0, 128 * row, 1, 1)).unwrap());
    }
    for encoding in [Encoding::Unorm8, Encoding::F16] {
        let id = streamer.add(grey(encoding), Sampler::point()).unwrap();
        assert!(
            distance(streamer.read(id, 0, corner).unwrap()[0], grey(encoding).color(0, [0; 3]))
                < 1e-6
        );
        pins.push(streamer.pin(id, 0, corner).unwrap());
    }
    assert_eq!(streamer.wait(FOREVER).unwrap(), Waited::Resident);
    assert!(
        streamer
            .sample(first, &tiles(4096, Region::new(0, 0, 1, 8)))
            .unwrap()
            .iter()
            .all(|sample| sample.exact)
    );
    assert!(matches!(streamer.set_device_budget(5 << 20), Err(Error::Budget { .. })));
    streamer.set_device_budget(7 << 20).unwrap();
    let fourth = streamer.add(grey(Encoding::F32), Sampler::point()).unwrap();
    assert!(matches!(streamer.pin(fourth, 0, corner), Err(Error::Budget { .. })));
}

#[test]
fn a_budget_past_what_the_slabs_can_hold_costs_nothing_more() {
    let taken = [1 << 17, 1 << 20].map(|budget_mib| {
        let mut streamer = Wgpu::streamer(budget_mib);
        streamer.begin_frame().unwrap().finish().unwrap();
        streamer.stats().device_bytes
    });
    assert!(taken[0] == taken[1] && taken[1] < 32 << 20, "{taken:?}");
}

#[test]
fn a_lost_device_is_an_error_in_every_call() {
    for is_loading in [false, true] {
        let backend = open(Wgpu::FEATURES);
        let mut streamer = Streamer::new(backend.clone(), config(80)).unwrap();
        let id = streamer.add(square(4096, 0), Sampler::point()).unwrap();
        streamer.begin_frame().unwrap().finish().unwrap();
        if is_loading {
            streamer.request(id, 0, Region::new(0, 0, 4096, 4096)).unwrap();
        }
        backend.device().destroy();
        let frame = |streamer: &mut Streamer<Wgpu>| {
            streamer.begin_frame()?.finish()?;
            streamer.wait(FOREVER)
        };
        let errors = [
            frame(&mut streamer).err(),
            streamer.wait(FOREVER).err(),
            streamer.sample(TextureId::from_bits(0), &[Lookup::level([0.0; 2], 0.0)]).err(),
        ];
        assert!(
            errors.iter().all(|error| matches!(error, Some(Error::Graphics { is_lost: true, .. }))),
            "{errors:?}"
        );
        assert!(Streamer::new(backend, config(8)).is_err());
    }
}

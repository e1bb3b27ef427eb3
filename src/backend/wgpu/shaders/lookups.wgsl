// Sampling for the host. `lookups.rs` runs these, and `arguments.rs` has the same structures.

struct Lookup {
    position: array<f32, 3>,
    ddx: array<f32, 3>,
    ddy: array<f32, 3>,
    origin: array<i32, 2>,
    level: f32,
    layer: u32,
    // Whether it has gradients, and in the upper half whether it has an origin.
    flags: u32,
    // Whether it is stochastic, and in the upper half whether it is by direction.
    kind: u32,
    interpolation: u32,
    random: array<f32, 4>,
}

struct Raster {
    first: Lookup,
    step: array<f32, 2>,
    left: u32,
    right: u32,
    top: u32,
    bottom: u32,
    width: u32,
    black: f32,
    scale: f32,
    gain: f32,
    background: array<f32, 3>,
    is_straight: u32,
    is_coverage: u32,
}

struct Box {
    level: u32,
    start: array<u32, 3>,
    extent: array<u32, 3>,
}

// One dispatch does the items from `first` on.
struct Job {
    id: u32,
    first: u32,
    count: u32,
}

struct Sample {
    color: array<f32, 4>,
    exact: u32,
}

struct Derivatives {
    channels: array<array<f32, 4>, 3>,
    exact: u32,
}

struct Picture {
    has_missed: atomic<u32>,
    pixels: array<u32>,
}

// Each entry point has one input and one output.
@group(1) @binding(0) var<uniform> job: Job;
@group(1) @binding(1) var<storage, read> lookups: array<Lookup>;
@group(1) @binding(1) var<storage, read> box: Box;
@group(1) @binding(1) var<storage, read> raster: Raster;
@group(1) @binding(2) var<storage, read_write> samples: array<Sample>;
@group(1) @binding(2) var<storage, read_write> derivatives: array<Derivatives>;
@group(1) @binding(2) var<storage, read_write> picture: Picture;

fn vector(v: array<f32, 3>) -> vec3f {
    return vec3f(v[0], v[1], v[2]);
}

fn shape() -> u32 {
    let own = miptail_shape(miptail_record(job.id));
    return select(own, MIPTAIL_FLAT, own == MIPTAIL_UDIM_SET);
}

fn as_shaders_have_it(l: Lookup) -> MiptailLookup {
    let place = MiptailPlace(l.flags > 0xffffu, vec2i(l.origin[0], l.origin[1]), vector(l.position));
    return MiptailLookup(place, (l.flags & 1u) == 0u, l.level, vector(l.ddx), vector(l.ddy), shape() == MIPTAIL_LAYERED, l.layer, l.kind > 0xffffu);
}

fn look_up(raw: Lookup) -> MiptailSample {
    let l = as_shaders_have_it(raw);
    return miptail_sample_shape(job.id, shape(), l.place, l.layer, l.by_level, l.level, l.ddx, l.ddy);
}

fn channels(c: vec4f) -> array<f32, 4> {
    return array(c.x, c.y, c.z, c.w);
}

fn keep(i: u32, s: MiptailSample) {
    samples[i] = Sample(channels(s.color), u32(s.exact));
}

@compute @workgroup_size(64)
fn filter_lookups(@builtin(global_invocation_id) thread: vec3u) {
    if thread.x >= job.count {
        return;
    }
    let l = lookups[thread.x];
    if l.kind == 0u && l.interpolation == MIPTAIL_PLAIN {
        keep(thread.x, look_up(l));
        return;
    }
    let is_stochastic = (l.kind & 1u) == 1u;
    let random = vec4f(l.random[0], l.random[1], l.random[2], l.random[3]);
    let result = miptail_filter_lookup(job.id, as_shaders_have_it(l), l.interpolation, is_stochastic, is_stochastic, random);
    keep(thread.x, MiptailSample(result.color, result.exact));
}

@compute @workgroup_size(64)
fn derive_lookups(@builtin(global_invocation_id) thread: vec3u) {
    if thread.x < job.count {
        let d = miptail_sample_derivatives(job.id, as_shaders_have_it(lookups[thread.x]), lookups[thread.x].interpolation);
        derivatives[thread.x] = Derivatives(array(channels(d.color), channels(d.du), channels(d.dv)), u32(d.exact));
    }
}

@compute @workgroup_size(64)
fn sample_lookups(@builtin(global_invocation_id) thread: vec3u) {
    if thread.x < job.count {
        keep(thread.x, look_up(lookups[thread.x]));
    }
}

@compute @workgroup_size(64)
fn read_region(@builtin(global_invocation_id) thread: vec3u) {
    if thread.x < job.count {
        let i = job.first + thread.x;
        let row = i / box.extent[0];
        let texel = vec3u(box.start[0], box.start[1], box.start[2]) + vec3u(i % box.extent[0], row % box.extent[1], row / box.extent[1]);
        keep(thread.x, miptail_fetch_shape(job.id, shape(), vec3i(texel), box.level));
    }
}

fn in_display_range(v: vec3f) -> vec3f {
    return saturate(vec3f(miptail_nan_to_zero(v.x), miptail_nan_to_zero(v.y), miptail_nan_to_zero(v.z)));
}

// The linear colour of a pixel.
fn shade(x: u32, y: u32) -> vec3f {
    let background = vector(raster.background);
    if x < raster.left || x >= raster.right || y < raster.top || y >= raster.bottom {
        return in_display_range(background);
    }
    var lookup = raster.first;
    lookup.position[0] += f32(x - raster.left) * raster.step[0];
    lookup.position[1] += f32(y - raster.top) * raster.step[1];
    let s = look_up(lookup);
    if !s.exact {
        atomicStore(&picture.has_missed, 1u);
    }
    var value = s.color.xyz;
    if raster.scale != 0.0 {
        value = miptail_from_srgb(in_display_range((value - raster.black) * raster.scale));
    }
    let own = select(1.0, s.color.w, raster.is_straight != 0u);
    let behind = select(0.0, 1.0 - s.color.w, raster.is_coverage != 0u);
    return in_display_range(value * raster.gain * own + background * behind);
}

@compute @workgroup_size(64)
fn draw_raster(@builtin(global_invocation_id) thread: vec3u) {
    if thread.x < job.count {
        let i = job.first + thread.x;
        picture.pixels[thread.x] = pack4x8unorm(vec4f(miptail_to_srgb(shade(i % raster.width, i / raster.width)), 1.0));
    }
}

@vertex
fn cover_target(@builtin(vertex_index) i: u32) -> @builtin(position) vec4f {
    return vec4f(vec2f(vec2u(i & 1u, i >> 1u)) * 4.0 - 1.0, 0.0, 1.0);
}

@fragment
fn draw_linear(@builtin(position) pixel: vec4f) -> @location(0) vec4f {
    return vec4f(shade(u32(pixel.x), u32(pixel.y)), 1.0);
}

@fragment
fn draw_srgb(@builtin(position) pixel: vec4f) -> @location(0) vec4f {
    return vec4f(miptail_to_srgb(shade(u32(pixel.x), u32(pixel.y))), 1.0);
}

// The benchmarks' shaders, which do what `kernels.cu` does.

struct Probe {
    id: u32,
    u: f32,
    v: f32,
}

@group(1) @binding(0) var<storage, read> probes: array<Probe>;
@group(1) @binding(1) var<storage, read_write> colors: array<u32>;
@group(2) @binding(0) var dense: texture_2d<f32>;
@group(2) @binding(1) var trilinear: sampler;

// Samples level 0. A sample that is not exact gives 0.
@compute @workgroup_size(64)
fn touch(@builtin(global_invocation_id) thread: vec3u) {
    if thread.x < arrayLength(&probes) {
        let probe = probes[thread.x];
        let s = miptail_sample_level(probe.id, vec2f(probe.u, probe.v), 0.0);
        colors[thread.x] = select(0u, pack4x8unorm(s.color), s.exact);
    }
}

struct Pixel {
    uv: vec2f,
    ddx: vec2f,
    ddy: vec2f,
}

// The one probe has the texture, and the step from pixel to pixel.
fn pixel(thread: vec3u) -> Pixel {
    let pitch = probes[0].u;
    let uv = 0.01 + vec2f(thread.xy) * pitch;
    // The gradients differ from thread to thread as far as the compiler knows, as a renderer's do.
    let tiny = uv.x * 1e-12;
    return Pixel(uv, vec2f(pitch + tiny, tiny), vec2f(tiny, pitch + tiny));
}

@compute @workgroup_size(16, 16)
fn shade_dense(@builtin(global_invocation_id) thread: vec3u) {
    let p = pixel(thread);
    colors[thread.y * 3840u + thread.x] = pack4x8unorm(textureSampleGrad(dense, trilinear, p.uv, p.ddx, p.ddy));
}

@compute @workgroup_size(16, 16)
fn shade_streamed(@builtin(global_invocation_id) thread: vec3u) {
    let p = pixel(thread);
    colors[thread.y * 3840u + thread.x] = pack4x8unorm(miptail_sample_grad(probes[0].id, p.uv, p.ddx, p.ddy).color);
}

@compute @workgroup_size(16, 16)
fn shade_quietly(@builtin(global_invocation_id) thread: vec3u) {
    let p = pixel(thread);
    colors[thread.y * 3840u + thread.x] = pack4x8unorm(miptail_quiet_sample_grad(probes[0].id, p.uv, p.ddx, p.ddy).color);
}

// A flat map of any size. `map.rs` is the same picture on the CPU.

struct Camera {
    origin: vec2i,
    corner: vec2f,
    across: vec2f,
    down: vec2f,
}

fn shade(id: u32, pixel: vec2f) -> vec3f {
    let offset = camera.corner + pixel.x * camera.across + pixel.y * camera.down;
    return miptail_sample_grad_at(id, camera.origin, offset, camera.across, camera.down).color.rgb;
}

// A lit mesh, turned about its axis. `main.rs` puts miptail's functions in front of this.

struct Scene {
    turn: f32,
    zoom: f32,
    aspect: f32,
    texture_id: u32,
}

@group(1) @binding(0) var<uniform> scene: Scene;

struct Vertex {
    @builtin(position) position: vec4f,
    @location(0) normal: vec3f,
    @location(1) uv: vec2f,
}

@vertex
fn place(@location(0) position: vec3f, @location(1) uv: vec2f) -> Vertex {
    let turned = mat2x2f(cos(scene.turn), -sin(scene.turn), sin(scene.turn), cos(scene.turn)) * position.xz;
    let p = vec3f(turned.x, position.y, turned.y);
    let distance = 3.0 - p.z;
    return Vertex(vec4f(scene.zoom * p.xy / vec2f(scene.aspect, 1.0), 0.5 * distance, distance), p, uv);
}

@fragment
fn shade(v: Vertex) -> @location(0) vec4f {
    let color = miptail_sample(scene.texture_id, v.uv).color;
    return vec4f(color.rgb * (0.3 + max(dot(normalize(v.normal), vec3f(0.36, 0.48, 0.8)), 0.0)), 1.0);
}

// A textured planet with a thin atmosphere. `globe.rs` is the same picture on the CPU.

struct Camera {
    // The eye, the ray of the first pixel, its steps across and down, and the sun.
    vectors: array<array<f32, 3>, 5>,
}

const PI = 3.14159265;

fn vector(i: u32) -> vec3f {
    return vec3f(camera.vectors[i][0], camera.vectors[i][1], camera.vectors[i][2]);
}

// How `uv` changes at the point `p`, which is `t` along the ray, as the ray changes by `change`.
fn gradient(ray: vec3f, t: f32, p: vec3f, change: vec3f) -> vec2f {
    let ring2 = max(dot(p.xz, p.xz), 1e-8);
    let d = change - dot(change, p) / min(dot(ray, p), -1e-4) * ray;
    return t * vec2f((p.z * d.x - p.x * d.z) / ring2 / (2.0 * PI), -d.y / sqrt(ring2) / PI);
}

fn shade(id: u32, pixel: vec2f) -> vec3f {
    let eye = vector(0u);
    let ray = vector(1u) + pixel.x * vector(2u) + pixel.y * vector(3u);
    let length2 = dot(ray, ray);
    let nearest = max(-dot(eye, ray) / length2, 0.0);
    var p = eye + nearest * ray;
    let gap2 = dot(p, p);

    var ground = vec3f();
    var air = exp(clamp((1.0 - sqrt(gap2)) / 0.008, -20.0, 0.0));
    if gap2 < 1.0 {
        let t = nearest - sqrt((1.0 - gap2) / length2);
        p = eye + t * ray;
        let uv = vec2f(0.5 + atan2(p.x, p.z) / (2.0 * PI), atan2(length(p.xz), p.y) / PI);
        ground = miptail_sample_grad(id, uv, gradient(ray, t, p, vector(2u)), gradient(ray, t, p, vector(3u))).color.rgb;
        air = 1.0 - exp(0.022 * sqrt(length2) / min(dot(ray, p), -1e-4));
    }
    return 1.3 * saturate(dot(p, vector(4u)) + 0.1) * mix(ground, vec3f(0.25, 0.48, 1.0), air);
}

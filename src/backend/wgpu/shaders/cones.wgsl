// Ray cones, and the footprints that they leave on surfaces. All of this is for callers.

// The beam of rays that one ray of a path tracer stands for: its diameter in the scene's units, and the angle by
// which it widens, in radians. For a pinhole camera, the width is 0 and the spread is the angle of one pixel.
struct MiptailRayCone {
    width: f32,
    spread: f32,
}

// The cone further along its ray.
fn miptail_cone_advanced(cone: MiptailRayCone, way: f32) -> MiptailRayCone {
    return MiptailRayCone(cone.width + cone.spread * way, cone.spread);
}

// The two gradients, as columns, of the ellipse in which a cone meets a surface. `dpdu` and `dpdv` are how far
// the surface moves for a unit of each coordinate.
fn miptail_cone_gradients(cone: MiptailRayCone, direction: vec3f, dpdu: vec3f, dpdv: vec3f) -> mat2x2f {
    let area = cross(dpdu, dpdv);
    let normal = normalize(area);
    let ray = normalize(direction);
    let sideways = cross(normal, ray);
    // A ray that meets the surface head on leaves a circle, for which any axes will do.
    let minor = normalize(select(dpdu, sideways, dot(sideways, sideways) > 1e-8));
    let major = cross(minor, normal) / max(abs(dot(normal, ray)), 1.0 / 1024.0);
    let duals = mat2x3f(cross(dpdv, normal), cross(normal, dpdu));
    return mat2x2f(major * duals, minor * duals) * (cone.width / dot(area, normal));
}

// The same for a triangle, from its corners and their coordinates.
fn miptail_cone_gradients_on_triangle(cone: MiptailRayCone, direction: vec3f, corners: mat3x3f, uvs: mat3x2f) -> mat2x2f {
    let barycentric = miptail_cone_gradients(cone, direction, corners[1] - corners[0], corners[2] - corners[0]);
    return mat2x2f(uvs[1] - uvs[0], uvs[2] - uvs[0]) * barycentric;
}

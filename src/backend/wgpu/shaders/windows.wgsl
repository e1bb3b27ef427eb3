// The windows of texels that the bicubic, stochastic and environment filters weigh one by one. The first
// part is for callers.

// How the texels of one level are weighted. The sampler still decides the levels and the anisotropy.
// As the sampler's filter says: the nearest texel, or linear between four.
const MIPTAIL_PLAIN = 0u;
// A cubic B-spline through 16 texels. It is a little softer, and its derivatives have no steps.
const MIPTAIL_BICUBIC = 1u;
// Bicubic on level 0, which is the only one that is magnified, and plain on the others.
const MIPTAIL_SMART_BICUBIC = 2u;

// Where to sample, and how finely. Make one with the functions below.
struct MiptailLookup {
    place: MiptailPlace,
    by_level: bool,
    level: f32,
    ddx: vec3f,
    ddy: vec3f,
    has_layer: bool,
    layer: u32,
    is_direction: bool,
}

// A colour, and the change of each channel for a unit of u and of v.
struct MiptailDerivatives {
    color: vec4f,
    du: vec4f,
    dv: vec4f,
    exact: bool,
}

// As `miptail_sample_level` and `miptail_sample_grad` take them.
fn miptail_by_level(uv: vec2f, level: f32) -> MiptailLookup {
    return MiptailLookup(miptail_at(vec3f(uv, 0.0)), true, level, vec3f(), vec3f(), false, 0u, false);
}

fn miptail_by_grad(uv: vec2f, ddx: vec2f, ddy: vec2f) -> MiptailLookup {
    return MiptailLookup(miptail_at(vec3f(uv, 0.0)), false, 0.0, vec3f(ddx, 0.0), vec3f(ddy, 0.0), false, 0u, false);
}

// As `miptail_sample_level_at` and `miptail_sample_grad_at` take them.
fn miptail_by_level_at(origin: vec2i, offset: vec2f, level: f32) -> MiptailLookup {
    return MiptailLookup(miptail_anchored_at(origin, offset), true, level, vec3f(), vec3f(), false, 0u, false);
}

fn miptail_by_grad_at(origin: vec2i, offset: vec2f, ddx: vec2f, ddy: vec2f) -> MiptailLookup {
    return MiptailLookup(miptail_anchored_at(origin, offset), false, 0.0, vec3f(ddx, 0.0), vec3f(ddy, 0.0), false, 0u, false);
}

// In an environment map. The direction can have any length.
//
// A texture with six square layers is a cube, in the order +x, -x, +y, -y, +z, -z. With several sixes, the
// layer chooses the cube. Any other holds latitude and longitude, with +y at the top, +z in the middle and +x
// to the left of that.
fn miptail_by_direction_level(direction: vec3f, level: f32) -> MiptailLookup {
    return MiptailLookup(miptail_at(direction), true, level, vec3f(), vec3f(), false, 0u, true);
}

fn miptail_by_direction_grad(direction: vec3f, ddx: vec3f, ddy: vec3f) -> MiptailLookup {
    return MiptailLookup(miptail_at(direction), false, 0.0, ddx, ddy, false, 0u, true);
}

// Over a cone that is `spread` radians across.
fn miptail_by_direction_cone(d: vec3f, spread: f32) -> MiptailLookup {
    let first = select(vec3f(0.0, -d.z, d.y), vec3f(-d.y, d.x, 0.0), abs(d.x) > abs(d.z));
    let width = spread * length(d);
    return miptail_by_direction_grad(d, normalize(first) * width, normalize(cross(d, first)) * width);
}

// In a layer of a layered texture. One past the end means the last.
fn miptail_by_layer(lookup: MiptailLookup, layer: u32) -> MiptailLookup {
    var own = lookup;
    own.has_layer = true;
    own.layer = layer;
    return own;
}

// ---- Not for callers ----

// How many texels a window has on each axis.
fn miptail_kernel(r: MiptailRecord, interpolation: u32, level: u32) -> u32 {
    let is_cubic = interpolation == MIPTAIL_BICUBIC || (interpolation == MIPTAIL_SMART_BICUBIC && level == 0u);
    return select(select(2u, 1u, miptail_filter(r) == MIPTAIL_POINT), 4u, is_cubic);
}

// The last tile that a sample has read from, which most of its texels share.
struct MiptailVisited {
    key: vec2u,
    page: u32,
    has_missed: bool,
}

struct MiptailWindow {
    kernel: u32,
    // The size of the level.
    size: vec2i,
    first: vec2i,
    // How far the place is past the centre of the texel before it.
    t: vec2f,
    // How the place moves with u and v, in the level's texels.
    heading: vec2f,
    // In an environment map: the face of a cube, the texels from edge to edge, and the weight and the row
    // of a pole.
    face: u32,
    period: i32,
    fade: f32,
    pole: i32,
}

fn miptail_window(kernel: u32, size: vec2u, base: vec2i, at: vec2f) -> MiptailWindow {
    var w = MiptailWindow();
    let from_center = at - select(0.5, 0.0, kernel == 1u);
    w.kernel = kernel;
    w.size = vec2i(size);
    w.first = base + vec2i(floor(from_center)) - i32(kernel == 4u);
    w.t = from_center - floor(from_center);
    return w;
}

// The weight on each axis of a texel of a window.
fn miptail_weights(w: MiptailWindow, i: vec2u) -> vec2f {
    let s = select(1.0 - w.t, w.t, (i & vec2u(1u)) == vec2u(1u));
    let cubic = select(2.0 / 3.0 - s * s * (1.0 - 0.5 * s), s * s * s / 6.0, (i == vec2u()) | (i == vec2u(3u)));
    return select(select(s, vec2f(1.0), w.kernel == 1u), cubic, w.kernel == 4u);
}

// How fast those change as the place moves by a texel.
fn miptail_slopes(w: MiptailWindow, i: vec2u) -> vec2f {
    let is_odd = (i & vec2u(1u)) == vec2u(1u);
    let s = select(1.0 - w.t, w.t, is_odd);
    let cubic = s * select(1.5 * s - 2.0, 0.5 * s, (i == vec2u()) | (i == vec2u(3u)));
    return select(vec2f(-1.0), vec2f(1.0), is_odd) * select(vec2f(f32(w.kernel == 2u)), cubic, w.kernel == 4u);
}

// The texel of a window that two random numbers from 0 to 1 choose.
fn miptail_choose(w: MiptailWindow, random: vec2f) -> vec2u {
    var chosen = vec2u();
    var passed = vec2f();
    for (var i = 0u; i + 1u < w.kernel; i++) {
        passed += miptail_weights(w, vec2u(i));
        chosen += vec2u(random >= passed);
    }
    return chosen;
}

// -1 on each axis on which a mirror turns a place round.
fn miptail_mirroring(r: MiptailRecord, p: MiptailPlace) -> vec2f {
    let turns = select(p.at.xy, (vec2f(p.origin) + p.at.xy) / r.size, p.is_anchored);
    let is_odd = fract(0.5 * turns) > vec2f(0.5);
    return select(vec2f(1.0), vec2f(-1.0), is_odd & (miptail_address(r).xy == vec2u(MIPTAIL_MIRROR)));
}

fn miptail_window_at(e: MiptailEntry, p: MiptailPlace, level: u32, kernel: u32) -> MiptailWindow {
    let size = max(e.r.extent >> vec3u(level), vec3u(1u));
    // From the very edge, a cubic window would reach texels that it does not from outside. So a clamp is
    // folded as a border is, whose number has one more bit.
    var bordered = e.r;
    bordered.bits |= (e.r.bits & ((MIPTAIL_CLAMP | (MIPTAIL_CLAMP << MIPTAIL_ADDRESS_BITS)) << MIPTAIL_ADDRESS_AT)) << 1u;
    let on_level = miptail_on_level(e.r, miptail_folded(bordered, p), level, size, 0.0);
    var w = miptail_window(kernel, size.xy, on_level.base.xy, on_level.at.xy);
    w.heading = vec2f(size.xy) * miptail_mirroring(e.r, p) * select(vec2f(1.0, e.v_sign), 1.0 / e.r.size, p.is_anchored);
    return w;
}

// The texel that an index near a level means. For the border, it stays outside.
fn miptail_addressed(i: vec2i, size: vec2i, address: vec2u) -> vec2i {
    let wrapped = select(select(i, i - size, i >= size), i + size, i < vec2i());
    let mirrored = select(select(i, 2 * size - 1 - i, i >= size), -1 - i, i < vec2i());
    let own = select(select(i, wrapped, address == vec2u(MIPTAIL_WRAP)), mirrored, address == vec2u(MIPTAIL_MIRROR));
    return select(clamp(own, vec2i(), size - 1), i, address == vec2u(MIPTAIL_BORDER));
}

fn miptail_is_cube(r: MiptailRecord) -> bool {
    return miptail_shape(r) == MIPTAIL_LAYERED && r.extent.x == r.extent.y && r.extent.z % 6u == 0u;
}

// A direction as the right, down and outward of the face of a cube that it meets, and then that face.
fn miptail_onto_face(d: vec3f) -> vec4f {
    let size = abs(d);
    let signs = select(vec3f(1.0), vec3f(-1.0), d < vec3f());
    if size.x >= size.y && size.x >= size.z {
        return vec4f(-signs.x * d.z, -d.y, size.x, f32(d.x < 0.0));
    } else if size.y >= size.z {
        return vec4f(d.x, signs.y * d.z, size.y, 2.0 + f32(d.y < 0.0));
    }
    return vec4f(signs.z * d.x, -d.y, size.z, 4.0 + f32(d.z < 0.0));
}

// The inverse of that.
fn miptail_off_face(face: u32, d: vec3f) -> vec3f {
    let way = select(1.0, -1.0, (face & 1u) == 1u);
    let on_y_or_z = select(vec3f(way * d.x, -d.y, way * d.z), vec3f(d.x, way * d.z, way * d.y), face < 4u);
    return select(on_y_or_z, vec3f(way * d.z, -d.y, -way * d.x), face < 2u);
}

// The column, row and face of a texel that may be beyond an edge of its face, folded over that edge. Beyond a
// corner there is none, and the face is -1.
fn miptail_fold_over_edge(w: MiptailWindow, texel: vec2i) -> vec3i {
    // In half texels from the middle of the face, so that the cube reaches `span` each way.
    let at = vec2f(2 * texel + 1 - w.size);
    let span = f32(w.period);
    let beyond = max(abs(at.x), abs(at.y)) - span;
    if beyond <= 0.0 {
        return vec3i(texel, i32(w.face));
    }
    let folded = vec3f(clamp(at, vec2f(-span), vec2f(span)), max(span - beyond, f32(1 - w.size.x)));
    let there = vec4i(miptail_onto_face(miptail_off_face(w.face, folded)));
    return vec3i((there.xy + w.size - 1) / 2, select(there.w, -1, min(abs(at.x), abs(at.y)) > span));
}

// `atan2(x, y)`. The built-in one need only be right to 4096 units in the last place, which is several
// texels of a large map.
fn miptail_angle(x: f32, y: f32) -> f32 {
    if abs(x) + abs(y) < 1e-30 {
        return 0.0;
    }
    let ratio = min(abs(x), abs(y)) / max(abs(x), abs(y));
    // Halving the angle twice brings it to where a short series is exact to a float.
    let half = ratio / (1.0 + sqrt(1.0 + ratio * ratio));
    let t = half / (1.0 + sqrt(1.0 + half * half));
    let small = 4.0 * t * (1.0 - t * t * (1.0 / 3.0 - t * t * (0.2 - t * t * (1.0 / 7.0 - t * t / 9.0))));
    let in_quadrant = select(small, 1.57079633 - small, abs(x) > abs(y));
    return select(1.0, -1.0, x < 0.0) * select(in_quadrant, 3.14159265 - in_quadrant, y < 0.0);
}

fn miptail_window_toward(r: MiptailRecord, d: vec3f, level: u32, kernel: u32) -> MiptailWindow {
    let size = max(r.extent.xy >> vec2u(level), vec2u(1u));
    // Texels that lie on the edges leave one fewer from edge to edge.
    let has_edges = level < extractBits(r.rows, MIPTAIL_EDGE_LEVELS_AT, MIPTAIL_EDGE_LEVELS_BITS);
    let lost = f32(has_edges && min(size.x, size.y) > 1u);
    let spans = vec2f(size) - lost;
    let on_face = miptail_onto_face(d);
    // A hair inside, so that the nearest texel at an edge is the face's own.
    var uv = saturate(0.5 + 0.5 * on_face.xy / on_face.z) * 0.9999999;
    if !miptail_is_cube(r) {
        uv = 0.5 + vec2f(miptail_angle(-d.x, d.z) * 0.15915494, miptail_angle(d.y, length(d.xz)) * -0.31830989);
    }
    // A cubic window would reach right across the next face of one texel.
    let own_kernel = select(kernel, min(kernel, 2u), miptail_is_cube(r) && size.x == 1u);
    var w = miptail_window(own_kernel, size, vec2i(), 0.5 * lost + uv * spans);
    w.period = i32(spans.x);
    if miptail_is_cube(r) {
        w.face = u32(on_face.w);
    } else if kernel > 1u {
        // Within half a texel of a pole, it fades to a colour that does not depend on the longitude.
        w.fade = saturate(1.0 - 2.0 * min(uv.y, 1.0 - uv.y) * spans.y);
        w.pole = select(w.size.y - 1, 0, uv.y < 0.5);
    }
    return w;
}

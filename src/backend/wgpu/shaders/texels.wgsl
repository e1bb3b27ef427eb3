// Where a sample's texels are, and how they are read from a page. None of this is for callers.
//
// Compilers may assume that no float is NaN or infinite, so those are told by their bits.

fn miptail_is_finite(x: f32) -> bool {
    return (bitcast<u32>(x) & 0x7f800000u) != 0x7f800000u;
}

fn miptail_nan_to_zero(x: f32) -> f32 {
    return select(x, 0.0, (bitcast<u32>(x) & 0x7fffffffu) > 0x7f800000u);
}

fn miptail_power_of_half(exponent: u32) -> f32 {
    return bitcast<f32>(0x3f800000u - (exponent << 23u));
}

fn miptail_from_srgb(code: vec3f) -> vec3f {
    return select(pow((code + 0.055) / 1.055, vec3f(2.4)), code / 12.92, code <= vec3f(0.04045));
}

fn miptail_to_srgb(light: vec3f) -> vec3f {
    return select(1.055 * pow(light, vec3f(1.0 / 2.4)) - 0.055, 12.92 * light, light <= vec3f(0.0031308));
}

// Either coordinates from 0 to 1, or an offset in texels from the texel `origin` of level 0.
struct MiptailPlace {
    is_anchored: bool,
    origin: vec2i,
    at: vec3f,
}

fn miptail_at(at: vec3f) -> MiptailPlace {
    return MiptailPlace(false, vec2i(), at);
}

fn miptail_anchored_at(origin: vec2i, offset: vec2f) -> MiptailPlace {
    return MiptailPlace(true, origin, vec3f(offset, 0.0));
}

fn miptail_fold_coordinate(coordinate: f32, address: u32) -> f32 {
    var u = miptail_nan_to_zero(coordinate);
    if address == MIPTAIL_BORDER {
        return clamp(u, -2.0, 3.0);
    } else if address == MIPTAIL_CLAMP || (u >= 0.0 && u <= 1.0) {
        return saturate(u);
    }
    u = select(0.0, u - 2.0 * trunc(0.5 * u), abs(u) < 16777216.0);
    return select(1.0 - abs(1.0 - abs(u)), u - floor(u), address == MIPTAIL_WRAP);
}

struct MiptailAnchor {
    origin: i32,
    offset: f32,
}

// The remainder, from 0 up. `%` of a negative number differs between drivers.
fn miptail_modulo(i: i32, period: u32) -> u32 {
    return select(u32(i) % period, period - 1u - u32(~i) % period, i < 0);
}

fn miptail_fold_anchor(origin: i32, offset: f32, side: u32, address: u32) -> MiptailAnchor {
    let bounded = clamp(miptail_nan_to_zero(offset), -5e8, 5e8);
    let steps = i32(floor(bounded));
    let rest = bounded - floor(bounded);
    let i = clamp(origin, -0x40000000, 0x40000000) + steps;
    let end = i32(side);
    if u32(i) < side || address == MIPTAIL_BORDER {
        return MiptailAnchor(clamp(i, -2 * end - 1, 3 * end), rest);
    } else if address == MIPTAIL_CLAMP {
        return MiptailAnchor(select(end - 1, 0, i < 0), select(1.0, 0.0, i < 0));
    }
    let turn = i32(miptail_modulo(i32(miptail_modulo(origin, 2u * side)) + steps, 2u * side));
    if turn < end || address == MIPTAIL_WRAP {
        return MiptailAnchor(select(turn - end, turn, turn < end), rest);
    }
    return MiptailAnchor(2 * end - 1 - turn, 1.0 - rest);
}

// The same texels, from a place inside the texture or, for a border, near it.
fn miptail_folded(r: MiptailRecord, p: MiptailPlace) -> MiptailPlace {
    let address = miptail_address(r);
    if p.is_anchored {
        let x = miptail_fold_anchor(p.origin.x, p.at.x, r.extent.x, address.x);
        let y = miptail_fold_anchor(p.origin.y, p.at.y, r.extent.y, address.y);
        return miptail_anchored_at(vec2i(x.origin, y.origin), vec2f(x.offset, y.offset));
    }
    var at = p.at;
    if any(bitcast<vec3u>(at) > vec3u(0x3f800000u)) {
        at.x = miptail_fold_coordinate(at.x, address.x);
        at.y = miptail_fold_coordinate(at.y, address.y);
        at.z = miptail_fold_coordinate(at.z, address.z);
    }
    return miptail_at(at);
}

// The texels around a place on one level: the first of them, and the weight of the next on each axis.
struct MiptailTexels {
    size: vec3u,
    first: vec3i,
    fraction: vec3f,
}

// A place on one level, as `at` texels past the corner of the texel `base`.
struct MiptailOnLevel {
    base: vec3i,
    at: vec3f,
}

// The place has been folded. The result is `bias` texels before it.
fn miptail_on_level(r: MiptailRecord, p: MiptailPlace, level: u32, size: vec3u, bias: f32) -> MiptailOnLevel {
    if !p.is_anchored {
        return MiptailOnLevel(vec3i(), p.at * vec3f(size) - bias);
    }
    // A level is not exactly a power of two smaller. The difference is under a texel, so floats hold it.
    let scale = miptail_power_of_half(level);
    let drift = (vec2f(p.origin) + p.at.xy) / r.size * (vec2f(size.xy) - r.size * scale);
    let within = (vec2f(p.origin & vec2i((1 << level) - 1)) + p.at.xy) * scale;
    return MiptailOnLevel(vec3i(p.origin >> vec2u(level), 0), vec3f(within + (drift - bias), 0.0));
}

// The place has been folded. The layer counts unless the texture is a volume.
fn miptail_texels(r: MiptailRecord, is_volume: bool, p: MiptailPlace, layer: u32, level: u32) -> MiptailTexels {
    let size = max(r.extent >> vec3u(level), vec3u(1u));
    let is_point = miptail_filter(r) == MIPTAIL_POINT;
    let on_level = miptail_on_level(r, p, level, size, select(0.5, 0.0, is_point));
    let at = on_level.at;
    // The weights come in steps of 1/256, as the hardware's do.
    let fraction = floor((at - floor(at)) * 256.0 + 0.5) * select(1.0 / 256.0, 0.0, is_point);
    let first = on_level.base + vec3i(floor(at));
    if is_volume {
        return MiptailTexels(size, first, fraction);
    }
    return MiptailTexels(vec3u(size.xy, r.extent.z), vec3i(first.xy, i32(layer)), vec3f(fraction.xy, 0.0));
}

// The first texel of a bilinear sample, as the column and row of a tile, and a share of that on each axis.
struct MiptailSpot {
    tile: vec2u,
    within: vec2f,
    // Whether all four texels are inside the level. Otherwise the rest means nothing.
    is_inside: bool,
}

// It works in floats where it can, since integer instructions are the slower kind.
fn miptail_spot(r: MiptailRecord, p: MiptailPlace, layer: u32, level: u32) -> MiptailSpot {
    let layer_start = vec2u(0u, layer * miptail_row_stride(r));
    if p.is_anchored {
        let t = miptail_texels(r, false, p, 0u, level);
        let first = vec2u(t.first.xy);
        let shift = miptail_tile_shift(r).xy;
        let within = (vec2f(first - ((first >> shift) << shift)) + t.fraction.xy) * r.per_tile;
        return MiptailSpot(layer_start + (first >> shift), within, all(first < t.size.xy - 1u));
    }
    let size = vec2f(r.extent.xy >> vec2u(level));
    let at = p.at.xy * size - 0.5;
    let tile = vec2u(at * r.per_tile);
    return MiptailSpot(layer_start + tile, at * r.per_tile - vec2f(tile), all(at >= vec2f()) & all(at < size - 1.0));
}

// A bit for each page that a spot's texels are in: its own, and those to the right, below and diagonally.
fn miptail_pages(r: MiptailRecord, within: vec2f) -> u32 {
    let crosses = within > 1.0 - r.per_tile;
    return select(1u, 3u, crosses.x) * select(1u, 5u, crosses.y);
}

// The weight of a spot's texels in its own page, or in the next along some axes.
fn miptail_page_weight(r: MiptailRecord, within: vec2f, next: vec2u) -> f32 {
    let beyond = saturate((within - (1.0 - r.per_tile)) / r.per_tile);
    let weights = select(1.0 - beyond, beyond, next == vec2u(1u));
    return weights.x * weights.y;
}

// The hardware's bilinear sample of those of a spot's texels that are in this page.
fn miptail_filter_in_page(r: MiptailRecord, page: u32, within: vec2f) -> vec4f {
    let at = vec2f(miptail_in_block(page)) + 0.5 * r.per_tile + min(within, 1.0 - r.per_tile);
    return miptail_filter_in_slab(page, at * MIPTAIL_PAGE_SHARE);
}

fn miptail_coding(r: MiptailRecord) -> u32 {
    return extractBits(r.layout_bits, 0u, 4u);
}

// The share of a slab's layer that a page takes on each axis.
const MIPTAIL_PAGE_SHARE = 1.0 / vec2f(vec2u(MIPTAIL_PAGES_ACROSS, MIPTAIL_PAGES_DOWN));

fn miptail_in_block(page: u32) -> vec2u {
    return vec2u(page, page >> countTrailingZeros(MIPTAIL_PAGES_ACROSS)) & (vec2u(MIPTAIL_PAGES_ACROSS, MIPTAIL_PAGES_DOWN) - 1u);
}

// Where a texel of a level is in a slab's layer, given its page. `corner_in_page` in the library puts
// it there: a tail's levels lie side by side, and so do the slices of a volume's brick.
fn miptail_in_layer(r: MiptailRecord, is_volume: bool, level: u32, texel: vec3u, page: u32) -> vec2u {
    let shift = miptail_tile_shift(r);
    let tile = vec3u(1u) << shift;
    let within = texel & (tile - 1u);
    let nth = max(level, miptail_tail_level(r)) - miptail_tail_level(r);
    var page_shift = shift.xy;
    var corner = vec2u();
    if is_volume {
        let bits = shift.x + shift.y + shift.z;
        page_shift = vec2u(bits + 1u, bits) >> vec2u(1u);
        let across = page_shift.x - shift.x;
        corner = vec2u(extractBits(within.z, 0u, across), within.z >> across) << shift.xy;
        corner.x += tile.x - (tile.x >> nth);
    } else if level >= miptail_tail_level(r) {
        // The tail of a tiny texture has only a lot of its page.
        let lot = max(page >> MIPTAIL_LOT_AT, 1u);
        let split = firstLeadingBit(lot) >> 1u;
        let room = tile.xy >> vec2u(split);
        corner = select(vec2u(((nth - 2u) * room.x) >> 3u, room.y >> 1u), vec2u((nth * room.x) >> 1u, 0u), nth < 2u);
        corner += (vec2u(lot, lot >> split) & vec2u((1u << split) - 1u)) * room;
    }
    return (miptail_in_block(page) << page_shift) + corner + within.xy;
}

// The stored channels of one texel, decoded if the device has no format that does so.
fn miptail_read_texel(r: MiptailRecord, page: u32, at: vec2u) -> vec4f {
    let span = extractBits(r.layout_bits, 4u, 4u);
    var stored = vec4f();
    var words = vec4u();
    for (var part = 0u; part < span; part++) {
        stored = miptail_load_from_slab(page, vec2u(at.x * span + part, at.y));
        words = select(words, vec4u(pack4x8unorm(stored)), vec4u(0u, 1u, 2u, 3u) == vec4u(part));
    }
    let coding = miptail_coding(r);
    if coding == MIPTAIL_CODING_NATIVE {
        return stored;
    } else if coding == MIPTAIL_CODING_GREY_SRGB {
        return vec4f(miptail_from_srgb(stored.xxx).x, stored.yzw);
    } else if coding == MIPTAIL_CODING_RAW_SRGB {
        return vec4f(round(255.0 * miptail_to_srgb(stored.xyz)) / 255.0, stored.w);
    } else if coding == MIPTAIL_CODING_UNORM16_BYTES {
        return vec4f(unpack2x16unorm(words.x), unpack2x16unorm(words.y));
    }
    return bitcast<vec4f>(words);
}

// A sample of one level, as stored channels.
struct MiptailPart {
    color: vec4f,
    is_resident: bool,
}

// The level that two gradients ask for, and the taps that cover the ellipse which they span.
struct MiptailFootprint {
    level: f32,
    taps: u32,
    // From one tap to the next, in texels of level 0.
    spacing: vec3f,
}

// The gradients are in texels.
fn miptail_footprint(r: MiptailRecord, a: vec3f, b: vec3f) -> MiptailFootprint {
    let aa = dot(a, a);
    let bb = dot(b, b);
    let ab = dot(a, b);
    // This holds for NaN too.
    if bitcast<u32>(aa + bb) >= bitcast<u32>(1e17f) {
        return MiptailFootprint(31.0, 1u, vec3f());
    }
    // The axes are squared. The minor one is widened to the anisotropy that is allowed.
    let anisotropy = miptail_anisotropy_log2(r);
    let root = sqrt((aa - bb) * (aa - bb) + 4.0 * ab * ab);
    let major = 0.5 * (aa + bb + root);
    let minor = max(max(major - root, major * miptail_power_of_half(2u * anisotropy)), 1.0);
    let level = 0.5 * log2(minor);
    if major < 1.1 * minor {
        return MiptailFootprint(level, 1u, vec3f());
    }
    // The major axis, as whichever of two equivalent mixes of the gradients is better conditioned.
    let mixture = select(vec2f(ab, major - aa), vec2f(major - bb, ab), aa > bb) / major;
    let taps = clamp(u32(sqrt(major / minor) + 0.95), 2u, 1u << anisotropy);
    // The taps' own widths make up the rest of the length, so nothing jumps as a tap is added.
    let distance = (sqrt(major) - sqrt(minor)) / f32(taps - 1u);
    return MiptailFootprint(level, taps, normalize(a * mixture.x + b * mixture.y) * distance);
}

// The texture that a place is in, and the place there.
struct MiptailEntry {
    r: MiptailRecord,
    p: MiptailPlace,
    // -1 if the caller's v runs up.
    v_sign: f32,
    // If there is no such texture, `r` is not found, and this is the sample.
    instead: MiptailSample,
}

// Finds a texture that should be of this shape, or the member of a UDIM set.
fn miptail_enter(id: u32, shape: u32, place: MiptailPlace) -> MiptailEntry {
    var e = MiptailEntry(miptail_record(id), place, 1.0, MiptailSample());
    let flips = miptail_flips_v(e.r) & !place.is_anchored;
    if e.r.is_found && miptail_shape(e.r) == MIPTAIL_UDIM_SET && shape == MIPTAIL_FLAT && !place.is_anchored {
        // A set's cells hold its members' ids.
        let u = place.at.x;
        let v = place.at.y;
        var member = MIPTAIL_NO_PAGE;
        if miptail_is_finite(u + v) && u >= 0.0 && v >= 0.0 && u + v < 262144.0 {
            member = miptail_find(miptail_key(e.r.slot, 0u, u32(u), u32(v))).page;
        }
        if member == MIPTAIL_NO_PAGE {
            e.instead = MiptailSample(miptail_fallback(e.r), true);
        } else {
            e.r = miptail_record(member);
            e.p.at = vec3f(fract(u), fract(v), 0.0);
        }
    }
    e.r.is_found &= miptail_shape(e.r) == shape && !(shape == MIPTAIL_VOLUME && place.is_anchored);
    e.p.at.y = select(e.p.at.y, 1.0 - e.p.at.y, flips);
    e.v_sign = select(1.0, -1.0, flips);
    return e;
}

// The footprint of a level of detail, or else of gradients in the place's units.
fn miptail_footprint_in(e: MiptailEntry, by_level: bool, level: f32, ddx: vec3f, ddy: vec3f) -> MiptailFootprint {
    if by_level {
        return MiptailFootprint(max(miptail_nan_to_zero(level), 0.0), 1u, vec3f());
    }
    let depth = select(0.0, f32(e.r.extent.z), miptail_shape(e.r) == MIPTAIL_VOLUME);
    let scale = select(vec3f(e.r.size.x, e.r.size.y * e.v_sign, depth), vec3f(1.0, 1.0, 0.0), e.p.is_anchored);
    return miptail_footprint(e.r, ddx * scale, ddy * scale);
}

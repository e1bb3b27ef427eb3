// Sampling streamed textures, from fragment and compute shaders.
//
// Every sample has a colour: from the level asked for if that is resident (`exact`), else from the
// finest level that is, else the sampler's fallback colour. What was missing is requested.
//
// The library repeats each function from here on with `miptail_quiet_` for `miptail_`. Those write
// nothing, so they request no tile and keep none.

// Nearly all samples of one tap: inside their levels, short of the tail, and with no miss to report. If the
// result is not resident, the general path decides.
fn miptail_read_interior(r: MiptailRecord, p: MiptailPlace, layer: u32, first: u32, last: u32, blend: f32) -> MiptailPart {
    let fine = miptail_spot(r, p, layer, first);
    let coarse = miptail_spot(r, p, layer, last);
    if !(fine.is_inside & coarse.is_inside) {
        return MiptailPart();
    }
    // First with no search, so that the loads overlap: most tiles are in their first cell, and have reported.
    let fine_key = miptail_key(r.slot, first, fine.tile.x, fine.tile.y);
    let coarse_key = miptail_key(r.slot, last, coarse.tile.x, coarse.tile.y);
    let homes = vec2u(fine_key.z, coarse_key.z) >> vec2u(miptail_table_size.cell_shift);
    let fine_cell = miptail_tables[miptail_table_size.first_cell + homes.x];
    let coarse_cell = miptail_tables[miptail_table_size.first_cell + homes.y];
    let has_fine = all(fine_cell.xy == fine_key.xy) & miptail_has_reported(homes.x);
    let has_coarse = all(coarse_cell.xy == coarse_key.xy) & miptail_has_reported(homes.y);
    var fine_color = miptail_filter_in_page(r, fine_cell.z, fine.within);
    var coarse_color = vec4f();
    if last > first {
        coarse_color = miptail_filter_in_page(r, coarse_cell.z, coarse.within);
    }

    var is_resident = true;
    if !(has_fine & has_coarse) | any(max(fine.within, coarse.within) > 1.0 - r.per_tile) {
        fine_color = select(vec4f(), fine_color * miptail_page_weight(r, fine.within, vec2u()), has_fine);
        coarse_color = select(vec4f(), coarse_color * miptail_page_weight(r, coarse.within, vec2u()), has_coarse);
        // A bit for each page that is still to be read, on each level. The first page comes first, as above,
        // so that the sum does not depend on which of the two has read it.
        let fine_pages = miptail_pages(r, fine.within) - u32(has_fine);
        let coarse_pages = select(0u, miptail_pages(r, coarse.within) - u32(has_coarse), last > first);
        for (var left = fine_pages | (coarse_pages << 4u); left != 0u; left &= left - 1u) {
            let bit = firstTrailingBit(left);
            let next = vec2u(bit, bit >> 1u) & vec2u(1u);
            let tile = select(fine.tile, coarse.tile, bit > 3u) + next;
            let within = select(fine.within, coarse.within, bit > 3u);
            let key = miptail_key(r.slot, first + (bit >> 2u), tile.x, tile.y);
            let found = miptail_find(key);
            if found.page == MIPTAIL_NO_PAGE {
                is_resident = false;
                break;
            }
            let color = miptail_filter_in_page(r, found.page, select(within, vec2f(), next == vec2u(1u)));
            miptail_note_use(key, found.cell);
            let part = color * miptail_page_weight(r, within, next);
            fine_color += select(part, vec4f(), bit > 3u);
            coarse_color += select(vec4f(), part, bit > 3u);
        }
    }
    let color = mix(fine_color, coarse_color, blend);
    return MiptailPart(color, is_resident & miptail_is_finite(dot(color, vec4f(1.0))));
}

// The sample asked for levels up to `last`. The hardware filters within a page. At the edges of pages
// and levels, and for formats that it cannot filter, the texels are read one by one.
fn miptail_read_level(r: MiptailRecord, is_volume: bool, t: MiptailTexels, level: u32, last: u32) -> MiptailPart {
    let shift = miptail_tile_shift(r);
    let is_point = miptail_filter(r) == MIPTAIL_POINT;
    let first = vec3u(t.first);
    let is_in_one_page = all(first.xy < t.size.xy - 1u) & all((first.xy ^ (first.xy + 1u)) >> shift.xy == vec2u());
    if is_in_one_page & !is_volume & !is_point & (miptail_coding(r) == MIPTAIL_CODING_NATIVE) {
        let key = miptail_tile_key(r, level, vec3u(first.xy >> shift.xy, first.z));
        let found = miptail_find(key);
        if found.page != MIPTAIL_NO_PAGE {
            let at = vec2f(miptail_in_layer(r, false, level, first, found.page)) + 0.5 + t.fraction.xy;
            let color = miptail_filter_in_slab(found.page, at * r.per_tile * MIPTAIL_PAGE_SHARE);
            miptail_note_use(key, found.cell);
            // Some filters multiply a texel that has no weight, and so spread an infinite one.
            if miptail_is_finite(color.x + color.y + color.z + color.w) {
                return MiptailPart(color, true);
            }
        }
    }

    let address = miptail_address(r);
    let end = vec3i(t.size) - 1;
    var sum = MiptailPart(vec4f(), true);
    var last_key = vec3u();
    var page = MIPTAIL_NO_PAGE;
    for (var corner = 0u; corner < select(select(4u, 8u, is_volume), 1u, is_point); corner++) {
        let next = (vec3u(corner) >> vec3u(0u, 1u, 2u)) & vec3u(1u);
        let i = t.first + vec3i(next);
        let wrapped = select(select(i, vec3i(), i > end), end, i < vec3i());
        let texel = vec3u(select(clamp(i, vec3i(), end), wrapped, address == vec3u(MIPTAIL_WRAP)));
        let key = miptail_tile_key(r, level, texel >> shift);
        if any(key.xy != last_key.xy) {
            let found = miptail_find(key);
            last_key = key;
            page = found.page;
            if page != MIPTAIL_NO_PAGE {
                miptail_note_use(key, found.cell);
            } else {
                // It was asked for, or is the parent of what was, or a further ancestor.
                miptail_note_miss(key, min(max(level, last) - last, MIPTAIL_ANCESTOR));
                sum.is_resident = false;
                if level >= miptail_tail_level(r) {
                    page = miptail_find(miptail_key(r.slot, MIPTAIL_PATCHED_TAIL, 0u, texel.z >> shift.z)).page;
                }
            }
        }
        let weights = select(1.0 - t.fraction, t.fraction, next == vec3u(1u));
        let weight = weights.x * weights.y * weights.z;
        if weight > 0.0 && page != MIPTAIL_NO_PAGE {
            if any((vec3u(i) >= t.size) & (address == vec3u(MIPTAIL_BORDER))) {
                sum.color += weight * miptail_border(r);
            } else {
                sum.color += weight * miptail_read_texel(r, page, miptail_in_layer(r, is_volume, level, texel, page));
            }
        }
    }
    return sum;
}

// The mean of a footprint's taps on the levels asked for. If one of those is missing, it is one tap
// on the finest level that is not.
fn miptail_filter_levels(r: MiptailRecord, is_volume: bool, p: MiptailPlace, layer: u32, footprint: MiptailFootprint) -> MiptailSample {
    let blends = miptail_filter(r) == MIPTAIL_TRILINEAR;
    let level = min(footprint.level, f32(miptail_last_level(r)));
    var first = u32(level + select(0.5, 0.0, blends));
    var blend = select(0.0, level - f32(first), blends);
    let last = first + u32(blend > 0.0);
    let is_filtered = (miptail_filter(r) != MIPTAIL_POINT) & (miptail_coding(r) == MIPTAIL_CODING_NATIVE);
    if is_filtered & !is_volume & (footprint.taps == 1u) & (last < miptail_tail_level(r)) {
        let interior = miptail_read_interior(r, miptail_folded(r, p), layer, first, last, blend);
        if interior.is_resident {
            return MiptailSample(miptail_expand(r, interior.color), true);
        }
    }
    let spacing = select(footprint.spacing.xy / r.size, footprint.spacing.xy, p.is_anchored);

    var taps = footprint.taps;
    var is_exact = true;
    var sum = MiptailPart(vec4f(), true);
    // Twice the tap, and one more for the coarser level.
    var i = 0u;
    loop {
        var tap = p;
        var weight = select(1.0 - blend, blend, (i & 1u) == 1u);
        if taps > 1u {
            tap.at += vec3f(spacing * (f32(i >> 1u) + 0.5 - 0.5 * f32(taps)), 0.0);
            weight /= f32(taps);
        }
        let own = first + (i & 1u);
        let part = miptail_read_level(r, is_volume, miptail_texels(r, is_volume, miptail_folded(r, tap), layer, own), own, last);
        sum = MiptailPart(sum.color + weight * part.color, sum.is_resident & part.is_resident);
        i += select(2u, 1u, blend > 0.0);
        if i >= 2u * taps {
            if sum.is_resident | (first >= miptail_tail_level(r)) {
                break;
            }
            first += u32(!is_exact);
            is_exact = false;
            sum = MiptailPart(vec4f(), true);
            blend = 0.0;
            taps = 1u;
            i = 0u;
        }
    }
    // If the tail is missing too, the sum was taken from one that was made around unreadable tiles, if any.
    if !sum.is_resident && miptail_find(miptail_key(r.slot, MIPTAIL_PATCHED_TAIL, 0u, layer)).page == MIPTAIL_NO_PAGE {
        return MiptailSample(miptail_fallback(r), false);
    }
    return MiptailSample(miptail_expand(r, sum.color), is_exact & sum.is_resident);
}

// Samples a texture that should be of this shape, at `level` or else by the gradients.
fn miptail_sample_shape(id: u32, shape: u32, place: MiptailPlace, layer: u32, by_level: bool, level: f32, ddx: vec3f, ddy: vec3f) -> MiptailSample {
    let e = miptail_enter(id, shape, place);
    if !e.r.is_found {
        return e.instead;
    }
    let own_layer = select(0u, min(layer, e.r.extent.z - 1u), shape == MIPTAIL_LAYERED);
    return miptail_filter_levels(e.r, shape == MIPTAIL_VOLUME, e.p, own_layer, miptail_footprint_in(e, by_level, level, ddx, ddy));
}

fn miptail_fetch_shape(id: u32, shape: u32, texel: vec3i, level: u32) -> MiptailSample {
    var r = miptail_record(id);
    if !r.is_found || miptail_shape(r) != shape {
        return MiptailSample();
    }
    r.bits = insertBits(r.bits, MIPTAIL_POINT, MIPTAIL_FILTER_AT, MIPTAIL_FILTER_BITS);
    let is_volume = shape == MIPTAIL_VOLUME;
    let own = min(level, miptail_last_level(r));
    let size = max(r.extent >> vec3u(own, own, select(0u, own, is_volume)), vec3u(1u));
    let at = clamp(texel, vec3i(), vec3i(size) - 1);
    let center = (vec3f(at) + 0.5) / vec3f(size);
    var p = miptail_at(center);
    if !is_volume {
        // A float coordinate cannot tell the texels of the widest textures apart.
        let drift = center.xy * (r.size - vec2f(size.xy << vec2u(own)));
        p = miptail_anchored_at(at.xy << vec2u(own), 0.5 * f32(1u << own) + drift);
    }
    return miptail_filter_levels(r, is_volume, p, select(u32(at.z), 0u, is_volume), MiptailFootprint(f32(own), 1u, vec3f()));
}

// ---- For callers ----
//
// `id` is `TextureId::to_bits`. Coordinates run from 0 to 1. A NaN coordinate or level counts as 0, and a
// NaN or infinite gradient asks for the coarsest level. A removed texture, or one of another shape than
// the function's, gives transparent black, not exact.

// The next three also take a UDIM set, whose `v` runs upward unless its sampler says otherwise. Where it has
// no member, they give its fallback colour, as exact.

// Samples by the change of `uv` across the screen. Like `textureSample`, it is for fragment shaders, in
// uniform control flow.
fn miptail_sample(id: u32, uv: vec2f) -> MiptailSample {
    return miptail_sample_grad(id, uv, dpdx(uv), dpdy(uv));
}

// Samples at a level, which a trilinear sampler blends if it has a fraction.
fn miptail_sample_level(id: u32, uv: vec2f, level: f32) -> MiptailSample {
    return miptail_sample_shape(id, MIPTAIL_FLAT, miptail_at(vec3f(uv, 0.0)), 0u, true, level, vec3f(), vec3f());
}

// Samples by the change of `uv` from one pixel to the next, across and down.
fn miptail_sample_grad(id: u32, uv: vec2f, ddx: vec2f, ddy: vec2f) -> MiptailSample {
    return miptail_sample_shape(id, MIPTAIL_FLAT, miptail_at(vec3f(uv, 0.0)), 0u, false, 0.0, vec3f(ddx, 0.0), vec3f(ddy, 0.0));
}

// The same two at `offset` from the corner of the texel `origin` of level 0. The offset and the gradients
// are in texels of level 0. A float `uv` has steps of a sixteenth of a texel in a picture a million wide.
fn miptail_sample_level_at(id: u32, origin: vec2i, offset: vec2f, level: f32) -> MiptailSample {
    return miptail_sample_shape(id, MIPTAIL_FLAT, miptail_anchored_at(origin, offset), 0u, true, level, vec3f(), vec3f());
}

fn miptail_sample_grad_at(id: u32, origin: vec2i, offset: vec2f, ddx: vec2f, ddy: vec2f) -> MiptailSample {
    return miptail_sample_shape(id, MIPTAIL_FLAT, miptail_anchored_at(origin, offset), 0u, false, 0.0, vec3f(ddx, 0.0), vec3f(ddy, 0.0));
}

// One texel of a level, unfiltered. A position outside the level means the nearest texel inside.
fn miptail_fetch(id: u32, texel: vec2i, level: u32) -> MiptailSample {
    return miptail_fetch_shape(id, MIPTAIL_FLAT, vec3i(texel, 0), level);
}

// The same five for layered textures. A layer past the end means the last.
fn miptail_sample_layer_level(id: u32, uv: vec2f, layer: u32, level: f32) -> MiptailSample {
    return miptail_sample_shape(id, MIPTAIL_LAYERED, miptail_at(vec3f(uv, 0.0)), layer, true, level, vec3f(), vec3f());
}

fn miptail_sample_layer_grad(id: u32, uv: vec2f, layer: u32, ddx: vec2f, ddy: vec2f) -> MiptailSample {
    return miptail_sample_shape(id, MIPTAIL_LAYERED, miptail_at(vec3f(uv, 0.0)), layer, false, 0.0, vec3f(ddx, 0.0), vec3f(ddy, 0.0));
}

fn miptail_sample_layer_level_at(id: u32, origin: vec2i, offset: vec2f, layer: u32, level: f32) -> MiptailSample {
    return miptail_sample_shape(id, MIPTAIL_LAYERED, miptail_anchored_at(origin, offset), layer, true, level, vec3f(), vec3f());
}

fn miptail_sample_layer_grad_at(id: u32, origin: vec2i, offset: vec2f, layer: u32, ddx: vec2f, ddy: vec2f) -> MiptailSample {
    return miptail_sample_shape(id, MIPTAIL_LAYERED, miptail_anchored_at(origin, offset), layer, false, 0.0, vec3f(ddx, 0.0), vec3f(ddy, 0.0));
}

fn miptail_fetch_layer(id: u32, texel: vec2i, layer: u32, level: u32) -> MiptailSample {
    return miptail_fetch_shape(id, MIPTAIL_LAYERED, vec3i(texel, i32(min(layer, 0x7fffffffu))), level);
}

// And three for volumes.
fn miptail_sample_volume_level(id: u32, uvw: vec3f, level: f32) -> MiptailSample {
    return miptail_sample_shape(id, MIPTAIL_VOLUME, miptail_at(uvw), 0u, true, level, vec3f(), vec3f());
}

fn miptail_sample_volume_grad(id: u32, uvw: vec3f, ddx: vec3f, ddy: vec3f) -> MiptailSample {
    return miptail_sample_shape(id, MIPTAIL_VOLUME, miptail_at(uvw), 0u, false, 0.0, ddx, ddy);
}

fn miptail_fetch_volume(id: u32, texel: vec3i, level: u32) -> MiptailSample {
    return miptail_fetch_shape(id, MIPTAIL_VOLUME, texel, level);
}

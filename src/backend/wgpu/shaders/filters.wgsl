// A renderer's filters: bicubic, stochastic, with derivatives, and by direction.

// The stored channels of a texel, for a sample that asked for levels up to `last`. One outside the level is
// the border.
fn miptail_read_one(r: MiptailRecord, w: MiptailWindow, level: u32, last: u32, at: vec3i, visited: ptr<function, MiptailVisited>) -> vec4f {
    let texel = vec3u(vec2u(clamp(at.xy, vec2i(), w.size - 1)), u32(at.z));
    let key = miptail_tile_key(r, level, texel >> miptail_tile_shift(r));
    if any(key.xy != (*visited).key) {
        let found = miptail_find(key);
        (*visited).key = key.xy;
        (*visited).page = found.page;
        if found.page != MIPTAIL_NO_PAGE {
            miptail_note_use(key, found.cell);
        } else {
            miptail_note_miss(key, min(max(level, last) - last, MIPTAIL_ANCESTOR));
            (*visited).has_missed = true;
            if level >= miptail_tail_level(r) {
                (*visited).page = miptail_find(miptail_key(r.slot, MIPTAIL_PATCHED_TAIL, 0u, texel.z)).page;
            }
        }
    }
    let page = (*visited).page;
    if page == MIPTAIL_NO_PAGE {
        return vec4f();
    } else if any(vec2i(texel.xy) != at.xy) {
        return miptail_border(r);
    }
    return miptail_read_texel(r, page, miptail_in_layer(r, false, level, texel, page));
}

// The stored channels of one window and their derivatives. If it `is_stochastic`, they are those of one texel.
fn miptail_read_window(r: MiptailRecord, w: MiptailWindow, is_direction: bool, layer: u32, level: u32, last: u32, is_stochastic: bool, random: vec2f, visited: ptr<function, MiptailVisited>) -> mat3x4f {
    var sums = mat3x4f();
    var total = 0.0;
    let count = select(w.kernel * w.kernel, 1u, is_stochastic);
    // Near a pole, four more texels give its colour.
    for (var k = 0u; k < count + select(0u, 4u, w.fade > 0.0); k++) {
        var i = vec2u(k & (w.kernel - 1u), k >> (w.kernel >> 1u));
        let weights = miptail_weights(w, i);
        var weight = weights.x * weights.y * (1.0 - w.fade);
        if is_stochastic {
            i = miptail_choose(w, random);
            weight = 1.0;
        }
        var at = vec3i(w.first + vec2i(i), 0);
        if !is_direction {
            at = vec3i(miptail_addressed(at.xy, w.size, miptail_address(r).xy), 0);
        } else if miptail_is_cube(r) {
            at = miptail_fold_over_edge(w, at.xy);
        } else if k < count {
            at = vec3i(miptail_addressed(at.xy, vec2i(w.period, w.size.y), vec2u(MIPTAIL_WRAP, MIPTAIL_CLAMP)), 0);
        } else {
            at = vec3i(i32(2u * (k - count) + 1u) * w.period / 8, w.pole, 0);
            weight = 0.25 * w.fade;
        }
        if at.z < 0 || (is_direction && weight <= 0.0) {
            continue;
        }
        let texel = miptail_read_one(r, w, level, last, at + vec3i(0, 0, i32(layer)), visited);
        let slopes = miptail_slopes(w, i) * weights.yx * w.heading;
        // An infinite texel that has no weight must not make the sum NaN.
        sums += mat3x4f(select(vec4f(), texel * weight, weight > 0.0), texel * slopes.x, texel * slopes.y);
        total += weight;
    }
    return sums * select(1.0, 1.0 / total, is_direction);
}

// The taps of the levels asked for or, if one of those is missing, one tap of the finest level that is not.
// For a direction, the entry's place is that direction, and the footprint's spacing is in radians.
fn miptail_sum_windows(e: MiptailEntry, is_direction: bool, layer: u32, footprint: MiptailFootprint, interpolation: u32, is_stochastic: bool, random: vec4f) -> MiptailDerivatives {
    let r = e.r;
    let blends = miptail_filter(r) == MIPTAIL_TRILINEAR;
    let level = min(footprint.level, f32(miptail_last_level(r)));
    var first = u32(level + select(0.5, 0.0, blends));
    var blend = select(0.0, level - f32(first), blends);
    var taps = footprint.taps;
    var middle = e.p;
    let spacing = footprint.spacing / select(vec3f(r.size, 1.0), vec3f(1.0), e.p.is_anchored || is_direction);
    if is_stochastic {
        middle.at += spacing * (f32(min(u32(saturate(random.w) * f32(taps)), taps - 1u)) + 0.5 - 0.5 * f32(taps));
        first += u32(saturate(random.z) < blend);
        blend = 0.0;
        taps = 1u;
    }
    let last = first + u32(blend > 0.0);

    var is_exact = true;
    var sums = mat3x4f();
    var visited = MiptailVisited();
    var i = 0u;
    loop {
        let is_next = i >= taps;
        let own = first + u32(is_next);
        let kernel = miptail_kernel(r, interpolation, own);
        var tap = middle;
        if taps > 1u {
            tap.at += spacing * (f32(i - select(0u, taps, is_next)) + 0.5 - 0.5 * f32(taps));
        }
        var w: MiptailWindow;
        if is_direction {
            w = miptail_window_toward(r, tap.at, own, kernel);
        } else {
            w = miptail_window_at(e, tap, own, kernel);
        }
        let share = select(1.0 - blend, blend, is_next) / f32(taps);
        sums += miptail_read_window(r, w, is_direction, layer, own, last, is_stochastic, random.xy, &visited) * share;
        i++;
        if i >= select(taps, 2u * taps, blend > 0.0) {
            if !visited.has_missed | (first >= miptail_tail_level(r)) {
                break;
            }
            first += u32(!is_exact);
            is_exact = false;
            sums = mat3x4f();
            visited = MiptailVisited();
            blend = 0.0;
            taps = 1u;
            i = 0u;
        }
    }
    // If the tail is missing too, the sums were taken from one that was made around unreadable tiles, if any.
    if visited.has_missed && miptail_find(miptail_key(r.slot, MIPTAIL_PATCHED_TAIL, 0u, layer)).page == MIPTAIL_NO_PAGE {
        return MiptailDerivatives(miptail_fallback(r), vec4f(), vec4f(), false);
    }
    // A channel that is not stored does not change.
    let constant = miptail_expand(r, vec4f());
    let color = miptail_expand(r, sums[0]);
    return MiptailDerivatives(color, miptail_expand(r, sums[1]) - constant, miptail_expand(r, sums[2]) - constant, is_exact & !visited.has_missed);
}

// Unless it `needs_windows`, a lookup that has no cubic window is left to the hardware's filter.
fn miptail_filter_lookup(id: u32, l: MiptailLookup, interpolation: u32, needs_windows: bool, is_stochastic: bool, random: vec4f) -> MiptailDerivatives {
    var e = miptail_enter(id, select(MIPTAIL_FLAT, MIPTAIL_LAYERED, l.has_layer), l.place);
    var layer = min(l.layer, e.r.extent.z - 1u);
    var footprint = miptail_footprint_in(e, l.by_level || l.is_direction, l.level, l.ddx, l.ddy);
    if l.is_direction {
        let r = miptail_record(id);
        // Dividing by the largest part first keeps the squares within a float's range.
        let parts = abs(l.place.at);
        let is_sane = miptail_is_finite(parts.x + parts.y + parts.z) && any(parts > vec3f(1e-36));
        let largest = select(1.0, max(max(parts.x, parts.y), parts.z), is_sane);
        let on_cube = select(vec3f(0.0, 0.0, 1.0), l.place.at / largest, is_sane);
        let outward = inverseSqrt(dot(on_cube, on_cube));
        let d = on_cube * outward;
        e = MiptailEntry(r, miptail_at(d), 1.0, MiptailSample());
        e.r.is_found &= miptail_shape(r) <= MIPTAIL_LAYERED;
        layer = select(min(l.layer, r.extent.z - 1u), 6u * min(l.layer, r.extent.z / 6u - 1u), miptail_is_cube(r));
        if !l.by_level {
            // The taps are spread on the sphere, so that a footprint is as sharp at a pole as anywhere. How
            // finely level 0 resolves a direction varies smoothly, so no level jumps at an edge.
            let on_sphere = max(r.size.x * 0.15915494, r.size.y * 0.31830989);
            let per_radian = select(on_sphere, 0.5 * r.size.x / (outward * sqrt(outward)), miptail_is_cube(r));
            let scale = per_radian * outward / largest;
            footprint = miptail_footprint(r, (l.ddx - d * dot(l.ddx, d)) * scale, (l.ddy - d * dot(l.ddy, d)) * scale);
            footprint.spacing /= per_radian;
        }
    }
    if !e.r.is_found {
        return MiptailDerivatives(e.instead.color, vec4f(), vec4f(), e.instead.exact);
    }
    let level = min(footprint.level, f32(miptail_last_level(e.r)));
    let first = u32(level + select(0.5, 0.0, miptail_filter(e.r) == MIPTAIL_TRILINEAR));
    if !(needs_windows || l.is_direction) && miptail_kernel(e.r, interpolation, first) < 4u {
        let plain = miptail_filter_levels(e.r, false, e.p, layer, footprint);
        return MiptailDerivatives(plain.color, vec4f(), vec4f(), plain.exact);
    }
    return miptail_sum_windows(e, l.is_direction, layer, footprint, interpolation, is_stochastic && !l.is_direction, random);
}

// ---- For callers ----
//
// These take flat textures, UDIM sets, and layered textures if the lookup names a layer.

// The filtered colour. `interpolation` is `MIPTAIL_PLAIN`, `MIPTAIL_BICUBIC` or `MIPTAIL_SMART_BICUBIC`.
fn miptail_sample_filtered(id: u32, lookup: MiptailLookup, interpolation: u32) -> MiptailSample {
    let result = miptail_filter_lookup(id, lookup, interpolation, false, false, vec4f());
    return MiptailSample(result.color, result.exact);
}

// The same, with its derivatives: for a texel if the lookup has an origin. They are 0 for a point filter, and
// for a lookup by direction.
fn miptail_sample_derivatives(id: u32, lookup: MiptailLookup, interpolation: u32) -> MiptailDerivatives {
    return miptail_filter_lookup(id, lookup, interpolation, true, false, vec4f());
}

// One texel of the filter's, which four random numbers from 0 to 1 choose in proportion to its weight. So the
// mean over those numbers is the filtered colour, and only that texel's tile is needed. The numbers choose the
// column, the row, the level, and the place along an anisotropic footprint. A lookup by direction ignores them,
// and is filtered in full.
fn miptail_sample_stochastic(id: u32, lookup: MiptailLookup, interpolation: u32, random: vec4f) -> MiptailSample {
    let result = miptail_filter_lookup(id, lookup, interpolation, true, true, random);
    return MiptailSample(result.color, result.exact);
}

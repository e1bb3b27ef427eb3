// miptail's bindings, and the tables behind them. The library puts the constants, the slabs and the
// two functions that read a slab in front of this. Only `MiptailSample` and `miptail_size` are for callers.

// A colour, and whether it came from the level that was asked for.
struct MiptailSample {
    color: vec4f,
    exact: bool,
}

struct MiptailTableSize {
    records: u32,
    first_cell: u32,
    cell_shift: u32,
    cell_mask: u32,
}

@group(MIPTAIL_GROUP) @binding(0) var<uniform> miptail_table_size: MiptailTableSize;
// The textures' records, and then the hash table of resident tiles. A cell has a tile (x, y) and its page (z).
@group(MIPTAIL_GROUP) @binding(1) var<storage, read> miptail_tables: array<vec4u>;
// The set of misses that this frame has reported, a flag for each cell that it has read, the number
// of reports, a word of padding, and the reports.
@group(MIPTAIL_GROUP) @binding(2) var<storage, read_write> miptail_feedback: array<atomic<u32>>;
@group(MIPTAIL_GROUP) @binding(3) var miptail_bilinear: sampler;

const MIPTAIL_NO_PAGE = 0xffffffffu;

// The host's description of one texture.
struct MiptailRecord {
    is_found: bool,
    slot: u32,
    // The shape, the sampler and the rest are bit fields of these three.
    bits: u32,
    rows: u32,
    layout_bits: u32,
    extent: vec3u,
    // The width and height again, and one over a tile's.
    size: vec2f,
    per_tile: vec2f,
}

fn miptail_record(id: u32) -> MiptailRecord {
    let slot = extractBits(id, 0u, MIPTAIL_SLOT_BITS);
    let first = min(slot, miptail_table_size.records - 1u) * MIPTAIL_RECORD_UNITS;
    let a = miptail_tables[first];
    let b = miptail_tables[first + 1u];
    let c = bitcast<vec4f>(miptail_tables[first + 2u]);
    return MiptailRecord((a.z == id) & (b.x != 0u), slot, a.w, b.w, a.x, b.xyz, c.xy, c.zw);
}

// The width, height, and layers or slices of level 0. All are 0 for a removed texture.
fn miptail_size(id: u32) -> vec3u {
    let r = miptail_record(id);
    return select(vec3u(), r.extent, r.is_found);
}

// A bit field that has a value for each axis.
fn miptail_axes(word: u32, at: u32, bits: u32) -> vec3u {
    return (vec3u(word) >> (at + bits * vec3u(0u, 1u, 2u))) & vec3u((1u << bits) - 1u);
}

fn miptail_tile_shift(r: MiptailRecord) -> vec3u {
    return miptail_axes(r.bits, MIPTAIL_TILE_SHIFT_AT, MIPTAIL_TILE_SHIFT_BITS);
}

fn miptail_address(r: MiptailRecord) -> vec3u {
    return miptail_axes(r.bits, MIPTAIL_ADDRESS_AT, MIPTAIL_ADDRESS_BITS);
}

fn miptail_tail_level(r: MiptailRecord) -> u32 {
    return extractBits(r.bits, MIPTAIL_TAIL_LEVEL_AT, MIPTAIL_TAIL_LEVEL_BITS);
}

fn miptail_filter(r: MiptailRecord) -> u32 {
    return extractBits(r.bits, MIPTAIL_FILTER_AT, MIPTAIL_FILTER_BITS);
}

fn miptail_anisotropy_log2(r: MiptailRecord) -> u32 {
    return extractBits(r.bits, MIPTAIL_ANISOTROPY_AT, MIPTAIL_ANISOTROPY_BITS);
}

fn miptail_shape(r: MiptailRecord) -> u32 {
    return extractBits(r.bits, MIPTAIL_SHAPE_AT, MIPTAIL_SHAPE_BITS);
}

fn miptail_last_level(r: MiptailRecord) -> u32 {
    return extractBits(r.rows, MIPTAIL_LAST_LEVEL_AT, MIPTAIL_LAST_LEVEL_BITS);
}

fn miptail_flips_v(r: MiptailRecord) -> bool {
    return extractBits(r.rows, MIPTAIL_FLIPS_V_AT, MIPTAIL_FLIPS_V_BITS) != 0u;
}

fn miptail_row_stride(r: MiptailRecord) -> u32 {
    return extractBits(r.rows, MIPTAIL_ROW_STRIDE_AT, MIPTAIL_ROW_STRIDE_BITS);
}

fn miptail_border(r: MiptailRecord) -> vec4f {
    return bitcast<vec4f>(miptail_tables[r.slot * MIPTAIL_RECORD_UNITS + 3u]);
}

fn miptail_fallback(r: MiptailRecord) -> vec4f {
    return bitcast<vec4f>(miptail_tables[r.slot * MIPTAIL_RECORD_UNITS + 4u]);
}

// Makes a colour of the stored channels.
fn miptail_expand(r: MiptailRecord, c: vec4f) -> vec4f {
    let channels = extractBits(r.bits, MIPTAIL_CHANNELS_AT, MIPTAIL_CHANNELS_BITS);
    let alpha = select(select(1.0, c.y, channels == MIPTAIL_GREY_ALPHA), c.w, channels == MIPTAIL_RGBA);
    return vec4f(select(c.xxx, c.xyz, channels >= MIPTAIL_RGB), alpha);
}

// A tile's name (x, y), and its hash (z).
fn miptail_key(slot: u32, level: u32, column: u32, row: u32) -> vec3u {
    let plane = (1u << 25u) + (slot << 5u) + level;
    let hash = column * 0xc13fa9a9u + row * 0x91e10da5u + plane * 0x9e3779b1u;
    return vec3u((row << 18u) + column, (plane << 4u) + (row >> 14u), hash);
}

// The key of the tile at a place in a level's grid, or of the tail that holds it.
fn miptail_tile_key(r: MiptailRecord, level: u32, tile: vec3u) -> vec3u {
    let is_tail = level >= miptail_tail_level(r);
    let row = tile.z * select(miptail_row_stride(r), 1u, is_tail) + tile.y;
    return miptail_key(r.slot, select(level, MIPTAIL_TAIL, is_tail), tile.x, row);
}

struct MiptailFound {
    page: u32,
    cell: u32,
}

fn miptail_find(key: vec3u) -> MiptailFound {
    var index = key.z >> miptail_table_size.cell_shift;
    var cell = miptail_tables[miptail_table_size.first_cell + index];
    // Most tiles are in their first cell, and are spared the setting up of a loop.
    if any(cell.xy != key.xy) {
        while any(cell.xy != key.xy) & (cell.y != 0u) {
            index = (index + 1u) & miptail_table_size.cell_mask;
            cell = miptail_tables[miptail_table_size.first_cell + index];
        }
        cell.z = select(cell.z, MIPTAIL_NO_PAGE, cell.y == 0u);
    }
    return MiptailFound(cell.z, index);
}

fn miptail_append_report(key: vec3u, why: u32) {
    let count = MIPTAIL_SEEN_WORDS + miptail_table_size.cell_mask + 1u;
    let at = count + 2u + 2u * atomicAdd(&miptail_feedback[count], 1u);
    if at < arrayLength(&miptail_feedback) {
        atomicStore(&miptail_feedback[at], key.x);
        atomicStore(&miptail_feedback[at + 1u], key.y | (why << 30u));
    }
}

fn miptail_has_reported(cell: u32) -> bool {
    return atomicLoad(&miptail_feedback[MIPTAIL_SEEN_WORDS + cell]) != 0u;
}

// Reports a resident tile's use, once a frame.
fn miptail_note_use(key: vec3u, cell: u32) {
    if !miptail_has_reported(cell) {
        if atomicExchange(&miptail_feedback[MIPTAIL_SEEN_WORDS + cell], 1u) == 0u {
            miptail_append_report(key, MIPTAIL_USED);
        }
    }
}

// Reports a miss, once a frame. If the set is too full to take it, it waits for a later frame.
fn miptail_note_miss(key: vec3u, why: u32) {
    let mixed = (key.x ^ (key.x >> 15u)) * 0x85ebca6bu + (key.y | (why << 30u)) * 0xc2b2ae35u;
    let mark = max(mixed, 1u);
    let home = (key.z + why * 0x632be59bu) / (0xffffffffu / MIPTAIL_SEEN_WORDS + 1u);
    for (var probe = 0u; probe < 16u; probe++) {
        let entry = &miptail_feedback[(home + probe) % MIPTAIL_SEEN_WORDS];
        var found = atomicLoad(entry);
        if found == 0u {
            let result = atomicCompareExchangeWeak(entry, 0u, mark);
            if result.exchanged {
                miptail_append_report(key, why);
                return;
            }
            found = result.old_value;
        }
        if found == mark {
            return;
        }
    }
}

fn miptail_quiet_has_reported(cell: u32) -> bool {
    return true;
}

fn miptail_quiet_note_use(key: vec3u, cell: u32) {}

fn miptail_quiet_note_miss(key: vec3u, why: u32) {}

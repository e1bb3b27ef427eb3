// Decodes baseline JPEG tiles, with exactly the arithmetic of `codec/jpeg`.
//
// A Huffman stream has no marks at which a thread could start. But a decoder that starts at the
// wrong place soon falls into step with the right one. So each thread decodes a span of the scan
// from a guess, and then again from where the span before it ended, until no span's end moves. That
// finds where every block starts, and from there each block is a thread's own.

#include "decode.cuh"

enum { LOOKUP_BITS = 10 };

// As in `codec/jpeg/huffman.rs`. A symbol is its bits in all (5), its value's bits (4), and how
// many coefficients it stands for (7).
struct Table {
    u16 lookup[1 << LOOKUP_BITS], symbols[256];
    u32 limits[6];
    int offsets[6];
};

struct alignas(16) Frame {
    u32 width, height, components, is_ycbcr, wide, tall, interval, tables[3][2], padding[3];
    u16 quantization[3][64];
    Table huffman[4];

    __device__ u32 luma_blocks() const { return wide * tall; }
    __device__ u32 mcu_blocks() const { return luma_blocks() + components - 1; }
    __device__ u32 mcus_across() const { return (width + 8 * wide - 1) / (8 * wide); }
    __device__ u32 mcus() const { return mcus_across() * ((height + 8 * tall - 1) / (8 * tall)); }
    __device__ u32 plane_start(u32 component) const {
        return component ? 64 * mcus() * (luma_blocks() + component - 1) : 0;
    }
    __device__ u32 pitch(u32 component) const { return 8 * mcus_across() * (component ? 1 : wide); }
};

struct Span {
    u32 start;
    u16 interval, first;
};

// Where a decoder is: its bit, above its block within the MCU (3 bits), above its coefficient (6).
typedef u32 Position;

// What decoding a span has found.
struct alignas(16) SpanState {
    Position entry, exit;
    u32 padding[2];
    // The blocks that start in the span, and the sum of their DC differences for each component.
    // Later, the same over all earlier spans.
    u32 sums[4];
};

struct BlockStart {
    u32 bit;
    // The previous DC value of its component.
    int dc;
};

// The parts of a block's scratch memory. They start at multiples of 16 bytes.
struct Scratch {
    u32* words;
    Span* spans;
    SpanState* states;
    u8* planes;
    BlockStart* blocks;
};

// Reads bits from the most significant down.
struct Bits {
    const u32* next;
    u64 buffer;
    u32 count, position;

    __device__ Bits(const u32* words, u32 bit) : next(words + bit / 32 + 1), position(bit) {
        buffer = (u64)__byte_perm(words[bit / 32], 0, 0x0123) << (32 + bit % 32);
        count = 32 - bit % 32;
    }

    __device__ u32 peek() {
        if (count < 32) {
            buffer |= (u64)__byte_perm(*next++, 0, 0x0123) << (32 - count);
            count += 32;
        }
        return buffer >> 32;
    }

    __device__ void skip(u32 bits) { buffer <<= bits, count -= bits, position += bits; }
};

// The symbol whose code starts `bits`, or 0 if there is none.
DEVICE u32 find_symbol(const Table& table, u32 bits) {
    const u32 symbol = table.lookup[bits >> (32 - LOOKUP_BITS)];
    if (symbol) return symbol;
    u32 longer = 0;
#pragma unroll
    for (u32 i = 0; i < 6; i++) longer += bits >> 16 >= table.limits[i];
    if (longer == 6) return 0;
    return table.symbols[((bits >> (31 - LOOKUP_BITS - longer)) + table.offsets[longer]) % 256];
}

DEVICE int value_of(u32 symbol, u32 bits) {
    const int mask = (1 << (symbol >> 5 & 15)) - 1, stored = bits >> (32 - (symbol & 31)) & mask;
    return 2 * stored < mask ? stored - mask : stored;
}

// Decodes the symbols that start in a span, from `entry` on, and adds to `sums`. Returns where it
// ended. If `blocks` is not null, it notes there where each block starts.
DEVICE Position walk(const Frame& frame, const Scratch& scratch, u32 span, Position entry,
                     uint4& sums, BlockStart* blocks) {
    const Span next = scratch.spans[span + 1];
    const u32 end = 8 * next.start, luma_blocks = frame.luma_blocks(),
              mcu_blocks = frame.mcu_blocks();
    const bool ends_interval = next.first == span + 1;
    u32 block = entry >> 6 & 7, coefficient = entry & 63;
    u32 component = block < luma_blocks ? 0 : block - luma_blocks + 1;
    const Table* ac_table = frame.huffman + frame.tables[component][1];
    Bits bits(scratch.words, entry >> 9);
    while (bits.position < end) {
        const u32 ahead = bits.peek();
        const Table* table = ac_table;
        if (coefficient == 0) {
            // Ones pad an interval to a whole byte.
            const u32 left = end - bits.position;
            if (ends_interval && block == 0 && left < 8 && ~ahead >> (32 - left) == 0)
                return end << 9;
            component = block < luma_blocks ? 0 : block - luma_blocks + 1;
            table = frame.huffman + frame.tables[component][0];
            ac_table = frame.huffman + frame.tables[component][1];
        }
        // A wrong code is passed over here, since this may be a wrong guess. `decode_block` refuses
        // it.
        const u32 found = find_symbol(*table, ahead), symbol = found ? found : 1 << 9 | 1;
        if (coefficient == 0) {
            const u32 dc = component == 0 ? sums.y : component == 1 ? sums.z : sums.w;
            if (blocks) blocks[sums.x] = {bits.position, (int)dc};
            const u32 difference = value_of(symbol, ahead);
            sums.x++;
            sums.y += component == 0 ? difference : 0;
            sums.z += component == 1 ? difference : 0;
            sums.w += component == 2 ? difference : 0;
        }
        bits.skip(symbol & 31);
        coefficient += symbol >> 9;
        if (coefficient >= 64) coefficient = 0, block = block + 1 == mcu_blocks ? 0 : block + 1;
    }
    return bits.position << 9 | block << 6 | coefficient;
}

// Decodes each span until it starts where the one before it ends. Each turn settles at least one
// more.
DEVICE void synchronize(const Frame& frame, const Scratch& scratch, u32 span_count) {
    for (bool is_first_turn = true;; is_first_turn = false) {
        bool has_moved = false;
        for (u32 span = threadIdx.x; span < span_count; span += THREADS) {
            SpanState& state = scratch.states[span];
            // The span before may be writing its exit. Then there is another turn anyway.
            const Position entry = is_first_turn || scratch.spans[span].first == span
                                       ? 8 * scratch.spans[span].start << 9
                                       : *(volatile Position*)&scratch.states[span - 1].exit;
            if (!is_first_turn && entry == state.entry) continue;
            uint4 sums = {};
            state.exit = walk(frame, scratch, span, entry, sums, nullptr);
            state.entry = entry, *reinterpret_cast<uint4*>(state.sums) = sums;
            has_moved = true;
        }
        if (!__syncthreads_or(has_moved)) return;
    }
}

// Finds where each block starts. Returns whether every restart interval holds exactly its blocks.
DEVICE bool find_blocks(const Frame& frame, const Scratch& scratch, u32 span_count) {
    synchronize(frame, scratch, span_count);
    u32 totals[4] = {};
    bool is_wrong = false;
    for (u32 span = threadIdx.x; span - threadIdx.x < span_count; span += THREADS) {
        SpanState* const state = span < span_count ? scratch.states + span : nullptr;
#pragma unroll
        for (u32 i = 0; i < 4; i++) {
            const u32 before = block_sum_before(state ? state->sums[i] : 0, totals[i]);
            if (state) state->sums[i] = before;
        }
        if (!state) continue;
        const Span own = scratch.spans[span], next = scratch.spans[span + 1];
        if (own.first == span)
            is_wrong |= state->sums[0] != own.interval * frame.interval * frame.mcu_blocks();
        if (next.first == span + 1) is_wrong |= state->exit != 8 * next.start << 9;
    }
    if (__syncthreads_or(is_wrong || totals[0] != frame.mcus() * frame.mcu_blocks())) return false;

    for (u32 span = threadIdx.x; span < span_count; span += THREADS) {
        // DC values start from 0 in each restart interval.
        const u32 *own = scratch.states[span].sums,
                  *base = scratch.states[scratch.spans[span].first].sums;
        uint4 sums = {own[0], own[1] - base[1], own[2] - base[2], own[3] - base[3]};
        walk(frame, scratch, span, scratch.states[span].entry, sums, scratch.blocks);
    }
    __syncthreads();
    return true;
}

// One pass of the inverse DCT, over every `STEP`th value. Sums wrap, as they do on the host.
template <int STEP, int SHIFT>
DEVICE void transform(u32* v) {
    const u32 v0 = v[0], v1 = v[STEP], v2 = v[2 * STEP], v3 = v[3 * STEP];
    const u32 v4 = v[4 * STEP], v5 = v[5 * STEP], v6 = v[6 * STEP], v7 = v[7 * STEP];
    const u32 rotated = (v2 + v6) * 4433, low = rotated - v6 * 15137, high = rotated + v2 * 6270;
    const u32 bias = 1 << (SHIFT - 1);
    const u32 sum = ((v0 + v4) << 13) + bias, difference = ((v0 - v4) << 13) + bias;
    const u32 even[4] = {sum + high, difference + low, difference - low, sum - high};

    const u32 common = (v1 + v3 + v5 + v7) * 9633;
    const u32 outer = (v1 + v7) * 7373, inner = (v3 + v5) * 20995;
    const u32 first = common - (v1 + v5) * 3196, second = common - (v3 + v7) * 16069;
    const u32 odd[4] = {v1 * 12299 - outer + first, v3 * 25172 - inner + second,
                        v5 * 16819 - inner + first, v7 * 2446 - outer + second};
#pragma unroll
    for (int i = 0; i < 4; i++) {
        v[i * STEP] = (int)(even[i] + odd[i]) >> SHIFT;
        v[(7 - i) * STEP] = (int)(even[i] - odd[i]) >> SHIFT;
    }
}

DEVICE u32 clamp_to_byte(int value) { return min(max(value, 0), 255); }

// Decodes a block into its plane. Returns whether its codes are sound.
DEVICE bool decode_block(const Frame& frame, const Scratch& scratch, u32 index) {
    // Each thread's coefficients, in zigzag order.
    __shared__ short coefficients[64][THREADS];
    const u32 mcu = index / frame.mcu_blocks(), block = index % frame.mcu_blocks();
    const u32 component = block < frame.luma_blocks() ? 0 : block - frame.luma_blocks() + 1;
    const u16* const steps = frame.quantization[component];
#pragma unroll
    for (u32 k = 1; k < 64; k++) coefficients[k][threadIdx.x] = 0;

    const BlockStart start = scratch.blocks[index];
    const Table* table = frame.huffman + frame.tables[component][0];
    const Table* const ac_table = frame.huffman + frame.tables[component][1];
    Bits bits(scratch.words, start.bit);
    for (u32 done = 0; done < 64; table = ac_table) {
        const u32 ahead = bits.peek(), symbol = find_symbol(*table, ahead);
        const bool is_dc = done == 0, has_value = is_dc || (symbol >> 5 & 15);
        done += symbol >> 9;
        if (symbol == 0 || (has_value && done > 64)) return false;
        if (has_value) {
            const u32 value = value_of(symbol, ahead) + (is_dc ? (u32)start.dc : 0);
            coefficients[done - 1][threadIdx.x] = (short)(value * steps[done - 1]);
        }
        bits.skip(symbol & 31);
    }

    // The place in the zigzag order of each coefficient of a block.
    constexpr u8 ORDER[64] = {0,  1,  5,  6,  14, 15, 27, 28, 2,  4,  7,  13, 16, 26, 29, 42,
                              3,  8,  12, 17, 25, 30, 41, 43, 9,  11, 18, 24, 31, 40, 44, 53,
                              10, 19, 23, 32, 39, 45, 52, 54, 20, 22, 33, 38, 46, 51, 55, 60,
                              21, 34, 37, 47, 50, 56, 59, 61, 35, 36, 48, 49, 57, 58, 62, 63};
    u32 v[64];
#pragma unroll
    for (u32 i = 0; i < 64; i++) v[i] = (int)coefficients[ORDER[i]][threadIdx.x];
#pragma unroll
    for (u32 x = 0; x < 8; x++) transform<8, 11>(v + x);

    u32 column = mcu % frame.mcus_across(), row = mcu / frame.mcus_across();
    if (component == 0)
        column = column * frame.wide + block % 2, row = row * frame.tall + block / 2;
    const u32 pitch = frame.pitch(component);
    u8* const corner = scratch.planes + frame.plane_start(component) + 8 * (row * pitch + column);
#pragma unroll
    for (u32 y = 0; y < 8; y++) {
        transform<1, 18>(v + 8 * y);
        u64 samples = 0;
#pragma unroll
        for (u32 x = 0; x < 8; x++) samples |= (u64)clamp_to_byte((int)v[8 * y + x] + 128) << 8 * x;
        *reinterpret_cast<u64*>(corner + y * pitch) = samples;
    }
    return true;
}

// The planes of a colour tile, as opaque RGBA texels.
struct Colors {
    const u8 *luma, *second, *third;
    u32 luma_pitch, pitch, last_column, last_row;
    bool is_ycbcr, is_wide, is_tall;

    __device__ Colors(const Frame& frame, const u8* planes)
        : luma(planes),
          second(planes + frame.plane_start(1)),
          third(planes + frame.plane_start(2)),
          luma_pitch(frame.pitch(0)),
          pitch(frame.pitch(1)),
          last_column((frame.width - 1) / 2),
          last_row((frame.height - 1) / 2),
          is_ycbcr(frame.is_ycbcr),
          is_wide(frame.wide == 2),
          is_tall(frame.tall == 2) {}

    // A quarter of an interpolated sample comes from the stored one on its other side.
    static __device__ u32 other_side(u32 at, u32 last) {
        return at % 2 ? min(at / 2 + 1, last) : max(at / 2, 1u) - 1;
    }

    __device__ __forceinline__ int chroma(const u8* plane, u32 x, u32 y) const {
        if (!is_wide) return plane[y * pitch + x];
        const u8* near = plane + (is_tall ? y / 2 : y) * pitch;
        const u8* far = is_tall ? plane + other_side(y, last_row) * pitch : near;
        const u32 own = x / 2, other = other_side(x, last_column);
        const u32 bias = is_tall ? 8 - x % 2 : 4 + 4 * (x % 2);
        return (9 * near[own] + 3 * (far[own] + near[other]) + far[other] + bias) >> 4;
    }

    __device__ __forceinline__ u32 operator()(u32 x, u32 y) const {
        const int a = luma[y * luma_pitch + x], b = chroma(second, x, y), c = chroma(third, x, y);
        if (!is_ycbcr) return a | b << 8 | c << 16 | 255u << 24;
        const int cb = b - 128, cr = c - 128;
        return clamp_to_byte(a + ((91881 * cr + 32768) >> 16)) |
               clamp_to_byte(a + ((-22554 * cb - 46802 * cr + 32768) >> 16)) << 8 |
               clamp_to_byte(a + ((116130 * cb + 32768) >> 16)) << 16 | 255u << 24;
    }
};

DEVICE bool decode_tile(const Launch& launch, const Load& load, const Job& job, u8* slot) {
    __shared__ Frame frame;
    const TileRecord& tile = job.tile;
    // The spans follow the scan in the batch, so one copy brings both.
    const u32 stored_bytes = tile.spans - tile.offset + sizeof(Span) * (tile.span_count + 1);
    fetch(&frame, load.buffer + tile.frame, sizeof(Frame));
    fetch(slot, load.buffer + tile.offset, stored_bytes);
    __syncthreads();

    const u32 block_count = frame.mcus() * frame.mcu_blocks();
    Scratch scratch;
    scratch.words = reinterpret_cast<u32*>(slot);
    scratch.spans = reinterpret_cast<Span*>(slot + tile.spans - tile.offset);
    scratch.states = reinterpret_cast<SpanState*>(slot + round_up(stored_bytes));
    scratch.planes = reinterpret_cast<u8*>(scratch.states + tile.span_count);
    scratch.blocks = reinterpret_cast<BlockStart*>(scratch.planes + 64 * block_count);
    if (!find_blocks(frame, scratch, tile.span_count)) return false;

    bool is_wrong = false;
    for (u32 block = threadIdx.x; block < block_count; block += THREADS)
        is_wrong |= !decode_block(frame, scratch, block);
    if (__syncthreads_or(is_wrong)) return false;

    if (frame.components == 3) {
        place<u32>(launch, load, job, Colors(frame, scratch.planes));
    } else {
        const u32 pitch = frame.pitch(0);
        place<u8>(launch, load, job, [&](u32 x, u32 y) { return scratch.planes[y * pitch + x]; });
    }
    return true;
}

extern "C" __global__ void __launch_bounds__(THREADS, 2)
    decode_jpeg(const __grid_constant__ Launch launch) {
    for_each_tile(launch, [&](const Load& load, const Job& job, u8* slot) {
        return decode_tile(launch, load, job, slot);
    });
}

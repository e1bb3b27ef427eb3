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
    // The blocks that start in earlier spans, and the sum of their DC differences for each
    // component.
    u32 sums[4];
};

struct BlockStart {
    u32 bit;
    // The previous DC value of its component.
    int dc;
};

// The parts of a block's scratch memory. They start at multiples of 16 bytes.
struct Scratch {
    // The scan, with the first bit of each word at the top.
    u32* words;
    Span* spans;
    SpanState* states;
    u8* planes;
    BlockStart* blocks;
};

// The scan is here too while its blocks are being found, if it fits. Then it is each thread's
// coefficients, in zigzag order.
union Workspace {
    u32 words[32 * THREADS];
    short coefficients[64][THREADS];
};

// The 32 bits from this one on.
DEVICE u32 peek(const u32* words, u32 bit) {
    return __funnelshift_l(words[bit / 32 + 1], words[bit / 32], bit);
}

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

// Finds where the blocks of a scan start. `words` is the scan, in whichever memory it is.
struct BlockFinder {
    const Frame& frame;
    const Scratch& scratch;
    const u32* words;
    u32 span_count;

    // A wrong code is passed over, since it may be a wrong guess's. `decode_block` refuses it.
    __device__ __forceinline__ u32 symbol_at(u32 tables, u32 block, bool is_dc, u32 ahead) const {
        const u32 found =
            find_symbol(frame.huffman[tables >> (4 * block + (is_dc ? 0 : 2)) & 3], ahead);
        return found ? found : 1 << 9 | 1;
    }

    // Two bits for the DC table and two for the AC table of each block of an MCU.
    __device__ __forceinline__ u32 packed_tables() const {
        u32 tables = 0;
        for (u32 block = 0; block < frame.mcu_blocks(); block++) {
            const u32* pair =
                frame.tables[block < frame.luma_blocks() ? 0 : block - frame.luma_blocks() + 1];
            tables |= (pair[0] | pair[1] << 2) << 4 * block;
        }
        return tables;
    }

    // Where a decoder is after the symbols that start from `entry` to before bit `end`. Settling
    // the spans is a chain of these, so it does nothing else.
    __device__ __forceinline__ Position skim(u32 tables, Position entry, u32 end) const {
        const u32 last_block = frame.mcu_blocks() - 1;
        u32 bit = entry >> 9, block = entry >> 6 & 7, coefficient = entry & 63;
        while (bit < end) {
            const u32 next_block = block == last_block ? 0 : block + 1;
            const u32 symbol = symbol_at(tables, block, coefficient == 0, peek(words, bit));
            bit += symbol & 31, coefficient += symbol >> 9;
            block = coefficient < 64 ? block : next_block;
            coefficient = coefficient < 64 ? coefficient : 0;
        }
        return bit << 9 | block << 6 | coefficient;
    }

    // Skims each span until it starts where the one before it ends. Each turn settles at least one
    // more.
    __device__ __forceinline__ void synchronize(u32 tables) const {
        for (u32 span = threadIdx.x; span < span_count; span += THREADS) {
            const Position guess = 8 * scratch.spans[span].start << 9;
            scratch.states[span].entry = guess;
            scratch.states[span].exit = skim(tables, guess, 8 * scratch.spans[span + 1].start);
        }
        for (bool has_moved = true; __syncthreads_or(has_moved);) {
            has_moved = false;
            for (u32 span = threadIdx.x; span < span_count; span += THREADS) {
                if (scratch.spans[span].first == span) continue;
                // The span before may be writing its exit. Then there is another turn anyway.
                SpanState& state = scratch.states[span];
                const Position entry = *(volatile Position*)&scratch.states[span - 1].exit;
                if (entry == state.entry) continue;
                state.entry = entry, has_moved = true;
                state.exit = skim(tables, entry, 8 * scratch.spans[span + 1].start);
            }
        }
    }

    // Decodes the symbols of a settled span, and adds to `sums`. Returns where it ended. If NOTES,
    // it notes where each block starts. A whole warp calls this, even threads that are past the
    // last span.
    template <bool NOTES>
    __device__ __forceinline__ Position walk(u32 tables, u32 span, uint4& sums) const {
        const bool is_active = span < span_count;
        const Span next = scratch.spans[is_active ? span + 1 : 0];
        const Position entry = scratch.states[is_active ? span : 0].entry;
        const u32 end = 8 * next.start, luma_blocks = frame.luma_blocks(),
                  mcu_blocks = frame.mcu_blocks();
        // Ones pad an interval to a whole byte.
        const u32 padding_from = next.first == span + 1 ? end - 7 : end;
        u32 bit = entry >> 9, block = entry >> 6 & 7, coefficient = entry & 63;
        while (any_in_warp(bit < end)) {
            if (bit >= end) continue;
            const bool is_dc = coefficient == 0;
            const u32 ahead = peek(words, bit), symbol = symbol_at(tables, block, is_dc, ahead);
            if (bit >= padding_from && is_dc && block == 0 && ~ahead >> (32 - (end - bit)) == 0) {
                bit = end;
                continue;
            }
            const bool is_luma = block < luma_blocks, is_last = block + 1 == mcu_blocks;
            if (NOTES && is_dc)
                scratch.blocks[sums.x] = {bit, (int)(is_luma ? sums.y : is_last ? sums.w : sums.z)};
            const u32 difference = is_dc ? value_of(symbol, ahead) : 0;
            sums.x += is_dc;
            sums.y += is_luma ? difference : 0;
            sums.z += !is_luma && !is_last ? difference : 0;
            sums.w += !is_luma && is_last ? difference : 0;
            bit += symbol & 31, coefficient += symbol >> 9;
            block = coefficient < 64 ? block : is_last ? 0 : block + 1;
            coefficient = coefficient < 64 ? coefficient : 0;
        }
        return bit << 9 | block << 6 | coefficient;
    }

    // Returns whether every restart interval holds exactly its blocks.
    __device__ __forceinline__ bool find() const {
        const u32 tables = packed_tables();
        synchronize(tables);
        u32 totals[4] = {};
        bool is_wrong = false;
        for (u32 span = threadIdx.x; span - threadIdx.x < span_count; span += THREADS) {
            SpanState* const state = span < span_count ? scratch.states + span : nullptr;
            uint4 found = {};
            const Position exit = walk<false>(tables, span, found);
            const u32 sums[4] = {found.x, found.y, found.z, found.w};
#pragma unroll
            for (u32 i = 0; i < 4; i++) {
                const u32 before = block_sum_before(sums[i], totals[i]);
                if (state) state->sums[i] = before;
            }
            if (!state) continue;
            const Span own = scratch.spans[span], next = scratch.spans[span + 1];
            if (own.first == span)
                is_wrong |= state->sums[0] != own.interval * frame.interval * frame.mcu_blocks();
            if (next.first == span + 1) is_wrong |= exit != 8 * next.start << 9;
        }
        if (__syncthreads_or(is_wrong || totals[0] != frame.mcus() * frame.mcu_blocks()))
            return false;

        for (u32 span = threadIdx.x; span - threadIdx.x < span_count; span += THREADS) {
            // DC values start from 0 in each restart interval.
            const u32 index = min(span, span_count - 1);
            const u32 *own = scratch.states[index].sums,
                      *base = scratch.states[scratch.spans[index].first].sums;
            uint4 sums = {own[0], own[1] - base[1], own[2] - base[2], own[3] - base[3]};
            walk<true>(tables, span, sums);
        }
        __syncthreads();
        return true;
    }
};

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

// Decodes a block into its plane. Returns whether its codes are sound. A whole warp calls this.
DEVICE bool decode_block(const Frame& frame, const Scratch& scratch, Workspace& workspace,
                         u32 index) {
    auto& coefficients = workspace.coefficients;
    const u32 mcu = index / frame.mcu_blocks(), block = index % frame.mcu_blocks();
    const u32 component = block < frame.luma_blocks() ? 0 : block - frame.luma_blocks() + 1;
    const u16* const steps = frame.quantization[component];
#pragma unroll
    for (u32 k = 1; k < 64; k++) coefficients[k][threadIdx.x] = 0;

    const BlockStart start = scratch.blocks[index];
    const Table* table = frame.huffman + frame.tables[component][0];
    const Table* const ac_table = frame.huffman + frame.tables[component][1];
    bool is_sound = true;
    for (u32 done = 0, bit = start.bit; any_in_warp(done < 64 && is_sound); table = ac_table) {
        if (done >= 64 || !is_sound) continue;
        const u32 ahead = peek(scratch.words, bit), symbol = find_symbol(*table, ahead);
        const bool is_dc = done == 0, has_value = is_dc || (symbol >> 5 & 15);
        bit += symbol & 31, done += symbol >> 9;
        is_sound = symbol != 0 && !(has_value && done > 64);
        if (has_value && is_sound) {
            const u32 value = value_of(symbol, ahead) + (is_dc ? (u32)start.dc : 0);
            coefficients[done - 1][threadIdx.x] = (short)(value * steps[done - 1]);
        }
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
    return is_sound;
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
    __device__ __forceinline__ Quad<int> chroma(const u8* plane, u32 x, u32 y) const {
        if (!is_wide) return bytes_at(plane + y * pitch + x);
        const u32 other_row = y % 2 ? min(y / 2 + 1, last_row) : max(y / 2, 1u) - 1;
        const u8 *near = plane + (is_tall ? y / 2 : y) * pitch,
                 *far = is_tall ? plane + other_row * pitch : near;
        int sums[4];
#pragma unroll
        for (u32 n = 0; n < 4; n++) {
            const u32 column = min(max(x / 2 + n, 1u) - 1, last_column);
            sums[n] = 3 * near[column] + far[column];
        }
        const int left_bias = is_tall ? 8 : 4, right_bias = is_tall ? 7 : 8;
        return {
            {(3 * sums[1] + sums[0] + left_bias) >> 4, (3 * sums[1] + sums[2] + right_bias) >> 4,
             (3 * sums[2] + sums[1] + left_bias) >> 4, (3 * sums[2] + sums[3] + right_bias) >> 4}};
    }

    static __device__ __forceinline__ Quad<int> bytes_at(const u8* at) {
        const int word = *reinterpret_cast<const int*>(at);
        return {{word & 255, word >> 8 & 255, word >> 16 & 255, word >> 24 & 255}};
    }

    __device__ __forceinline__ u32 texel(int a, int b, int c) const {
        if (!is_ycbcr) return a | b << 8 | c << 16 | 255u << 24;
        const int cb = b - 128, cr = c - 128;
        return clamp_to_byte(a + ((91881 * cr + 32768) >> 16)) |
               clamp_to_byte(a + ((-22554 * cb - 46802 * cr + 32768) >> 16)) << 8 |
               clamp_to_byte(a + ((116130 * cb + 32768) >> 16)) << 16 | 255u << 24;
    }

    __device__ __forceinline__ Quad<u32> operator()(u32 x, u32 y) const {
        const Quad<int> a = bytes_at(luma + y * luma_pitch + x), b = chroma(second, x, y),
                        c = chroma(third, x, y);
        Quad<u32> quad;
#pragma unroll
        for (u32 n = 0; n < 4; n++) quad.texels[n] = texel(a.texels[n], b.texels[n], c.texels[n]);
        return quad;
    }
};

DEVICE bool decode_tile(const Launch& launch, const Load& load, const Job& job, u8* slot) {
    __shared__ Frame frame;
    __shared__ Workspace workspace;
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
    // A decoder peeks up to two words past the last.
    const u32 word_count = tile.len / 4 + 3;
    const bool fits = word_count <= sizeof(workspace) / 4;
    for (u32 i = threadIdx.x; i < word_count; i += THREADS) {
        const u32 word = __byte_perm(scratch.words[i], 0, 0x0123);
        if (4 * i < tile.len) scratch.words[i] = word;
        if (fits) workspace.words[i] = word;
    }
    __syncthreads();
    const bool is_found = fits
                              ? BlockFinder{frame, scratch, workspace.words, tile.span_count}.find()
                              : BlockFinder{frame, scratch, scratch.words, tile.span_count}.find();
    if (!is_found) return false;

    // Spare threads of the last warp repeat the last block.
    bool is_wrong = false;
    for (u32 block = threadIdx.x; block / 32 * 32 < block_count; block += THREADS)
        is_wrong |= !decode_block(frame, scratch, workspace, min(block, block_count - 1));
    if (__syncthreads_or(is_wrong)) return false;

    if (frame.components == 3) {
        place(launch, load, job, Colors(frame, scratch.planes));
    } else {
        const u32 pitch = frame.pitch(0);
        place(launch, load, job, [&](u32 x, u32 y) {
            return *reinterpret_cast<const Quad<u8>*>(scratch.planes + y * pitch + x);
        });
    }
    return true;
}

extern "C" __global__ void __launch_bounds__(THREADS, 2)
    decode_jpeg(const __grid_constant__ Launch launch) {
    for_each_tile(launch, [&](const Load& load, const Job& job, u8* slot) {
        return decode_tile(launch, load, job, slot);
    });
}

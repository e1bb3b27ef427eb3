// Decodes tiles that are uncompressed or deflated, from TIFF and from OpenEXR.

#include "decode.cuh"

#include "inflate.cuh"

template <u32 BYTES>
DEVICE u32 load_sample(const u8* at, bool is_big_endian) {
    u32 value = 0;
#pragma unroll
    for (u32 b = 0; b < BYTES; b++) value |= (u32)at[is_big_endian ? BYTES - 1 - b : b] << 8 * b;
    return value;
}

template <u32 BYTES>
DEVICE void store_sample(u8* at, bool is_big_endian, u32 value) {
#pragma unroll
    for (u32 b = 0; b < BYTES; b++) at[is_big_endian ? BYTES - 1 - b : b] = value >> 8 * b;
}

// TIFF's predictors. A warp takes a row, and each of its threads a run of that row's texels.
template <u32 BYTES>
DEVICE void sum_along_rows(const TileRecord& tile, u8* plain) {
    const u32 lanes = tile.lanes, step = lanes * BYTES, count = tile.row_step / step;
    const u32 run = (count + 31) / 32, first = min(threadIdx.x % 32 * run, count);
    const u32 last = min(first + run, count);
    const bool is_big_endian = tile.is_big_endian;
    for (u32 y = threadIdx.x / 32; y < tile.height; y += WARPS) {
        u8* const row = plain + y * tile.row_step;
        u32 sums[4] = {};
        for (u32 x = first; x < last; x++) {
#pragma unroll
            for (u32 c = 0; c < 4; c++)
                if (c < lanes)
                    sums[c] += load_sample<BYTES>(row + x * step + c * BYTES, is_big_endian);
        }
#pragma unroll
        for (u32 c = 0; c < 4; c++) sums[c] = warp_sum_through(sums[c]) - sums[c];
        for (u32 x = first; x < last; x++) {
#pragma unroll
            for (u32 c = 0; c < 4; c++)
                if (c < lanes)
                    sums[c] += load_sample<BYTES>(row + x * step + c * BYTES, is_big_endian);
#pragma unroll
            for (u32 c = 0; c < 4; c++)
                if (c < lanes)
                    store_sample<BYTES>(row + x * step + c * BYTES, is_big_endian, sums[c]);
        }
    }
}

// OpenEXR's predictor: each byte but the first is its difference from the one before, plus 128.
// This works in units of 16 bytes, and so may run a little past the end.
DEVICE void sum_through_tile(const TileRecord& tile, u8* plain) {
    u32 total = 128;
    for (u32 at = 16 * threadIdx.x; at - 16 * threadIdx.x < tile.plain_len; at += 16 * THREADS) {
        uint4* const unit = at < tile.plain_len ? reinterpret_cast<uint4*>(plain + at) : nullptr;
        const uint4 stored = unit ? *unit : uint4{};
        const u32 words[4] = {stored.x, stored.y, stored.z, stored.w};
        u32 sums[16], sum = 0, out[4] = {};
#pragma unroll
        for (u32 i = 0; i < 16; i++) sums[i] = sum += (words[i / 4] >> i % 4 * 8) + 128;
        const u32 before = block_sum_before(sum, total);
#pragma unroll
        for (u32 i = 0; i < 16; i++) out[i / 4] |= (before + sums[i]) % 256 << i % 4 * 8;
        if (unit) *unit = {out[0], out[1], out[2], out[3]};
    }
}

DEVICE void pack(const u32* words, u8& texel) { texel = words[0]; }
DEVICE void pack(const u32* words, u16& texel) { texel = words[0]; }
DEVICE void pack(const u32* words, u32& texel) { texel = words[0]; }
DEVICE void pack(const u32* words, uint2& texel) { texel = {words[0], words[1]}; }
DEVICE void pack(const u32* words, uint4& texel) {
    texel = {words[0], words[1], words[2], words[3]};
}

// Puts each texel together from the bytes that the record names.
template <class Texel>
DEVICE void gather(const Launch& launch, const Load& load, const Job& job, const u8* plain) {
    const TileRecord& tile = job.tile;
    place(launch, load, job, [&](u32 x, u32 y) {
        Quad<Texel> quad;
#pragma unroll
        for (u32 n = 0; n < 4; n++) {
            const u8* const own =
                plain + y * tile.row_step + min(x + n, tile.width - 1) * tile.texel_step;
            u32 words[4] = {};
#pragma unroll
            for (u32 k = 0; k < sizeof(Texel); k++) {
                const int from = tile.bytes[k];
                words[k / 4] |= (u32)(from < 0 ? ~from : own[from]) << k % 4 * 8;
            }
            pack(words, quad.texels[n]);
        }
        return quad;
    });
}

// The twin of the table in `codec/premultiplied.rs`. Few tiles need it, so it is kept out of line.
static __device__ __noinline__ u32 in_linear_light(u32 code, u32 alpha) {
    const double color = (double)code / alpha;
    const double linear = color <= 0.04045 ? color / 12.92 : pow((color + 0.055) / 1.055, 2.4);
    const double light = linear * alpha / 255;
    const double encoded = light <= 0.0031308 ? 12.92 * light : 1.055 * pow(light, 1 / 2.4) - 0.055;
    return encoded < 1 ? (u32)(encoded * 255 + 0.5) : 255;
}

// Converts 8-bit sRGB colour that was multiplied by alpha after encoding, in place.
DEVICE void remultiply(const TileRecord& tile, u8* plain) {
    for (u32 i = threadIdx.x; i < tile.width * tile.height; i += THREADS) {
        u8* const texel = plain + i * tile.lanes;
        const u32 alpha = texel[tile.lanes - 1];
        if (alpha == 0 || alpha == 255) continue;
        for (u32 c = 0; c + 1 < tile.lanes; c++) texel[c] = in_linear_light(texel[c], alpha);
    }
    __syncthreads();
}

DEVICE bool decode_tile(const Launch& launch, const Load& load, const Job& job, u8* slot) {
    const TileRecord& tile = job.tile;
    const u32 lead = tile.offset % 16;
    fetch(slot, load.buffer + tile.offset - lead, lead + tile.len);
    __syncthreads();

    u8* plain = slot + lead;
    if (tile.is_deflated) {
        plain = slot + round_up(lead + tile.len) + OVERRUN;
        if (!inflate(reinterpret_cast<u32*>(slot), lead, tile.len, plain, tile.plain_len))
            return false;
    }
    if (tile.differences == THROUGH_TILE) sum_through_tile(tile, plain);
    else if (tile.differences == ALONG_ROWS && tile.sample_bytes == 1)
        sum_along_rows<1>(tile, plain);
    else if (tile.differences == ALONG_ROWS && tile.sample_bytes == 2)
        sum_along_rows<2>(tile, plain);
    else if (tile.differences == ALONG_ROWS) sum_along_rows<4>(tile, plain);
    __syncthreads();
    if (tile.is_remultiplied) remultiply(tile, plain);

    switch (job.directory.texel_bytes) {
        case 1:
            gather<u8>(launch, load, job, plain);
            break;
        case 2:
            gather<u16>(launch, load, job, plain);
            break;
        case 4:
            gather<u32>(launch, load, job, plain);
            break;
        case 8:
            gather<uint2>(launch, load, job, plain);
            break;
        default:
            gather<uint4>(launch, load, job, plain);
    }
    return true;
}

extern "C" __global__ void __launch_bounds__(THREADS, 3)
    decode_lossless(const __grid_constant__ Launch launch) {
    for_each_tile(launch, [&](const Load& load, const Job& job, u8* slot) {
        return decode_tile(launch, load, job, slot);
    });
}

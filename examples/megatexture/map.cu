// A flat map of any size. `map.rs` is the same picture on the CPU.

#include "miptail.cuh"
#include "srgb.cuh"

struct Map {
    int origin[2];
    float corner[2], across[2], down[2];
};

extern "C" __global__ void shade(miptail::Textures textures, miptail::TextureId id,
                                 cudaTextureObject_t, Map map, uchar4* pixels) {
    const int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    const float2 across = {map.across[0], map.across[1]}, down = {map.down[0], map.down[1]};
    const float2 offset = {map.corner[0] + x * across.x + y * down.x,
                           map.corner[1] + x * across.y + y * down.y};
    const float4 color =
        miptail::sample_grad_at(textures, id, {map.origin[0], map.origin[1]}, offset, across, down);
    pixels[y * gridDim.x * blockDim.x + x] =
        make_uchar4(to_srgb(color.x), to_srgb(color.y), to_srgb(color.z), 255);
}

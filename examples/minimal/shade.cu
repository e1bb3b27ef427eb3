#include "miptail.cuh"

// Draws the middle of a texture, 512 pixels square.
extern "C" __global__ void shade(miptail::Textures textures, miptail::TextureId id,
                                 uchar4* pixels) {
    const float step = 0.2f / 512;
    const float2 uv = {0.4f + step * threadIdx.x, 0.4f + step * blockIdx.x};
    const float4 c = miptail::sample_grad(textures, id, uv, {step, 0}, {0, step});
    pixels[blockIdx.x * 512 + threadIdx.x] =
        make_uchar4(255 * sqrtf(c.x), 255 * sqrtf(c.y), 255 * sqrtf(c.z), 255);
}

// Marches rays through a streamed cloud in the unit cube.

#include "miptail.cuh"

// Draws the band of rows from `top` on, one block a row. `misses` counts the samples that were not
// exact.
extern "C" __global__ void march(miptail::Textures textures, miptail::TextureId cloud,
                                 unsigned int top, uchar4* pixels, unsigned int* misses) {
    const int STEPS = 384;
    const unsigned int x = threadIdx.x, y = top + blockIdx.x;
    const float pixel = 1.0f / blockDim.x, u = (x + 0.5f) * pixel, v = (y + 0.5f) * pixel;
    float light = 0, clear = 1;
    unsigned int missed = 0;
    const auto density = [&](float3 p) {
        bool exact;
        const float value =
            miptail::sample_volume_grad(textures, cloud, p, {pixel, 0, 0}, {0, pixel, 0}, &exact).x;
        missed += !exact;
        return value;
    };
    for (int step = 0; step < STEPS && clear > 0.004f; step++) {
        const float3 p = {u, v, (step + 0.5f) / STEPS};
        const float here = density(p);
        if (here == 0) continue;
        // Lit from the upper left, by how much thinner the cloud is that way.
        const float shade = density({p.x - 0.012f, p.y - 0.016f, p.z - 0.008f}) +
                            density({p.x - 0.03f, p.y - 0.04f, p.z - 0.02f});
        const float stopped = 1 - __expf(-0.35f * here);
        light += clear * stopped * (0.16f + 0.84f * __expf(-2.5f * shade));
        clear *= 1 - stopped;
    }
    const auto channel = [&](float sun, float sky) {
        return 255 * sqrtf(__saturatef(light * sun + clear * sky));
    };
    pixels[y * blockDim.x + x] =
        make_uchar4(channel(1, 0.05f + 0.2f * v), channel(0.96f, 0.16f + 0.27f * v),
                    channel(0.94f, 0.5f + 0.25f * v), 255);
    if (missed) atomicAdd(misses, missed);
}

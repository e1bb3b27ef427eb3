// Kernels that show the effects of the `cuda` module's settings.

#include "miptail.cuh"

// As any program would sample, knowing nothing of miptail.
extern "C" __global__ void sample(cudaTextureObject_t texture, float u, float level, int layer,
                                  float4* out) {
    *out = layer < 0 ? tex2DLod<float4>(texture, u, 0.5f, level)
                     : tex2DLayeredLod<float4>(texture, u, 0.5f, layer, level);
}

extern "C" __global__ void sample_integers(cudaTextureObject_t texture, uint4* out) {
    *out = tex2DLod<uint4>(texture, 0.5f, 0.5f, 0.0f);
}

extern "C" __global__ void cluster_size(unsigned int* out) {
    asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(*out));
}

// Triggers, then waits a while for `words[0]`. `words[1]` says whether it came.
static __device__ void trigger_and_wait(volatile unsigned int* words) {
    asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
    for (const long long start = clock64(); !words[0] && clock64() - start < 400000000;) {
    }
    words[1] = words[0];
}

extern "C" __global__ void lead(unsigned int* words) { trigger_and_wait(words); }

extern "C" __global__ void follow(volatile unsigned int* words) { words[0] = 1; }

// Triggers long before it samples.
extern "C" __global__ void lead_then_sample(miptail::Textures textures, miptail::TextureId id,
                                            unsigned int* words) {
    trigger_and_wait(words);
    words[2] = 255 * miptail::sample_level(textures, id, {0.5f, 0.5f}, 0.0f).x;
}

// Samples at random in a window of each texture, and checks every sample.

#include "miptail.cuh"

enum { SIDE = 4096, WINDOW = 2896, TEXTURES = 8 };

struct Scene {
    miptail::TextureId ids[TEXTURES];
    unsigned int marks[TEXTURES], left, top, frame;
};

static __device__ unsigned int mix(unsigned int x) {
    x = (x ^ x >> 16) * 0x7feb352du;
    x = (x ^ x >> 15) * 0x846ca68bu;
    return x ^ x >> 16;
}

// Tallies are of wrong, exact and coarser samples, and of those that had the fallback colour.
extern "C" __global__ void check(miptail::Textures textures, Scene scene, unsigned int first,
                                 unsigned long long* tallies) {
    const unsigned int thread = blockIdx.x * blockDim.x + threadIdx.x,
                       random = mix(thread + mix(scene.frame));
    const unsigned int which = first + thread % (TEXTURES / 2), is_filtered = thread >> 8 & 1;
    const int x = (scene.left + random % WINDOW) % SIDE,
              y = (scene.top + mix(random) % WINDOW) % SIDE;
    bool exact;
    const float4 c = is_filtered
                         ? miptail::sample_level(textures, scene.ids[which],
                                                 {(x + 0.5f) / SIDE, (y + 0.5f) / SIDE}, 0, &exact)
                         : miptail::fetch(textures, scene.ids[which], {x, y}, 0, &exact);
    // Red and green are the texel's own, blue is its texture's, and alpha is its level.
    const unsigned int level = lrintf(255 * c.w), own = lrintf(255 * c.x) | lrintf(255 * c.y) << 8;
    const bool is_own =
        level < 13 && own == ((x >> level) * 0x9e3779b1u + (y >> level) * 0x85ebca77u) >> 16;
    const bool is_right = lrintf(255 * c.z) == scene.marks[which] && exact == (level == 0) &&
                          (is_own || is_filtered && !exact);
    const unsigned int kind = c.w == -1.0f && !exact ? 3 : !is_right ? 0 : exact ? 1 : 2;
    const unsigned int alike = __match_any_sync(__activemask(), kind);
    if (__ffs(alike) - 1 == threadIdx.x % 32) atomicAdd(tallies + kind, __popc(alike));
}

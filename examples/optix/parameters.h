// What the host gives the OptiX programs for each launch.

#include <miptail.h>
#include <optix.h>

#ifdef __CUDACC__
#include <miptail.cuh>
#endif

constexpr unsigned WIDTH = 1024, HEIGHT = 640;

struct Parameters {
    // The host only fills this in, with `miptail_begin_frame`.
#ifdef __CUDACC__
    miptail::Textures textures;
#else
    uint64_t textures[MIPTAIL_TEXTURES_BYTES / 8];
#endif
    miptail_texture texture;
    OptixTraversableHandle scene;
    // Three for each triangle.
    const float3* corners;
    const float2* uvs;
    // The pixels to make, and a count followed by those that missed.
    const unsigned* items;
    unsigned* missed;
    uchar3* pixels;
};

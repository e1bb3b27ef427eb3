// A CUDA C++ host on the runtime API: `tunnel IMAGE [sparse|atlas]` wraps a picture around a
// tunnel, and writes tunnel.ppm.

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "miptail.cuh"
#include "miptail.h"

constexpr unsigned WIDTH = 1024, HEIGHT = 640;

__device__ float2 wall(float x, float y) {
    return {atan2f(x, y) / 6.2831853f, 1.2f - 220.0f / hypotf(x, y)};
}

__global__ void shade(miptail::Textures textures, miptail::TextureId id, const unsigned* items,
                      unsigned count, uchar3* pixels, unsigned* missed) {
    const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= count) return;
    const float x = items[i] % WIDTH + 0.5f - WIDTH / 2, y = items[i] / WIDTH + 0.5f - HEIGHT / 2;
    const float2 uv = wall(x, y), right = wall(x + 1, y), below = wall(x, y + 1);
    const float2 ddx = {remainderf(right.x - uv.x, 1), right.y - uv.y},
                 ddy = {remainderf(below.x - uv.x, 1), below.y - uv.y};
    bool exact;
    const float4 c = miptail::sample_grad(textures, id, uv, ddx, ddy, &exact);
    pixels[items[i]] =
        make_uchar3(255 * powf(c.x, 0.45f), 255 * powf(c.y, 0.45f), 255 * powf(c.z, 0.45f));
    if (!exact) missed[1 + atomicAdd(missed, 1)] = items[i];
}

static void require(bool holds, const char* otherwise) {
    if (holds) return;
    std::fprintf(stderr, "tunnel: %s\n", otherwise);
    std::exit(1);
}

static void check(cudaError_t error) { require(error == cudaSuccess, cudaGetErrorString(error)); }
static void check(miptail_status status) { require(status == MIPTAIL_OK, miptail_last_error()); }

struct Renderer {
    cudaStream_t stream;
    miptail_streamer* streamer;
    miptail_texture texture;
    unsigned *items, *missed;
    uchar3* pixels;
};

static int64_t pass(void* user, const uint32_t* items, size_t count, uint32_t* missed) {
    const Renderer& r = *static_cast<Renderer*>(user);
    check(cudaMemcpyAsync(r.items, items, 4 * count, cudaMemcpyDefault, r.stream));
    check(cudaMemsetAsync(r.missed, 0, 4, r.stream));

    miptail::Textures textures;
    check(miptail_begin_frame(r.streamer, r.stream, &textures, sizeof textures));
    shade<<<(count + 255) / 256, 256, 0, r.stream>>>(textures, r.texture, r.items, count, r.pixels,
                                                     r.missed);
    check(cudaGetLastError());
    check(miptail_finish_frame(r.streamer));

    unsigned misses;
    check(cudaMemcpyAsync(&misses, r.missed, 4, cudaMemcpyDefault, r.stream));
    check(cudaMemcpyAsync(missed, r.missed + 1, 4 * count, cudaMemcpyDefault, r.stream));
    check(cudaStreamSynchronize(r.stream));
    return misses;
}

int main(int argc, char** argv) {
    require(argc == 2 || argc == 3, "usage: tunnel IMAGE [sparse|atlas]");
    Renderer r;
    check(cudaStreamCreateWithFlags(&r.stream, cudaStreamNonBlocking));
    check(cudaMalloc(&r.items, 4 * WIDTH * HEIGHT));
    check(cudaMalloc(&r.missed, 4 * WIDTH * HEIGHT + 4));
    check(cudaMalloc(&r.pixels, 3 * WIDTH * HEIGHT));

    miptail_config config = {};
    config.device_budget = 16 << 20;
    const bool is_atlas = argc == 3 && std::strcmp(argv[2], "atlas") == 0;
    check(miptail_streamer_new(is_atlas ? MIPTAIL_BACKEND_ATLAS : MIPTAIL_BACKEND_SPARSE, r.stream,
                               &config, &r.streamer));
    miptail_source* source;
    check(miptail_source_open(argv[1], nullptr, &source));
    miptail_sampler sampler = {};
    sampler.anisotropy = 8, sampler.address[0] = MIPTAIL_ADDRESS_WRAP,
    sampler.address[1] = MIPTAIL_ADDRESS_MIRROR;
    check(miptail_add(r.streamer, source, &sampler, nullptr, &r.texture));
    miptail_source_free(source);

    check(miptail_until_exact(r.streamer, WIDTH * HEIGHT, pass, &r));
    char table[4096];
    check(miptail_get_summary(r.streamer, table, sizeof table));
    std::puts(table);
    miptail_streamer_free(r.streamer);

    std::vector<uchar3> pixels(WIDTH * HEIGHT);
    check(cudaMemcpy(pixels.data(), r.pixels, 3 * pixels.size(), cudaMemcpyDefault));
    std::FILE* file = std::fopen("tunnel.ppm", "wb");
    require(file && std::fprintf(file, "P6 %u %u 255\n", WIDTH, HEIGHT) > 0 &&
                std::fwrite(pixels.data(), 3, pixels.size(), file) == pixels.size() &&
                std::fclose(file) == 0,
            "tunnel.ppm cannot be written");
}

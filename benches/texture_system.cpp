// Draws a textured plane through miptail's texture cache and through OpenImageIO's TextureSystem,
// and prints the time that each takes.
//
// usage: texture_system FILE.tx [THREADS]
//
// docs/performance.md says how to build it.

#include <OpenImageIO/imagecache.h>
#include <OpenImageIO/texture.h>
#include <miptail.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <thread>
#include <vector>

constexpr int WIDTH = 1920, HEIGHT = 1080, BUCKET = 60, RUNS = 5;
using Picture = std::vector<float>;

struct Footprint {
    float u, v, ddx[2], ddy[2];
};

// A floor under a view of 60 degrees, with the horizon at its top. Along its bottom, a pixel is
// 1/8192 of the texture.
static Footprint on_floor(int x, int y) {
    const float per_row = 1 / (y + 0.5f), width = HEIGHT / 8192.0f * per_row;
    const float u = (x + 0.5f - WIDTH / 2) * width, v = 1663 * width;
    return {u + 0.5f, v, {width, 0}, {-u * per_row, -v * per_row}};
}

static void require(bool holds, const std::string& otherwise) {
    if (holds) return;
    std::fprintf(stderr, "texture_system: %s\n", otherwise.c_str());
    std::exit(1);
}

static void check(miptail_status status) {
    if (status != MIPTAIL_OK) require(false, miptail_last_error());
}

struct Ours {
    miptail_cached_texture* texture;

    Ours(const char* path, int megabytes) {
        miptail_cache* cache;
        miptail_source* source;
        // OpenImageIO filters sRGB values as they are stored.
        const miptail_sampler sampler = {
            .anisotropy = 16, .address = {MIPTAIL_ADDRESS_WRAP, MIPTAIL_ADDRESS_WRAP}, .raw = 1};
        check(miptail_cache_new(uint64_t(megabytes) << 20, 0, &cache));
        check(miptail_source_open(path, nullptr, &source));
        check(miptail_cache_add(cache, source, &sampler, &texture));
        miptail_source_free(source), miptail_cache_free(cache);
    }

    ~Ours() { miptail_cached_free(texture); }

    auto for_this_thread() {
        return [this](const Footprint& f, float* color) {
            const miptail_lookup lookup = {.position = {f.u, f.v},
                                           .ddx = {f.ddx[0], f.ddx[1]},
                                           .ddy = {f.ddy[0], f.ddy[1]},
                                           .flags = MIPTAIL_LOOKUP_GRADIENTS};
            check(miptail_cached_sample(texture, &lookup, color));
        };
    }
};

struct Theirs {
    decltype(OIIO::ImageCache::create()) cache = OIIO::ImageCache::create(false);
    decltype(OIIO::TextureSystem::create()) system = OIIO::TextureSystem::create(false, cache);
    OIIO::TextureSystem::TextureHandle* handle;

    Theirs(const char* path, int megabytes) {
        system->attribute("max_memory_MB", float(megabytes));
        handle = system->get_texture_handle(OIIO::ustring(path));
    }

    ~Theirs() { OIIO::TextureSystem::destroy(system), OIIO::ImageCache::destroy(cache); }

    // By a handle and the thread's own record, which is its quickest way.
    auto for_this_thread() {
        OIIO::TextureOpt options;
        options.swrap = options.twrap = OIIO::TextureOpt::WrapPeriodic;
        options.interpmode = OIIO::TextureOpt::InterpBilinear, options.anisotropic = 16;
        return [this, options, own = system->get_perthread_info()](const Footprint& f,
                                                                   float* color) mutable {
            if (!system->texture(handle, own, options, f.u, f.v, f.ddx[0], f.ddx[1], f.ddy[0],
                                 f.ddy[1], 3, color))
                require(false, system->geterror());
        };
    }
};

template <class System>
static void draw(System& system, int threads, Picture& picture) {
    std::atomic<int> next = 0;
    const auto work = [&] {
        auto sample = system.for_this_thread();
        for (int bucket; (bucket = next++) < WIDTH / BUCKET * (HEIGHT / BUCKET);) {
            const int left = bucket % (WIDTH / BUCKET) * BUCKET,
                      top = bucket / (WIDTH / BUCKET) * BUCKET;
            for (int y = top; y < top + BUCKET; y++)
                for (int x = left; x < left + BUCKET; x++)
                    sample(on_floor(x, y), &picture[4 * (y * WIDTH + x)]);
        }
    };
    std::vector<std::jthread> team;
    while (int(team.size()) < threads) team.emplace_back(work);
}

// The milliseconds of the first frame, with the opening of the file, or else of the second.
template <class System>
static double measure(const char* path, int megabytes, bool is_first, int threads,
                      Picture& picture) {
    auto started = std::chrono::steady_clock::now();
    System system(path, megabytes);
    draw(system, threads, picture);
    if (!is_first) started = std::chrono::steady_clock::now(), draw(system, threads, picture);
    return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - started)
        .count();
}

int main(int argc, char** argv) {
    require(argc == 2 || argc == 3, "usage: texture_system FILE.tx [THREADS]");
    const int threads =
        std::max(argc == 3 ? std::atoi(argv[2]) : int(std::thread::hardware_concurrency()), 1);
    std::printf("OpenImageIO %s, %d threads, median of %d\n", OIIO_VERSION_STRING, threads, RUNS);
    const struct {
        const char* name;
        int megabytes;
        bool is_first;
    } workloads[] = {{"warm", 1024, false}, {"first frame", 1024, true}, {"in 8 MiB", 8, false}};
    Picture our_picture(4 * WIDTH * HEIGHT), their_picture = our_picture;
    for (const auto& [name, megabytes, is_first] : workloads) {
        double ours[RUNS], theirs[RUNS], gap = 0;
        for (int run = 0; run < RUNS; run++) {
            ours[run] = measure<Ours>(argv[1], megabytes, is_first, threads, our_picture);
            theirs[run] = measure<Theirs>(argv[1], megabytes, is_first, threads, their_picture);
        }
        for (size_t i = 0; i < our_picture.size(); i++)
            if (i % 4 < 3)
                gap += std::fabs(our_picture[i] - their_picture[i]) * 255 / (3 * WIDTH * HEIGHT);
        require(gap < 2, "the pictures differ");
        std::ranges::sort(ours), std::ranges::sort(theirs);
        std::printf(
            "%-12s miptail %6.1f ms, OpenImageIO %6.1f ms: %.2f times as fast. They differ by "
            "%.2f/255.\n",
            name, ours[RUNS / 2], theirs[RUNS / 2], theirs[RUNS / 2] / ours[RUNS / 2], gap);
    }
}

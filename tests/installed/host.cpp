// A C++ host of the installed library, without a GPU.
// usage: host PICTURE FOLDER, where the first is assets/bmng.jpg and the second is for its own
// files.

#include <miptail.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#define CHECK(holds)                                                                               \
    do {                                                                                           \
        if (holds) break;                                                                          \
        fprintf(stderr, "line %d: %s (last error: %s)\n", __LINE__, #holds, miptail_last_error()); \
        exit(1);                                                                                   \
    } while (0)
#define OK(call) CHECK((call) == MIPTAIL_OK)
#define FAILS(call, status, mention) CHECK((call) == (status) && has(miptail_last_error(), mention))

static_assert(MIPTAIL_VERSION >= 100);

static bool has(const std::string& text, const std::string& part) {
    return text.find(part) != text.npos;
}

// Three layers of 64 x 64 floats, each of which is its column, plus twice its row, plus 1000 times
// its layer.
static miptail_source* ramp(uint32_t layers) {
    std::vector<float> texels(64 * 64 * layers);
    for (size_t i = 0; i < texels.size(); i++)
        texels[i] = i % 64 + 2 * (i / 64 % 64) + 1000 * (i / 4096);
    const miptail_desc desc = {
        .width = 64, .height = 64, .depth = layers, .shape = layers > 1, .format = "grey32f"};
    miptail_source* source;
    OK(miptail_source_from_memory(&desc, texels.data(), 4 * texels.size(), &source));
    return source;
}

static void a_drawing_equals_a_region_and_is_heard_of(const char* picture) {
    static std::mutex lock;
    static std::string heard;
    const auto hear = [](void*, uint32_t level, const char* text) {
        std::lock_guard guard(lock);
        heard += std::to_string(level) + " " + text + "\n";
    };
    OK(miptail_set_event_handler(MIPTAIL_EVENT_DEBUG, hear, nullptr));
    miptail_source* source;
    miptail_streamer* streamer;
    miptail_reader* reader;
    miptail_texture texture;
    const miptail_reading reading = {.timeout_milliseconds = 120000};
    OK(miptail_source_open(picture, nullptr, &source));
    OK(miptail_streamer_new_with(MIPTAIL_BACKEND_CPU, nullptr, nullptr, &reading, &streamer));
    OK(miptail_add(streamer, source, nullptr, nullptr, &texture));
    OK(miptail_reader_new(source, nullptr, &reader));
    miptail_source_free(source);

    std::vector<uint8_t> drawn(4 * 200 * 100), read(drawn.size());
    const miptail_viewport view = {.width = 200, .height = 100, .corner = {2900, 1000}};
    uint32_t exact, waited;
    OK(miptail_draw(streamer, texture, &view, drawn.data(), drawn.size(), &exact));
    CHECK(!exact);
    OK(miptail_wait(streamer, 120000, &waited));
    OK(miptail_draw(streamer, texture, &view, drawn.data(), drawn.size(), &exact));
    const miptail_crop crop = {.x = 2900, .y = 1000, .width = 200, .height = 100};
    OK(miptail_reader_read(reader, &crop, 1, MIPTAIL_PIXELS_RGBA8, read.data(), read.size()));
    CHECK(exact && drawn == read && read[0] > read[2]);  // The Sahara.
    FAILS(miptail_reader_read(reader, &crop, 1, MIPTAIL_PIXELS_RGB8, read.data(), read.size()),
          MIPTAIL_INVALID, "bytes");

    miptail_texture_stats stats;
    miptail_desc desc;
    miptail_texture listed;
    miptail_resident tile;
    size_t textures, tiles;
    OK(miptail_get_texture_stats(streamer, texture, &stats));
    OK(miptail_get_desc(streamer, texture, &desc));
    OK(miptail_get_textures(streamer, &listed, 1, &textures));
    OK(miptail_get_resident(streamer, texture, &tile, 1, &tiles));
    CHECK(stats.loads >= 6 && has(stats.name, "bmng") && !stats.error[0] && desc.levels == 13);
    CHECK(textures == 1 && listed == texture && tiles >= 6 && tile.region.width == 128);
    OK(miptail_set_event_handler(0, nullptr, nullptr));
    CHECK(has(heard, "2 streamer started backend=\"cpu\"") && has(heard, "3 texture added") &&
          !has(heard, "\n4 "));
    miptail_reader_free(reader);
    miptail_streamer_free(streamer);
}

static void planes_are_baked_listed_and_chosen(const std::string& folder) {
    const std::string stack = folder + "/stack.tif", blocks = folder + "/plane.ktx2";
    std::filesystem::remove(blocks);
    miptail_source* source = ramp(3);
    miptail_bake_options options = {.tile = 32,
                                    .progress = [](void*, uint64_t, uint64_t) { return 1; }};
    FAILS(miptail_bake(source, stack.c_str(), &options), MIPTAIL_FILE, "cancelled");
    options.progress = nullptr;
    OK(miptail_bake(source, stack.c_str(), &options));
    miptail_source_free(source);

    miptail_choice choice = {};
    choice.planes[MIPTAIL_AXIS_PAGE] = "2";
    miptail_metadata metadata;
    miptail_axis axis;
    miptail_level level;
    miptail_property property;
    OK(miptail_source_open_with(stack.c_str(), nullptr, &choice, nullptr, &source));
    OK(miptail_source_metadata(source, &metadata));
    OK(miptail_source_axis(source, 0, &axis));
    OK(miptail_source_level(source, 1, &level));
    OK(miptail_source_property(source, 0, &property));
    CHECK(has(metadata.container, "TIFF") && metadata.level_count == 7 &&
          has(property.value, "miptail"));
    CHECK(axis.kind == MIPTAIL_AXIS_PAGE && axis.plane_count == 3 && axis.chosen == 2 &&
          level.tile[0] == 32);
    FAILS(miptail_source_axis(source, 1, &axis), MIPTAIL_INVALID, "no axis 1");

    miptail_reader* reader;
    miptail_bands bands;
    float values[2];
    const miptail_crop crop = {
        .x = 63, .y = 5, .width = 2, .height = 1, .has_fill = 1, .fill = {-1}};
    OK(miptail_reader_new(source, nullptr, &reader));
    OK(miptail_reader_bands(reader, MIPTAIL_PIXELS_NATIVE, &bands));
    OK(miptail_reader_read(reader, &crop, 1, MIPTAIL_PIXELS_NATIVE, values, sizeof values));
    CHECK(bands.count == 1 && bands.number == MIPTAIL_NUMBER_FLOAT && values[0] == 2073 &&
          values[1] == -1);
    miptail_reader_free(reader);
    miptail_source_free(source);

    options = {.compression = "bc6h"};
    for (uint32_t expected : {1, 0}) {
        uint32_t written;
        OK(miptail_bake_file(stack.c_str(), nullptr, &choice, nullptr, blocks.c_str(), &options,
                             &written));
        CHECK(written == expected);
    }
}

static void threads_get_exact_colours_and_derivatives() {
    miptail_source* source = ramp(1);
    miptail_cache* cache;
    miptail_cached_texture* texture;
    const miptail_sampler sampler = {.filter = MIPTAIL_FILTER_TRILINEAR | MIPTAIL_FILTER_V_UP};
    const miptail_member member = {.u = 1, .source = source};
    OK(miptail_cache_new(0, 0, &cache));
    OK(miptail_cache_add_members(cache, &member, 1, &sampler, &texture));
    miptail_source_free(source);
    // A beam that is narrower than a texel, on the column 16 and the row 48.
    miptail_lookup lookup = miptail_lookup_in_cone(1 + 16.5f / 64, 15.5f / 64,
                                                   {0.001f, {0, 0, 1}, {1, 0, 0}, {0, 1, 0}});
    lookup.flags |= MIPTAIL_LOOKUP_BICUBIC;
    const auto check = [&] {
        miptail_derivatives result;
        float color[4];
        OK(miptail_cached_derivatives(texture, &lookup, &result));
        CHECK(fabs(result.color[0] - 112) < 0.01 && fabs(result.du[0] - 64) < 0.01 &&
              fabs(result.dv[0] + 128) < 0.01);
        OK(miptail_cached_stochastic(texture, &lookup, {0.01f, 0.5f, 0.5f, 0.5f}, color));
        CHECK(color[0] == 111);
    };
    std::array{std::jthread(check), std::jthread(check), std::jthread(check)};
    miptail_cache_stats stats;
    OK(miptail_cache_get_stats(cache, &stats));
    CHECK(stats.loads == 1);
    OK(miptail_cached_invalidate(texture));
    check();
    OK(miptail_cache_get_stats(cache, &stats));
    CHECK(stats.loads == 2);
    miptail_cache_free(cache);
    miptail_cached_free(texture);
}

static void a_streamer_takes_cones_and_random_numbers_from_the_hosts_own_file() {
    static const char file[] = "P2 2 1 255 0 255 ";
    int releases = 0;
    const miptail_byte_source bytes = {
        .size = sizeof file - 1,
        .read = [](void*, uint64_t offset, void* out,
                   size_t size) { return memcpy(out, file + offset, size), 0; },
        .release = [](void* count) { ++*static_cast<int*>(count); },
        .user = &releases};
    miptail_source* source;
    miptail_streamer* streamer;
    miptail_texture texture;
    OK(miptail_source_open_byte_source("own", &bytes, nullptr, nullptr, &source));
    OK(miptail_streamer_new(MIPTAIL_BACKEND_CPU, nullptr, nullptr, &streamer));
    OK(miptail_add(streamer, source, nullptr, nullptr, &texture));
    miptail_source_free(source);

    const miptail_lookup middle = miptail_lookup_on_triangle(
        0.5f, 0.5f,
        {0.01f, {0, 0, 1}, {{0, 0, 0}, {2, 0, 0}, {0, 2, 0}}, {{0, 0}, {1, 0}, {0, 1}}});
    CHECK(fabs(hypot(middle.ddx[0], middle.ddx[1]) - 0.005) < 1e-6);
    const miptail_lookup lookups[] = {middle, middle, miptail_lookup_toward(-1, 0, 0, 0.01f)};
    const miptail_random randoms[] = {{0.1f}, {0.9f}, {0.1f}};
    miptail_sample own[3], in_frame[3];
    do OK(miptail_stochastic_all(streamer, texture, lookups, randoms, 3, own));
    while (!(own[0].exact && own[1].exact && own[2].exact));
    OK(miptail_begin_frame(streamer, nullptr, nullptr, 0));
    OK(miptail_stochastic_in_frame(streamer, texture, lookups, randoms, 3, in_frame));
    OK(miptail_finish_frame(streamer));
    for (const miptail_sample* samples : {own, in_frame})
        CHECK(samples[0].color[0] == 0 && samples[1].color[0] == 1 && samples[2].color[0] > 0.99);
    miptail_streamer_free(streamer);
    CHECK(releases == 1);
}

// The server is this program's own, and refuses the one request that it takes.
static void a_header_reaches_the_server_and_no_message() {
    sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    const int server = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(!bind(server, (sockaddr*)&address, size) && !listen(server, 1) &&
          !getsockname(server, (sockaddr*)&address, &size));
    std::string request;
    std::thread serving([&] {
        const int client = accept(server, nullptr, nullptr);
        for (char byte; !has(request, "\r\n\r\n") && read(client, &byte, 1) == 1;) request += byte;
        const std::string reply = "HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n";
        CHECK(write(client, reply.data(), reply.size()) > 0 && !close(client) && !close(server));
    });
    const miptail_header header = {"Authorization", "Bearer sesame"};
    const miptail_remote remote = {.headers = &header, .header_count = 1, .attempts = 1};
    const std::string url =
        "http://127.0.0.1:" + std::to_string(ntohs(address.sin_port)) + "/a.tif";
    miptail_source* source;
    FAILS(miptail_source_open_with(url.c_str(), nullptr, nullptr, &remote, &source), MIPTAIL_FILE,
          "403");
    serving.join();
    CHECK(has(request, "Bearer sesame") && !has(miptail_last_error(), "sesame"));
}

int main(int argc, char** argv) {
    CHECK(argc == 3 && has(miptail_device_header(), "sample_stochastic"));
    a_drawing_equals_a_region_and_is_heard_of(argv[1]);
    planes_are_baked_listed_and_chosen(argv[2]);
    threads_get_exact_colours_and_derivatives();
    a_streamer_takes_cones_and_random_numbers_from_the_hosts_own_file();
    a_header_reaches_the_server_and_no_message();
    puts("the installed library passed its tests");
}

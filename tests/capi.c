// The C ABI, from C, on the cpu backend. usage: capi PICTURE, where that is assets/bmng.jpg.

#include <math.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <threads.h>

#include "miptail.h"

#define CHECK(holds)                                                                                  \
    do {                                                                                              \
        if (holds) break;                                                                             \
        fprintf(stderr, "line %d: %s (last error: %s)\n", __LINE__, #holds, miptail_last_error());    \
        exit(1);                                                                                      \
    } while (0)
#define OK(call) CHECK((call) == MIPTAIL_OK)
#define FAILS(call, status, mention) CHECK((call) == (status) && strstr(miptail_last_error(), mention))

enum { SIDE = 4096, TILES = SIDE / 128 };

static atomic_int releases, wakes;
static miptail_streamer* streamer;
static miptail_texture texture;
static float results[TILES * TILES][4];

// Red is a texel's column of tiles, green its row, and blue its level. It fails if `user` is not null.
static int32_t read_texels(void* user, uint32_t level, miptail_region region, void* texels, size_t size) {
    for (size_t i = 0; i < size / 4; i++) {
        const uint8_t texel[] = {(region.x + i % region.width) / 128, (region.y + i / region.width) / 128, level, 255};
        memcpy((char*)texels + 4 * i, texel, 4);
    }
    return user ? 42 : 0;
}

static void count(void* counter) { ++*(counter ? (atomic_int*)counter : &releases); }

static miptail_lookup in_tile(uint32_t tile) {
    return (miptail_lookup){.origin = {tile % TILES * 128 + 64, tile / TILES * 128 + 64}, .flags = MIPTAIL_LOOKUP_ORIGIN};
}

static int64_t pass(void* user, const uint32_t* items, size_t length, uint32_t* missed) {
    if (user) return -7;
    int64_t misses = 0;
    OK(miptail_begin_frame(streamer, NULL, NULL, 0));
    for (size_t i = 0; i < length; i++) {
        const miptail_lookup lookup = in_tile(items[i]);
        miptail_sample sample;
        OK(miptail_sample_in_frame(streamer, texture, &lookup, 1, &sample));
        if (sample.exact) memcpy(results[items[i]], sample.color, sizeof sample.color);
        else missed[misses++] = items[i];
    }
    FAILS(miptail_set_device_budget(streamer, 1 << 30), MIPTAIL_INVALID, "finished");
    OK(miptail_finish_frame(streamer));
    return misses;
}

static void callbacks_stream_through_a_small_budget(miptail_source* source) {
    OK(miptail_add(streamer, source, &(miptail_sampler){.filter = MIPTAIL_FILTER_POINT}, "RANDOM | LARGE", &texture));
    OK(miptail_set_waker(streamer, count, &wakes));
    OK(miptail_until_exact(streamer, TILES * TILES, pass, NULL));
    for (int i = 0; i < TILES * TILES; i++) {
        CHECK(lroundf(255 * results[i][0]) == i % TILES && lroundf(255 * results[i][1]) == i / TILES && results[i][2] == 0);
    }
    miptail_stats stats;
    OK(miptail_get_stats(streamer, &stats));
    CHECK(stats.evictions > 0 && stats.peak_device_bytes <= 8 << 20 && wakes > 0);
    FAILS(miptail_until_exact(streamer, 1, pass, &texture), MIPTAIL_OTHER, "-7");

    miptail_pin* pin = NULL;
    uint32_t waited;
    miptail_sample sample;
    const miptail_lookup lookup = in_tile(0);
    FAILS(miptail_request(streamer, texture, 0, (miptail_region){.width = SIDE, .height = SIDE}, &pin), MIPTAIL_BUDGET, "pin");
    OK(miptail_request(streamer, texture, 0, (miptail_region){.width = 128, .height = 128}, &pin));
    OK(miptail_drop_misses(streamer));
    OK(miptail_set_device_budget(streamer, 5 << 20));
    OK(miptail_invalidate(streamer, texture, (miptail_region){.width = 1, .height = 1}));
    OK(miptail_wait(streamer, 60000, &waited));
    OK(miptail_sample_all(streamer, texture, &lookup, 1, &sample));
    CHECK(waited == MIPTAIL_WAITED_RESIDENT && sample.exact);
    miptail_pin_free(pin);
}

static void files_and_memory_read_back(const char* picture) {
    miptail_source* source;
    miptail_desc desc;
    float color[4];
    OK(miptail_source_open(picture, &(miptail_open_options){.color_space = MIPTAIL_COLOR_SPACE_LINEAR}, &source));
    OK(miptail_source_desc(source, &desc));
    CHECK(desc.width == 5400 && !strcmp(desc.format, "rgba8") && desc.alpha == MIPTAIL_ALPHA_OPAQUE);
    OK(miptail_replace(streamer, texture, source));
    miptail_source_free(source);
    OK(miptail_read(streamer, texture, 0, (miptail_region){.x = 2900, .y = 1000, .width = 1, .height = 1}, color, 4));
    CHECK(color[0] > 0.5f && color[0] > color[2]);  // The Sahara.

    const float heights[] = {1, 2, 3, 6};
    OK(miptail_source_from_memory(&(miptail_desc){.width = 2, .height = 2, .format = "grey32f"}, heights, sizeof heights, &source));
    OK(miptail_replace(streamer, texture, source));
    miptail_source_free(source);
    OK(miptail_set_sampler(streamer, texture, NULL));
    OK(miptail_read(streamer, texture, 1, (miptail_region){.width = 1, .height = 1}, color, 4));
    CHECK(color[0] == 3);
}

static void a_udim_set_has_members(void) {
    FILE* file = fopen("target/capi.1012.pgm", "w");
    CHECK(file && fputs("P2 1 1 255 255 ", file) >= 0 && fclose(file) == 0);
    miptail_texture set, member;
    float color[4];
    OK(miptail_set_waker(streamer, NULL, NULL));
    const int before = wakes;
    OK(miptail_add_udim(streamer, "target/capi.<UDIM>.pgm", NULL, NULL, NULL, &set));
    OK(miptail_set_name(streamer, set, "skin"));
    FAILS(miptail_get_member(streamer, set, 0, 0, &member), MIPTAIL_INVALID, "0,0");
    OK(miptail_get_member(streamer, set, 1, 1, &member));
    OK(miptail_read(streamer, member, 0, (miptail_region){.width = 1, .height = 1}, color, 4));
    // A call may have been on its way.
    CHECK(color[0] == 1 && wakes <= before + 1 && strchr(miptail_version(), '.'));
    FAILS(miptail_get_member(streamer, member, 0, 0, &member), MIPTAIL_UNKNOWN_TEXTURE, "UDIM set");
    OK(miptail_remove(streamer, set));
}

static void a_waker_hears_of_what_came_while_there_was_none(void) {
    const struct timespec moment = {.tv_nsec = 100000000};
    thrd_sleep(&moment, NULL);  // So that the change has found no waker.
    static atomic_int late;
    OK(miptail_set_waker(streamer, count, &late));
    // Only a lost call takes a minute.
    for (int i = 0; i < 600 && !late; i++) thrd_sleep(&moment, NULL);
    CHECK(late > 0);
}

static int32_t read_unless_down(void* status, uint32_t level, miptail_region region, void* texels, size_t size) {
    return *(atomic_int*)status ? *(atomic_int*)status : read_texels(NULL, level, region, texels, size);
}

static void tickets_follow_failures_and_retries(miptail_desc desc) {
    static atomic_int status = 42;
    const miptail_region region = {.width = 256, .height = 128};
    miptail_source* source;
    miptail_texture own;
    miptail_ticket* ticket;
    uint32_t state;
    OK(miptail_source_from_callbacks(&desc, read_unless_down, NULL, &status, &source));
    OK(miptail_add(streamer, source, NULL, NULL, &own));
    miptail_source_free(source);
    OK(miptail_request_with_ticket(streamer, own, 0, region, &ticket));
    FAILS(miptail_ticket_wait(ticket, 60000, &state), MIPTAIL_LOAD, "42");
    OK(miptail_wait(streamer, 60000, &state));

    status = MIPTAIL_READ_TRY_AGAIN;
    OK(miptail_retry_failed(streamer, own));
    CHECK(miptail_ticket_wait(ticket, 60000, &state) == MIPTAIL_LOAD);
    // That kind of failure needs no call to be tried again.
    status = 0;
    for (int i = 0; i < 600 && miptail_ticket_wait(ticket, 60000, &state) != MIPTAIL_OK; i++) {
        thrd_sleep(&(struct timespec){.tv_nsec = 100000000}, NULL);
    }
    CHECK(state == MIPTAIL_TICKET_RESIDENT);
    OK(miptail_ticket_cancel(ticket));
    OK(miptail_ticket_wait(ticket, 0, &state));
    CHECK(state == MIPTAIL_TICKET_CANCELLED);
    miptail_ticket_free(ticket);
    OK(miptail_remove(streamer, own));
    while (miptail_take_error(streamer) != MIPTAIL_OK) {}
}

static void mistakes_are_statuses_with_a_text(miptail_desc desc) {
    miptail_source* source;
    miptail_streamer* other;
    miptail_sample sample;
    const miptail_lookup lookup = {0};
    FAILS(miptail_source_open("none.tif", NULL, &source), MIPTAIL_FILE, "none.tif");
    FAILS(miptail_source_open(NULL, NULL, &source), MIPTAIL_INVALID, "path");
    FAILS(miptail_add_udim(streamer, "none.<UDIM>.tif", NULL, NULL, NULL, &texture), MIPTAIL_FILE, "pattern");
    FAILS(miptail_source_from_memory(&desc, "abc", 3, &source), MIPTAIL_INVALID, "3 bytes");
    FAILS(miptail_source_from_memory(&(miptail_desc){.format = "rgb9"}, NULL, 0, &source), MIPTAIL_INVALID, "rgb9");
    FAILS(miptail_streamer_new(9, NULL, NULL, &other), MIPTAIL_INVALID, "backend");
    FAILS(miptail_streamer_new(0, NULL, &(miptail_config){.hints = "FAST"}, &other), MIPTAIL_INVALID, "FAST");
    FAILS(miptail_streamer_new(0, NULL, &(miptail_config){.reserved = {1}}, &other), MIPTAIL_INVALID, "reserved");
    // There is no driver, or else no context yet.
    FAILS(miptail_streamer_new(MIPTAIL_BACKEND_SPARSE, NULL, NULL, &other), MIPTAIL_NO_GPU, "GPU");
    FAILS(miptail_set_sampler(streamer, texture, &(miptail_sampler){.address = {7}}), MIPTAIL_INVALID, "7");
    FAILS(miptail_sample_in_frame(streamer, texture, &lookup, 1, &sample), MIPTAIL_INVALID, "frame");
    FAILS(miptail_finish_frame(streamer), MIPTAIL_INVALID, "frame");
    FAILS(miptail_join_frame(streamer, NULL), MIPTAIL_UNSUPPORTED, "cpu");
    FAILS(miptail_remove(NULL, texture), MIPTAIL_INVALID, "streamer");
    OK(miptail_remove(streamer, texture));
    FAILS(miptail_remove(streamer, texture), MIPTAIL_UNKNOWN_TEXTURE, "texture");

    char table[1000];
    OK(miptail_source_from_callbacks(&desc, read_texels, NULL, &texture, &source));
    OK(miptail_add(streamer, source, NULL, NULL, &texture));
    miptail_source_free(source);
    OK(miptail_set_name(streamer, texture, "broken"));
    FAILS(miptail_until_exact(streamer, 1, pass, NULL), MIPTAIL_LOAD, "42");
    FAILS(miptail_take_error(streamer), MIPTAIL_LOAD, "42");
    OK(miptail_take_error(streamer));
    OK(miptail_get_summary(streamer, table, sizeof table));
    CHECK(strstr(table, "failing") && strstr(table, "broken"));
    OK(miptail_get_summary(streamer, table, 7));
    CHECK(!strcmp(table, "device"));
}

int main(int argc, char** argv) {
    CHECK(argc == 2);
    const miptail_desc desc = {.width = SIDE, .height = SIDE, .format = "rgba8", .levels = 13};
    miptail_source* source;
    OK(miptail_streamer_new(MIPTAIL_BACKEND_CPU, NULL, &(miptail_config){.device_budget = 8 << 20}, &streamer));
    OK(miptail_source_from_callbacks(&desc, read_texels, count, NULL, &source));
    callbacks_stream_through_a_small_budget(source);
    miptail_source_free(source);
    CHECK(releases == 0);
    files_and_memory_read_back(argv[1]);
    a_udim_set_has_members();
    a_waker_hears_of_what_came_while_there_was_none();
    tickets_follow_failures_and_retries(desc);
    mistakes_are_statuses_with_a_text(desc);
    miptail_streamer_free(streamer);
    CHECK(releases == 1);
    puts("the C ABI passed its tests");
}

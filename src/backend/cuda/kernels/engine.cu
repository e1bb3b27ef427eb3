// The kernels that begin and end a frame. `tables.rs` launches them and mirrors their arguments.

#include "miptail.cuh"

using namespace miptail;

// Table changes travel as kernel arguments, so they need no buffer and no fence of their own.
struct Writes {
    unsigned int index[192];
    unsigned int value[192][4];
};

extern "C" __global__ void write_tables(uint4* tables, const __grid_constant__ Writes writes) {
    const unsigned int* value = writes.value[threadIdx.x];
    tables[writes.index[threadIdx.x]] = make_uint4(value[0], value[1], value[2], value[3]);
    // The next kernel may be launched with programmatic serialisation, which would not flush this.
    __threadfence();
}

// Runs after every launch of a frame. The host polls `done`, which takes no driver call.
extern "C" __global__ void end_frame(Textures textures, volatile unsigned long long* end,
                                     volatile unsigned long long* done, unsigned long long frame) {
    *end = (unsigned long long)*textures.count << 8 | textures.period;
    __threadfence_system();
    *done = frame;
}

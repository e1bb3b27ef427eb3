// Runs a decoding kernel on the host, for the tests of its logic. `KERNEL_FILE` and `KERNEL` name it.
//
// Each thread of a block is a fibre that runs until it comes to a barrier or a shuffle. They take turns
// forwards and backwards, so that a missing barrier is likely to show.

#include <math.h>
#include <ucontext.h>

#include <cstdlib>
#include <vector>

struct Index {
    unsigned x;
};
static Index threadIdx, blockIdx, gridDim;

struct alignas(8) uint2 {
    unsigned x, y;
};
struct alignas(16) uint4 {
    unsigned x, y, z, w;
};

#define __device__
#define __global__
#define __forceinline__ inline
#define __noinline__
#define __grid_constant__
#define __launch_bounds__(...)
#define __shared__ static

enum { FIBRES = 256, STACK_BYTES = 64 << 10 };
static ucontext_t scheduler, fibres[FIBRES];
static bool has_ended[FIBRES];

struct Barrier {
    unsigned arrived, round;

    void wait(unsigned count) {
        const unsigned own = round;
        if (++arrived == count) arrived = 0, round++;
        while (round == own) swapcontext(&fibres[threadIdx.x], &scheduler);
    }
};
static Barrier of_block, of_warps[FIBRES / 32];

static void __syncthreads() { of_block.wait(FIBRES); }

static bool __syncthreads_or(bool value) {
    static unsigned last_true_round = ~0u;
    const unsigned round = of_block.round;
    if (value) last_true_round = round;
    __syncthreads();
    const bool any = last_true_round == round;
    __syncthreads();
    return any;
}

static unsigned __shfl_up_sync(unsigned, unsigned value, unsigned distance) {
    static unsigned values[2][FIBRES];
    Barrier& warp = of_warps[threadIdx.x / 32];
    unsigned* const shared = values[warp.round % 2];
    shared[threadIdx.x] = value;
    warp.wait(32);
    return threadIdx.x % 32 >= distance ? shared[threadIdx.x - distance] : value;
}

template <class T>
static T min(T a, T b) { return a < b ? a : b; }
template <class T>
static T max(T a, T b) { return a < b ? b : a; }
// The kernels use it only to keep a warp in a loop together, which changes no result.
static bool __any_sync(unsigned, bool value) { return value; }
static unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
    return ((unsigned long long)high << 32 | low) >> shift % 32;
}
static unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
    return ((unsigned long long)high << 32 | low) << shift % 32 >> 32;
}
static uint4 __ldcv(const uint4* at) { return *at; }
static void atomicAdd(unsigned* at, unsigned value) { *at += value; }
static void atomicMin(unsigned* at, unsigned value) { *at = min(*at, value); }
// The kernels use it only to reverse bytes.
static unsigned __byte_perm(unsigned word, unsigned, unsigned) { return __builtin_bswap32(word); }
static unsigned __brev(unsigned word) {
    unsigned reversed = 0;
    for (int bit = 0; bit < 32; bit++) reversed |= (word >> bit & 1) << (31 - bit);
    return reversed;
}
// The tests decode to linear memory.
template <class T>
static void surf2DLayeredwrite(T, unsigned, unsigned, unsigned, unsigned) { abort(); }

#include KERNEL_FILE

static const Launch* current;

static void run_thread() {
    KERNEL(*current);
    has_ended[threadIdx.x] = true;
}

extern "C" void emulate(const Launch* launch, unsigned blocks) {
    static std::vector<char> stacks(FIBRES * STACK_BYTES);
    current = launch, gridDim.x = blocks;
    for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) {
        for (unsigned i = 0; i < FIBRES; i++) {
            getcontext(&fibres[i]);
            fibres[i].uc_stack = {&stacks[i * STACK_BYTES], 0, STACK_BYTES};
            fibres[i].uc_link = &scheduler, has_ended[i] = false;
            makecontext(&fibres[i], run_thread, 0);
        }
        for (unsigned running = FIBRES, turn = 0; running > 0; turn++) {
            running = 0;
            for (unsigned i = 0; i < FIBRES; i++) {
                threadIdx.x = turn % 3 == 0 ? FIBRES - 1 - i : i;
                if (!has_ended[threadIdx.x]) running++, swapcontext(&scheduler, &fibres[threadIdx.x]);
            }
        }
    }
}

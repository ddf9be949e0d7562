// Enough of CUDA for g++ to run a kernel. Blocks run in turn, and a block's threads run as fibers.
//
// A fiber runs one thread after another until one of them has to wait, so a kernel with no barriers
// costs one switch a block. Only one thread runs at a time: this shows logic, never races or rounding.

#include <ucontext.h>

#include <cmath>
#include <cstring>
#include <type_traits>
#include <utility>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static

using std::exp, std::fabs, std::fmax, std::fmin, std::log, std::pow, std::sqrt;

struct dim3 { unsigned x = 0; };
static dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

constexpr int WARP = 32, MOST_THREADS = 1024, STACK_BYTES = 64 * 1024;

enum State { READY, AT_BARRIER, AT_WARP_CALL, FINISHED };

struct Thread {
    State state;
    ucontext_t context;
    unsigned mask;                // the lanes that its warp call names
    unsigned long long offered;   // what it brought to that call
};

static Thread threads[MOST_THREADS];
static unsigned long long exchanged[MOST_THREADS];  // what each brought to the last warp call that completed
static char stacks[MOST_THREADS][STACK_BYTES];
static ucontext_t scheduler;
static void (*kernel)();
static unsigned started;
static bool reversed;

static unsigned in_turn(unsigned turn, unsigned count) { return reversed ? count - 1 - turn : turn; }

static void run_new_threads() {
    while (started < blockDim.x) {
        threadIdx.x = in_turn(started++, blockDim.x);
        kernel();
        threads[threadIdx.x].state = FINISHED;
    }
}

static void wait(State state) {
    threads[threadIdx.x].state = state;
    swapcontext(&threads[threadIdx.x].context, &scheduler);
}

// Frees the lanes of `thread`'s warp call if all of them have arrived. One that has returned never does.
static bool release_warp(unsigned thread) {
    const unsigned mask = threads[thread].mask, first = thread / WARP * WARP;
    for (int lane = 0; lane < WARP; ++lane) {
        const Thread& other = threads[first + lane];
        if (mask >> lane & 1 && (other.state != AT_WARP_CALL || other.mask != mask)) return false;
    }
    for (int lane = 0; lane < WARP; ++lane) {
        if (!(mask >> lane & 1)) continue;
        threads[first + lane].state = READY;
        exchanged[first + lane] = threads[first + lane].offered;
    }
    return true;
}

// Returns false if threads wait for one another for ever.
static bool run_block() {
    started = 0;
    for (int fiber = 0; started < blockDim.x; ++fiber) {
        ucontext_t context;
        getcontext(&context);
        context.uc_stack = {stacks[fiber], 0, STACK_BYTES};
        context.uc_link = &scheduler;
        makecontext(&context, run_new_threads, 0);
        swapcontext(&scheduler, &context);
    }
    while (true) {
        unsigned finished = 0, at_barrier = 0;
        bool released = false;
        for (unsigned thread = 0; thread < blockDim.x; ++thread) {
            finished += threads[thread].state == FINISHED;
            at_barrier += threads[thread].state == AT_BARRIER;
            if (threads[thread].state == AT_WARP_CALL) released |= release_warp(thread);
        }
        if (finished == blockDim.x) return true;
        if (!released && at_barrier < blockDim.x) return false;
        for (unsigned turn = 0; turn < blockDim.x; ++turn) {
            threadIdx.x = in_turn(turn, blockDim.x);
            Thread& thread = threads[threadIdx.x];
            if (!released || thread.state == READY) swapcontext(&scheduler, &thread.context);
        }
    }
}

template <class T> static void offer(unsigned mask, T value) {
    threads[threadIdx.x].mask = mask;
    std::memcpy(&threads[threadIdx.x].offered, &value, sizeof value);
    wait(AT_WARP_CALL);
}

template <class T> static T offered_by(int lane) {
    T value;
    std::memcpy(&value, &exchanged[threadIdx.x / WARP * WARP + lane], sizeof value);
    return value;
}

template <class... Parameters, size_t... At>
static void call(void (*entry)(Parameters...), void** arguments, std::index_sequence<At...>) {
    entry(*static_cast<Parameters*>(arguments[At])...);
}

template <class... Parameters>
static bool launch(void (*entry)(Parameters...), unsigned blocks, unsigned size, bool reverse, void** arguments) {
    static void (*current)(Parameters...);
    static void** values;
    current = entry, values = arguments;
    kernel = [] { call(current, values, std::index_sequence_for<Parameters...>()); };
    gridDim.x = blocks, blockDim.x = size, reversed = reverse;
    for (unsigned turn = 0; turn < blocks; ++turn) {
        blockIdx.x = in_turn(turn, blocks);
        if (!run_block()) return false;
    }
    return true;
}

// Appends a parameter's type as NumPy spells it, with a star for a pointer: "f4 ", "*i8 ".
template <class Parameter> static void describe(char*& text) {
    using T = std::remove_pointer_t<Parameter>;
    if (std::is_pointer_v<Parameter>) *text++ = '*';
    *text++ = std::is_floating_point_v<T> ? 'f' : std::is_signed_v<T> ? 'i' : 'u';
    *text++ = '0' + sizeof(T);
    *text++ = ' ';
}

template <class... Parameters> static const char* types(void (*)(Parameters...)) {
    static char codes[4 * sizeof...(Parameters) + 1];
    char* end = codes;
    (describe<Parameters>(end), ...);
    return codes;
}

}  // namespace emulator

#define EXPORT(entry)                                                                                   \
    extern "C" bool launch_##entry(unsigned blocks, unsigned size, bool reverse, void** arguments) {    \
        return emulator::launch(entry, blocks, size, reverse, arguments);                               \
    }                                                                                                   \
    extern "C" const char* types_##entry() { return emulator::types(entry); }

static void __syncthreads() { emulator::wait(emulator::AT_BARRIER); }
static void __syncwarp(unsigned mask = ~0u) { emulator::offer(mask, 0); }
static int __popc(unsigned bits) { return __builtin_popcount(bits); }

static unsigned __ballot_sync(unsigned mask, bool vote) {
    emulator::offer(mask, vote);
    unsigned votes = 0;
    for (int lane = 0; lane < emulator::WARP; ++lane) {
        if (mask >> lane & 1) votes |= unsigned(emulator::offered_by<bool>(lane)) << lane;
    }
    return votes;
}

template <class T> static T __shfl_sync(unsigned mask, T value, int lane) {
    emulator::offer(mask, value);
    return emulator::offered_by<T>(lane % emulator::WARP);
}

template <class T> static T __shfl_down_sync(unsigned mask, T value, unsigned distance) {
    const unsigned lane = threadIdx.x % emulator::WARP;
    return __shfl_sync(mask, value, lane + distance < emulator::WARP ? lane + distance : lane);
}

template <class T> using Same = std::common_type_t<T>;  // so that the pointer alone decides T

template <class T> static T atomicAdd(T* at, Same<T> value) { return std::exchange(*at, *at + value); }
template <class T> static T atomicOr(T* at, Same<T> value) { return std::exchange(*at, *at | value); }
template <class T> static T atomicMin(T* at, Same<T> value) { return std::exchange(*at, value < *at ? value : *at); }
template <class T> static T atomicMax(T* at, Same<T> value) { return std::exchange(*at, value > *at ? value : *at); }

// Enough of CUDA for g++ to run a kernel. Blocks run in turn, and a block's threads run as fibers.
//
// A warp runs all the way to a barrier before the next starts, and a thread all the way to a warp call, so a
// missing barrier is felt in one order or the other. Only one thread runs at a time: this shows logic, never
// the device's memory model or rounding.

#include <ucontext.h>

#include <cmath>
#include <cstring>
#include <string>
#include <type_traits>
#include <utility>

#define __CUDACC__
#define __global__
#define __device__
#define __grid_constant__
#define __launch_bounds__(...)
#define __shared__ static

using std::cos, std::sin;
using std::exp, std::fabs, std::fmax, std::fmin, std::log, std::log1p, std::pow, std::rint, std::sqrt;

// The tests name the kernels and their structs without the namespace.
namespace boxwright {}
using namespace boxwright;

struct dim3 {
    unsigned x = 0;
};
static dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

constexpr int WARP = 32, MAX_THREADS = 1024, STACK_BYTES = 64 * 1024;

enum State { READY, AT_BARRIER, AT_WARP_CALL, FINISHED };

typedef void* Place[5];  // for __builtin_setjmp, which unlike swapcontext makes no system call

struct Thread {
    State state;
    bool has_fiber;
    Place place;
    unsigned mask;               // the lanes that its warp call names
    unsigned long long offered;  // what it brought to that call
};

static Thread threads[MAX_THREADS];
static unsigned long long exchanged[MAX_THREADS];   // what each brought to the last warp call that completed
static char stacks[MAX_THREADS][STACK_BYTES + 64];  // the extra keeps their tops in different cache sets
static Place scheduler;
static void (*kernel)();
static bool reversed;

#define SWITCHES __attribute__((noipa, no_sanitize("address")))

SWITCHES static void go_to(Place place) { __builtin_longjmp(place, 1); }

SWITCHES static void wait(State state) {
    threads[threadIdx.x].state = state;
    if (!__builtin_setjmp(threads[threadIdx.x].place)) go_to(scheduler);
}

// A fiber is the same thread of every block of every launch.
static void run_fiber() {
    while (true) kernel(), wait(FINISHED);
}

SWITCHES static void resume(unsigned thread) {
    threadIdx.x = thread;
    if (__builtin_setjmp(scheduler)) return;
    if (std::exchange(threads[thread].has_fiber, true)) go_to(threads[thread].place);
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = {stacks[thread], 0, STACK_BYTES};
    makecontext(&context, run_fiber, 0);
    setcontext(&context);
}

static unsigned in_turn(unsigned turn, unsigned count) { return reversed ? count - 1 - turn : turn; }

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

static void run_warp(unsigned first) {
    for (bool released = true; std::exchange(released, false);) {
        for (unsigned turn = 0; turn < WARP; ++turn) {
            const unsigned thread = first + in_turn(turn, WARP);
            if (threads[thread].state == READY) resume(thread);
        }
        for (unsigned thread = first; thread < first + WARP; ++thread) {
            if (threads[thread].state == AT_WARP_CALL) released |= release_warp(thread);
        }
    }
}

// Returns false if threads wait for one another for ever.
static bool run_block() {
    const unsigned warps = blockDim.x / WARP;
    unsigned finished, at_barrier;
    do {
        for (unsigned thread = 0; thread < blockDim.x; ++thread) threads[thread].state = READY;
        for (unsigned turn = 0; turn < warps; ++turn) run_warp(in_turn(turn, warps) * WARP);
        finished = at_barrier = 0;
        for (unsigned thread = 0; thread < blockDim.x; ++thread) {
            finished += threads[thread].state == FINISHED;
            at_barrier += threads[thread].state == AT_BARRIER;
        }
    } while (at_barrier == blockDim.x);
    if (finished == blockDim.x) return true;
    for (Thread& thread : threads) thread.has_fiber = false;  // they are stuck in this kernel
    return false;
}

template <class T>
static void offer(unsigned mask, T value) {
    threads[threadIdx.x].mask = mask;
    std::memcpy(&threads[threadIdx.x].offered, &value, sizeof value);
    wait(AT_WARP_CALL);
}

template <class T>
static T offered_by(int lane) {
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

// A parameter's type as NumPy spells it, with a star for a pointer: "f4 ", "*i8 ", and "V48 " for a struct.
template <class Parameter>
static std::string describe() {
    using T = std::remove_pointer_t<Parameter>;
    const char* kind = std::is_class_v<T> ? "V" : std::is_floating_point_v<T> ? "f" : std::is_signed_v<T> ? "i" : "u";
    return std::string(std::is_pointer_v<Parameter> ? "*" : "") + kind + std::to_string(sizeof(T)) + " ";
}

template <class... Parameters>
static const char* types(void (*)(Parameters...)) {
    static const std::string codes = (std::string() + ... + describe<Parameters>());
    return codes.c_str();
}

}  // namespace emulator

#define EXPORT(entry)                                                                                \
    extern "C" bool launch_##entry(unsigned blocks, unsigned size, bool reverse, void** arguments) { \
        return emulator::launch(entry, blocks, size, reverse, arguments);                            \
    }                                                                                                \
    extern "C" const char* types_##entry() { return emulator::types(entry); }

static void __syncthreads() { emulator::wait(emulator::AT_BARRIER); }
static void __syncwarp(unsigned mask = ~0u) { emulator::offer(mask, 0); }
static int __popc(unsigned bits) { return __builtin_popcount(bits); }
static int __ffs(unsigned bits) { return __builtin_ffs(bits); }

static unsigned __ballot_sync(unsigned mask, bool vote) {
    emulator::offer(mask, vote);
    unsigned votes = 0;
    for (int lane = 0; lane < emulator::WARP; ++lane) {
        if (mask >> lane & 1) votes |= unsigned(emulator::offered_by<bool>(lane)) << lane;
    }
    return votes;
}

template <class T>
static T __shfl_sync(unsigned mask, T value, int lane) {
    emulator::offer(mask, value);
    return emulator::offered_by<T>(lane % emulator::WARP);
}

template <class T>
static T __shfl_down_sync(unsigned mask, T value, unsigned distance) {
    const unsigned lane = threadIdx.x % emulator::WARP;
    return __shfl_sync(mask, value, lane + distance < emulator::WARP ? lane + distance : lane);
}

template <class T>
static T __shfl_xor_sync(unsigned mask, T value, int bits) {
    return __shfl_sync(mask, value, threadIdx.x ^ bits);
}

template <class T>
using Same = std::common_type_t<T>;  // so that the pointer alone decides T

template <class T>
static T atomicAdd(T* at, Same<T> value) {
    return std::exchange(*at, *at + value);
}
template <class T>
static T atomicOr(T* at, Same<T> value) {
    return std::exchange(*at, *at | value);
}
template <class T>
static T atomicMin(T* at, Same<T> value) {
    return std::exchange(*at, value < *at ? value : *at);
}
template <class T>
static T atomicMax(T* at, Same<T> value) {
    return std::exchange(*at, value > *at ? value : *at);
}

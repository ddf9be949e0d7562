// Order one image's candidates, sorting only a little ahead of need. A whole block calls each function.

#include "records.cuh"

namespace boxwright {

constexpr int DIGIT_VALUES = 256;

// A key, read as a number with a byte for each digit. Digit 0 is the most significant.
__device__ inline unsigned digit_of(Key key, int digit) {
    const int from_end = int(sizeof(bits_t)) - 1 - digit;
    return (from_end >= 0 ? unsigned(key.sort_key >> 8 * from_end) : key.pair >> 8 * (4 + from_end)) % DIGIT_VALUES;
}

// `key` must have a 0 there.
__device__ inline Key with_digit(Key key, int digit, unsigned value) {
    const int from_end = int(sizeof(bits_t)) - 1 - digit;
    if (from_end >= 0) return {key.sort_key | bits_t(value) << 8 * from_end, key.pair};
    return {key.sort_key, key.pair | value << 8 * (4 + from_end)};
}

// A key that between `min_count` and `max_count` of the keys are under, where 0 < least <= most < count.
//
// This is a radix select for the key of rank `max_count`, which stops as soon as the digits so far are near enough.
__device__ inline Key cut_between(const Key* __restrict__ keys, unsigned count, unsigned min_count,
                                  unsigned max_count) {
    __shared__ unsigned histogram[DIGIT_VALUES], chosen_value, chosen_under;
    // `known` masks the digits chosen so far
    Key cut = {0, 0};
    Key known = {0, 0};
    for (unsigned digit = 0, under = 0; under < min_count; ++digit) {
        if (threadIdx.x < DIGIT_VALUES) histogram[threadIdx.x] = 0;
        __syncthreads();
#pragma unroll 4
        for (unsigned i = threadIdx.x; i < count; i += blockDim.x) {
            const Key key = keys[i];
            if ((key.sort_key & known.sort_key) == cut.sort_key && (key.pair & known.pair) == cut.pair) {
                atomicAdd(&histogram[digit_of(key, digit)], 1u);
            }
        }
        __syncthreads();
        if (threadIdx.x < DIGIT_VALUES && histogram[threadIdx.x]) {
            for (unsigned value = 0; value < threadIdx.x; ++value) under += histogram[value];
            if (under <= max_count && max_count < under + histogram[threadIdx.x]) {
                chosen_value = threadIdx.x;
                chosen_under = under;
            }
        }
        __syncthreads();
        cut = with_digit(cut, digit, chosen_value);
        known = with_digit(known, digit, DIGIT_VALUES - 1);
        under = chosen_under;
    }
    return cut;
}

// A bitonic sort in which every comparison points the same way, so that `count` need not be a power of two.
__device__ inline void sort(Key* keys, unsigned count) {
    for (unsigned run = 1; run < count; run *= 2) {
        for (unsigned gap = run; gap; gap /= 2) {
            for (unsigned pair = threadIdx.x, low; (low = 2 * pair - (pair & (gap - 1))) < count; pair += blockDim.x) {
                const unsigned high = gap == run ? low ^ (2 * run - 1) : low + gap;
                if (high >= count) continue;
                const Key first = keys[low];
                const Key second = keys[high];
                if (second < first) {
                    keys[low] = second;
                    keys[high] = first;
                }
            }
            __syncthreads();
        }
    }
}

struct Round {
    const Key* keys;
    unsigned count;
};

// Hands out sorted rounds, the best first. The first fits shared memory and is usually all that NMS needs. Each
// later one is twice as long, so that even taking every key needs few passes over them.
class Ranking {
    static constexpr unsigned SHARED_KEYS = 16 * 1024 / sizeof(Key);

    const Key* __restrict__ keys;
    unsigned count;
    Key* spare;  // holds `count` keys
    unsigned taken = 0;
    unsigned span = SHARED_KEYS;
    Key floor = {0, 0};  // the keys under this have been taken

public:
    __device__ Ranking(const Key* keys, unsigned count, Key* spare) : keys(keys), count(count), spare(spare) {}

    __device__ bool has_more() const { return taken < count; }

    // The block must pass a barrier between its last use of one round and asking for the next.
    __device__ Round next() {
        __shared__ Key near[SHARED_KEYS];
        __shared__ unsigned length;
        const unsigned left = count - taken;
        Key cut = {~bits_t(0), ~0u};
        if (left > span) cut = cut_between(keys, count, taken + span / 4 * 3, taken + span);
        Key* const round = left <= SHARED_KEYS || span <= SHARED_KEYS ? near : spare;

        if (threadIdx.x == 0) length = 0;
        __syncthreads();
#pragma unroll 4
        for (unsigned i = threadIdx.x; i < count; i += blockDim.x) {
            const Key key = keys[i];
            if (key < cut && !(key < floor)) round[atomicAdd(&length, 1u)] = key;
        }
        __syncthreads();
        const unsigned found = length;
        sort(round, found);
        floor = cut;
        taken += found;
        span *= 2;
        return {round, found};
    }
};

}  // namespace boxwright

// What every kernel needs. REAL is float or double.
//
// Comparisons are written so that a NaN passes through them, as it does in NumPy: fmin and fmax would drop it.

typedef REAL real;
typedef long long index_t;

constexpr int WARP = 32;
constexpr unsigned WHOLE_WARP = 0xffffffffu;

__device__ inline index_t thread_index() { return index_t(blockIdx.x) * blockDim.x + threadIdx.x; }
__device__ inline int lane() { return threadIdx.x % WARP; }

// How many of the lanes before `lane` are in `votes`.
__device__ inline int votes_before(unsigned votes, int lane) { return __popc(votes & ((1u << lane) - 1)); }

template <class To, class From> __device__ inline To bit_cast(From from) {
    static_assert(sizeof(To) == sizeof(From));
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

__device__ inline real infinity() { return bit_cast<float>(0x7f800000u); }
__device__ inline real not_a_number() { return bit_cast<float>(0x7fc00000u); }
__device__ inline bool is_nan(real x) { return x != x; }
__device__ inline real at_least(real x, real low) { return x < low ? low : x; }
__device__ inline real at_most(real x, real high) { return x > high ? high : x; }
__device__ inline real scaled_sigmoid(real x, real scale) { return scale / (1 + exp(-x)); }
__device__ inline real sigmoid(real x) { return scaled_sigmoid(x, 1); }

// In a softmax, infinite logits at the top share all of the probability.
__device__ inline real less_top(real logit, real top) { return logit == top ? 0 : logit - top; }

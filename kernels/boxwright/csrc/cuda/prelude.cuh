// What every kernel needs, beside the math that it shares with the native core.

#include "../common/real.h"

namespace boxwright {

constexpr int WARP = 32;
constexpr unsigned WHOLE_WARP = 0xffffffffu;

__device__ inline index_t thread_index() { return index_t(blockIdx.x) * blockDim.x + threadIdx.x; }
__device__ inline int lane() { return threadIdx.x % WARP; }

// How many of the lanes before `lane` are in `votes`.
__device__ inline int votes_before(unsigned votes, int lane) { return __popc(votes & ((1u << lane) - 1)); }

}  // namespace boxwright

// Combine a value from every thread, and give each the result. The order is fixed, so every run gives the same bits.

#include "prelude.cuh"

namespace boxwright {

template <class T>
__device__ inline T warp_sum(T value) {
    for (int across = WARP / 2; across; across /= 2) value += __shfl_xor_sync(WHOLE_WARP, value, across);
    return value;
}

// The highest value, with the lowest index on a tie.
struct Best {
    real value;
    int index;

    __device__ void consider(real other, int other_index) {
        if (other > value || (other == value && other_index < index)) *this = {other, other_index};
    }
};

__device__ inline Best warp_best(Best best) {
    for (int across = WARP / 2; across; across /= 2) {
        const real other = __shfl_xor_sync(WHOLE_WARP, best.value, across);
        best.consider(other, __shfl_xor_sync(WHOLE_WARP, best.index, across));
    }
    return best;
}

// Hands each warp's value to that lane of every warp. The lanes left over get `nothing`.
template <class T>
__device__ inline T across_warps(T value, T nothing) {
    __shared__ T values[WARP];
    __syncthreads();  // the last call's values have been read
    if (lane() == 0) values[threadIdx.x / WARP] = value;
    __syncthreads();
    return lane() < blockDim.x / WARP ? values[lane()] : nothing;
}

template <class T>
__device__ inline T block_sum(T value) {
    return warp_sum(across_warps(warp_sum(value), T(0)));
}

__device__ inline Best block_best(Best best) { return warp_best(across_warps(warp_best(best), {-infinity(), 0})); }

}  // namespace boxwright

// Gaussian Soft-NMS for one group, by one block. postprocess/numpy/suppression.py has the plainest version.
//
// A group's boxes are taken best first, so no more than the first `detection_capacity + 1` of them can matter.
// `select_detections` then merges the groups by their decayed scores.

#include "records.cuh"
#include "reductions.cuh"

namespace boxwright {

// Stands for a candidate that was taken or dropped. It is above every real key.
__device__ inline Key no_key() { return {~bits_t(0), ~0u}; }

__device__ inline Key warp_lowest(Key key) {
    for (int across = WARP / 2; across; across /= 2) {
        const bits_t sort_key = __shfl_xor_sync(WHOLE_WARP, key.sort_key, across);
        const Key other = {sort_key, __shfl_xor_sync(WHOLE_WARP, key.pair, across)};
        if (other < key) key = other;
    }
    return key;
}

// Copy a group's keys to a stretch of the scratch buffer that no other group uses. Returns how many there are.
__device__ inline unsigned gather_members(const Group& group, Key*& members) {
    __shared__ unsigned found;
    if (threadIdx.x == 0) found = 0;
    unsigned in_earlier_groups = 0;
    for (unsigned slot = threadIdx.x; slot < group.num_keys; slot += blockDim.x) {
        in_earlier_groups += group.group_of(group.keys[slot]) < group.id;
    }
    members = group.batch.scratch_of<Key>(group.image) + block_sum(in_earlier_groups);  // the sum has barriers
    for (unsigned slot = threadIdx.x; slot < group.num_keys; slot += blockDim.x) {
        const Key key = group.keys[slot];
        if (group.group_of(key) != group.id) continue;
        group.report_if_huge(key);
        members[atomicAdd(&found, 1u)] = key;
    }
    __syncthreads();
    return found;
}

// After the gathering, each thread reads and writes only its own share of the members.
__device__ inline void decay_softly(const Group& group) {
    const SelectionParams& params = group.batch.params;
    Key* members;
    const unsigned size = gather_members(group, members);
    for (int taken = 0; taken <= group.batch.detection_capacity; ++taken) {
        Key best = no_key();
        for (unsigned i = threadIdx.x; i < size; i += blockDim.x) {
            const Key key = members[i];
            if (key < best) best = key;
        }
        best = warp_lowest(across_warps(warp_lowest(best), no_key()));
        if (best.pair == no_key().pair) return;
        if (threadIdx.x == 0) group.keep(best);

        const Shape best_shape = group.shape_of(best);
        for (unsigned i = threadIdx.x; i < size; i += blockDim.x) {
            const Key key = members[i];
            if (key.pair == no_key().pair) continue;
            const real score = key.score() * params.soft_decay(params.overlap_of(group.shape_of(key), best_shape));
            const bool remains = key.pair != best.pair && score >= group.threshold_of(key);
            members[i] = remains ? Key::of(score, key.pair) : no_key();
        }
    }
}

}  // namespace boxwright

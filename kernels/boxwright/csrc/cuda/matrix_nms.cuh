// Matrix NMS for one group, by one block. postprocess/numpy/suppression.py has the formula.
//
// Nothing is sorted, since keys can say which of two candidates is the better.

#include "records.cuh"

namespace boxwright {

// Call `visit(slot, overlap)` for each of the candidates in `slots` that is better than `key`.
template <class Visit>
__device__ inline void for_each_better(const Group& group, const unsigned* slots, unsigned size, Key key, Visit visit) {
    const Shape shape = group.shape_of(key);
    for (unsigned i = 0; i < size; ++i) {
        const Key other = group.keys[slots[i]];
        if (other < key) visit(slots[i], group.batch.params.overlap_of(shape, group.shape_of(other)));
    }
}

__device__ inline void decay_by_matrix(const Group& group) {
    __shared__ unsigned slots[MAX_MATRIX_CANDIDATES];  // of the group's members, among the image's keys
    __shared__ unsigned found;
    const Batch& batch = group.batch;
    if (threadIdx.x == 0) found = 0;
    __syncthreads();
    for (unsigned slot = threadIdx.x; slot < group.num_keys; slot += blockDim.x) {
        if (group.group_of(group.keys[slot]) != group.id) continue;
        const unsigned position = atomicAdd(&found, 1u);
        if (position < MAX_MATRIX_CANDIDATES) slots[position] = slot;
    }
    __syncthreads();
    const unsigned size = found;
    if (size > MAX_MATRIX_CANDIDATES) {
        if (threadIdx.x == 0) atomicMax(&batch.counts[group.image].crowded_class, batch.classes - group.id);
        return;
    }

    real* const max_overlaps = batch.scratch_of<real>(group.image);
    for (unsigned i = threadIdx.x; i < size; i += blockDim.x) {
        const Key key = group.keys[slots[i]];
        group.report_if_huge(key);
        real largest = 0;
        for_each_better(group, slots, size, key, [&](unsigned, real overlap) { largest = fmax(largest, overlap); });
        max_overlaps[slots[i]] = largest;
    }
    __syncthreads();
    for (unsigned i = threadIdx.x; i < size; i += blockDim.x) {
        const Key key = group.keys[slots[i]];
        real factor = 1;
        for_each_better(group, slots, size, key, [&](unsigned slot, real overlap) {
            factor = fmin(factor, matrix_decay(overlap, max_overlaps[slot]));
        });
        const real score = key.score() * factor;
        if (score >= group.threshold_of(key)) group.keep(Key::of(score, key.pair));
    }
}

}  // namespace boxwright

// Matrix NMS, between `decode` and `select_detections`. postprocess/numpy/suppression.py has the math.
//
// A block takes one group of an image at a time: a class, or all of them with `class_agnostic`. Nothing is sorted,
// since keys can say which of two candidates is the better. Those that still reach their thresholds go to `spare`.

#include "records.cuh"

namespace boxwright {

// One image's candidates of one group.
struct Group {
    const Batch& batch;
    index_t image;
    const Key* keys;        // the image's
    const unsigned* slots;  // the group's, among `keys`
    unsigned size;

    __device__ Shape shape_of(Key key) const { return batch.shape_of(image, key.pair / batch.classes); }

    // Call `visit(slot, overlap)` for each member that is better than `key`.
    template <class Visit>
    __device__ void for_each_better(Key key, Visit visit) const {
        const Shape shape = shape_of(key);
        for (unsigned i = 0; i < size; ++i) {
            const Key other = keys[slots[i]];
            if (other < key) visit(slots[i], batch.params.overlap_of(shape, shape_of(other)));
        }
    }
};

__device__ inline void decay(const Batch& batch, index_t image, const Group& group) {
    Counts& counts = batch.counts[image];
    real* const max_overlaps = batch.max_overlaps + image * batch.candidate_capacity;
    for (unsigned i = threadIdx.x; i < group.size; i += blockDim.x) {
        const Key key = group.keys[group.slots[i]];
        const int row = key.pair / batch.classes;
        if (!group.shape_of(key).box.within(real(batch.params.max_coordinate)))
            atomicMax(&counts.huge_row, unsigned(batch.rows - row));
        real largest = 0;
        group.for_each_better(key, [&](unsigned, real iou) { largest = fmax(largest, iou); });
        max_overlaps[group.slots[i]] = largest;
    }
    __syncthreads();
    for (unsigned i = threadIdx.x; i < group.size; i += blockDim.x) {
        const Key key = group.keys[group.slots[i]];
        real factor = 1;
        group.for_each_better(
            key, [&](unsigned slot, real iou) { factor = fmin(factor, decay_factor(iou, max_overlaps[slot])); });
        const real score = key.score() * factor;
        if (score >= batch.params.threshold_of(key.pair % batch.classes)) {
            batch.spare[image * batch.candidate_capacity + atomicAdd(&counts.decayed, 1u)] = Key::of(score, key.pair);
        }
    }
}

extern "C" __global__ void decay_scores(const __grid_constant__ Batch batch) {
    __shared__ unsigned slots[MAX_MATRIX_CANDIDATES], found;
    const unsigned image_blocks = gridDim.x / batch.images;
    const unsigned groups = batch.params.class_agnostic ? 1 : batch.classes;
    const index_t image = blockIdx.x / image_blocks;
    Counts& counts = batch.counts[image];
    const unsigned count = counts.candidates;
    if (!count || count > batch.candidate_capacity || counts.non_finite_row) return;

    const Key* const keys = batch.candidates + image * batch.candidate_capacity;
    for (unsigned group = blockIdx.x % image_blocks; group < groups; group += image_blocks) {
        if (threadIdx.x == 0) found = 0;
        __syncthreads();
        for (unsigned slot = threadIdx.x; slot < count; slot += blockDim.x) {
            if (keys[slot].pair % groups != group) continue;
            if (const unsigned i = atomicAdd(&found, 1u); i < MAX_MATRIX_CANDIDATES) slots[i] = slot;
        }
        __syncthreads();
        const unsigned size = found;
        if (size <= MAX_MATRIX_CANDIDATES) {
            decay(batch, image, {batch, image, keys, slots, size});
        } else if (threadIdx.x == 0) {
            atomicMax(&counts.crowded_class, batch.classes - group);
        }
        __syncthreads();  // before `found` and `slots` are used again
    }
}

}  // namespace boxwright

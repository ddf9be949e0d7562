// Matrix NMS, between `decode` and `select_detections`. cpu/matrix_nms.py has the maths.
//
// A block takes one group of an image at a time: a class, or all of them with `class_agnostic`. Nothing is sorted,
// since keys can say which of two candidates is the better. Those that still reach their thresholds go to `spare`.

#include "records.cuh"

constexpr unsigned MOST_MATRIX_CANDIDATES = 4096;  // as in calls/selecting.py

// One image's candidates of one group.
struct Group {
    const Key* keys;        // the image's
    const Box* boxes;       // by row
    const unsigned* slots;  // the group's, among `keys`
    unsigned size;
    int classes;

    // Call `visit(slot, iou)` for each member that is better than `key`.
    template <class Visit> __device__ void for_each_better(Key key, Visit visit) const {
        const Box box = boxes[key.place / classes];
        for (unsigned at = 0; at < size; ++at) {
            const Key other = keys[slots[at]];
            if (other < key) visit(slots[at], box.iou(boxes[other.place / classes]));
        }
    }
};

__device__ inline void decay(const Job& job, index_t image, const Group& group) {
    Tally& tally = job.tallies[image];
    real* const most = job.most_overlap + image * job.candidate_room;
    for (unsigned at = threadIdx.x; at < group.size; at += blockDim.x) {
        const Key key = group.keys[group.slots[at]];
        const int row = key.place / job.classes;
        if (!group.boxes[row].within(real(job.largest_coordinate))) atomicMax(&tally.huge, unsigned(job.rows - row));
        real largest = 0;
        group.for_each_better(key, [&](unsigned, real iou) { largest = fmax(largest, iou); });
        most[group.slots[at]] = largest;
    }
    __syncthreads();
    for (unsigned at = threadIdx.x; at < group.size; at += blockDim.x) {
        const Key key = group.keys[group.slots[at]];
        real factor = 1;
        group.for_each_better(key, [&](unsigned slot, real iou) {
            if (iou > 0 && most[slot] < 1) factor = fmin(factor, (1 - iou) / (1 - most[slot]));
        });
        const real score = key.score() * factor;
        if (score >= job.threshold_of(key.place % job.classes)) {
            job.spare[image * job.candidate_room + atomicAdd(&tally.decayed, 1u)] = Key::of(score, key.place);
        }
    }
}

extern "C" __global__ void decay_scores(const __grid_constant__ Job job) {
    __shared__ unsigned slots[MOST_MATRIX_CANDIDATES], found;
    const unsigned image_blocks = gridDim.x / job.images, groups = job.class_agnostic ? 1 : job.classes;
    const index_t image = blockIdx.x / image_blocks;
    Tally& tally = job.tallies[image];
    const unsigned count = tally.candidates;
    if (!count || count > job.candidate_room || tally.unsound) return;

    const Key* const keys = job.candidates + image * job.candidate_room;
    for (unsigned group = blockIdx.x % image_blocks; group < groups; group += image_blocks) {
        if (threadIdx.x == 0) found = 0;
        __syncthreads();
        for (unsigned slot = threadIdx.x; slot < count; slot += blockDim.x) {
            if (keys[slot].place % groups != group) continue;
            if (const unsigned at = atomicAdd(&found, 1u); at < MOST_MATRIX_CANDIDATES) slots[at] = slot;
        }
        __syncthreads();
        const unsigned size = found;
        if (size <= MOST_MATRIX_CANDIDATES) {
            decay(job, image, {keys, job.boxes + image * job.rows, slots, size, job.classes});
        } else if (threadIdx.x == 0) {
            atomicMax(&tally.crowded, job.classes - group);
        }
        __syncthreads();  // before `found` and `slots` are used again
    }
}

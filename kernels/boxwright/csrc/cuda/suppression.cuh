// Greedy or Fast non-maximum suppression for one image, by one block. Candidates come best first, a thread for each.

#include "records.cuh"

namespace boxwright {

constexpr int SELECTION_THREADS = 512;  // the threads in the block, as in postprocess/cuda.py

// The lanes that are kept, given the earlier lanes that overlap each. Every step decides at least one more lane.
__device__ inline unsigned kept_lanes(bool alive, unsigned overlapping) {
    unsigned before;
    unsigned keepers = 0;
    do {
        before = keepers;
        keepers = __ballot_sync(WHOLE_WARP, alive && !(overlapping & before));
    } while (keepers != before);
    return keepers;
}

// Which boxes can drop a candidate that they overlap.
enum class DroppedBy { NOTHING, KEPT_BOXES, BETTER_BOXES };

// Every thread has its own copy, and all copies agree.
struct Suppressor {
    const Batch& batch;
    index_t image;
    DroppedBy dropped_by;
    Detection* kept;  // `detection_capacity` of them
    int count = 0;    // may pass `detection_capacity`, which is how truncation is known
    int huge_row = -1;
    unsigned seen = 0;  // the candidates so far

    // A candidate's fate depends only on better ones, so the rest cannot change the result.
    __device__ bool is_done() const { return count > batch.detection_capacity || huge_row >= 0; }

    __device__ bool suppresses(const Shape& shape, int class_id, const Shape& own_shape, int own_class) const {
        return (batch.params.class_agnostic || class_id == own_class) &&
               batch.params.overlap_of(own_shape, shape) > real(batch.params.iou_threshold);
    }

    // In Fast NMS, whether no better candidate overlaps this thread's. Every thread calls it.
    __device__ bool overlaps_no_better(bool alive, unsigned pair, const Shape& own_shape) const {
        unsigned* const pairs = batch.scratch_of<unsigned>(image);  // of the candidates so far, best first
        if (alive) pairs[seen + threadIdx.x] = pair;
        __syncthreads();
        for (unsigned i = 0; i < seen + threadIdx.x && alive; ++i) {
            const Shape better = batch.shape_of(image, pairs[i] / batch.classes);
            alive = !suppresses(better, pairs[i] % batch.classes, own_shape, pair % batch.classes);
        }
        return alive;
    }

    // Take the first `SELECTION_THREADS` keys, or all if there are fewer. It ends with a barrier.
    __device__ void admit(const Key* keys, unsigned length) {
        __shared__ Box chunk_boxes[SELECTION_THREADS];
        __shared__ real chunk_angles[SELECTION_THREADS];
        __shared__ int chunk_classes[SELECTION_THREADS];
        __shared__ unsigned keepers_of[SELECTION_THREADS / WARP], huge_of[SELECTION_THREADS / WARP];
        const int warp = threadIdx.x / WARP;

        Detection detection = {};
        Shape own_shape = {};
        bool alive = threadIdx.x < length;
        if (alive) {
            const Key key = keys[threadIdx.x];
            const int row = key.pair / batch.classes;
            own_shape = batch.shape_of(image, row);
            detection = {own_shape.box, key.score(), int(key.pair % batch.classes), row};
        }
        chunk_boxes[threadIdx.x] = own_shape.box;
        chunk_angles[threadIdx.x] = own_shape.angle;
        chunk_classes[threadIdx.x] = detection.class_id;
        const unsigned huge = __ballot_sync(WHOLE_WARP, batch.params.is_huge(detection.box));
        __syncwarp();  // other warps read these only after the first turn's barrier
        const auto is_suppressed_by = [&](int i) {
            return suppresses({chunk_boxes[i], chunk_angles[i]}, chunk_classes[i], own_shape, detection.class_id);
        };

        // All warps at once: against the boxes kept so far, and against the warp's own earlier lanes.
        unsigned overlapping = 0;
        if (dropped_by == DroppedBy::KEPT_BOXES) {
            for (int i = 0; i < count && alive; ++i) {
                const Detection other = kept[i];
                alive = !suppresses({other.box, batch.angle_of(image, other.row)}, other.class_id, own_shape,
                                    detection.class_id);
            }
            for (int other = 0; other < lane() && alive; ++other) {
                overlapping |= unsigned(is_suppressed_by(warp * WARP + other)) << other;
            }
        } else if (dropped_by == DroppedBy::BETTER_BOXES) {
            alive = overlaps_no_better(alive, detection.row * batch.classes + detection.class_id, own_shape);
            seen += length < SELECTION_THREADS ? length : SELECTION_THREADS;
        }

        // The warps take turns to decide their lanes, and all later warps then test against those that are kept.
        for (int turn = 0; turn < SELECTION_THREADS / WARP && turn * WARP < length && !is_done(); ++turn) {
            if (warp == turn) {
                const unsigned keepers = kept_lanes(alive, overlapping);
                const int slot = count + votes_before(keepers, lane());
                if (keepers >> lane() & 1 && slot < batch.detection_capacity) kept[slot] = detection;
                if (lane() == 0) {
                    keepers_of[turn] = keepers;
                    huge_of[turn] = huge;
                }
            }
            __syncthreads();
            const unsigned keepers = keepers_of[turn];
            const bool meets_keepers = dropped_by == DroppedBy::KEPT_BOXES && warp > turn;
            for (unsigned left = meets_keepers ? keepers : 0; left && alive; left &= left - 1) {
                alive = !is_suppressed_by(turn * WARP + __ffs(left) - 1);
            }
            if (const int first = __ffs(huge_of[turn]) - 1; first >= 0) {
                const bool matters = count + votes_before(keepers, first) <= batch.detection_capacity;
                if (matters) huge_row = keys[turn * WARP + first].pair / batch.classes;
            }
            count += __popc(keepers);
        }
        __syncthreads();
    }
};

}  // namespace boxwright

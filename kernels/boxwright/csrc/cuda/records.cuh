// What the pipeline's kernels hand to one another. postprocess/cuda.py has their mirrors.

#include "../common/plan.h"
#include "prelude.cuh"

namespace boxwright {

// One image's counts. They start as zeros. An index is counted from the end, so that `atomicMax` finds the first.
struct Counts {
    unsigned filtered_rows;
    unsigned candidates;      // all of them, even those beyond the capacity
    unsigned non_finite_row;  // `rows` less the first such row, or 0

    // Of a method that decays scores.
    unsigned decayed;        // the candidates that it leaves
    unsigned crowded_class;  // `classes` less the first with too many candidates, or 0
    unsigned huge_row;       // `rows` less the first candidate's row whose box is huge, or 0
};

// A candidate. The lowest key has the best score, then the lowest row, then the lowest class. No two are equal,
// so their order does not depend on the order in which atomics listed them.
struct alignas(2 * sizeof(real)) Key {
    bits_t sort_key;
    unsigned pair;  // row * classes + class

    __device__ static Key of(real score, unsigned pair) { return {sort_key_of(score), pair}; }
    __device__ real score() const { return score_of(sort_key); }
    __device__ bool operator<(Key other) const {
        return sort_key != other.sort_key ? sort_key < other.sort_key : pair < other.pair;
    }
};

// One batch's parameters and buffers. They travel as one argument because CuPy spends microseconds on each.
struct Batch {
    SelectionParams params;
    const ImageTransform* transforms;  // [N], or null to stay in the input's pixels
    Counts* counts;                    // [N]
    int* filtered_rows;                // [N, rows]
    Box* boxes;                        // [N, rows], written only for filtered rows
    real* angles;                      // [N, rows], written only for filtered rows, if boxes are rotated
    Key* candidates;                   // [N, candidate_capacity]
    Key* spare;                        // [N, candidate_capacity]
    Key* nms_scratch;                  // [N, candidate_capacity], if the method needs it
    Summary* summaries;                // [N]
    Detection* detections;             // [N, detection_capacity]
    real* class_scores;                // [N, detection_capacity, C], if they are wanted

    int images, rows, classes;
    unsigned candidate_capacity;
    int detection_capacity;  // to the kernels, this is `max_detections`

    // One value for each of an image's candidates, for the NMS method's own use. It is no larger than a key.
    template <class T>
    __device__ T* scratch_of(index_t image) const {
        static_assert(sizeof(T) <= sizeof(Key));
        return reinterpret_cast<T*>(nms_scratch + image * candidate_capacity);
    }

    __device__ real angle_of(index_t image, int row) const {
        return params.is_rotated ? angles[image * rows + row] : 0;
    }
    __device__ Shape shape_of(index_t image, int row) const {
        return {boxes[image * rows + row], angle_of(image, row)};
    }
};

// The candidates of one image that can affect each other: a class, or all the classes with `class_agnostic`.
struct Group {
    const Batch& batch;
    index_t image;
    unsigned id;
    const Key* keys;  // of all the image's candidates
    unsigned num_keys;

    __device__ unsigned group_of(Key key) const { return batch.params.class_agnostic ? 0 : key.pair % batch.classes; }
    __device__ Shape shape_of(Key key) const { return batch.shape_of(image, key.pair / batch.classes); }
    __device__ real threshold_of(Key key) const { return batch.params.threshold_of(key.pair % batch.classes); }

    __device__ void report_if_huge(Key key) const {
        const unsigned from_end = batch.rows - key.pair / batch.classes;
        if (batch.params.is_huge(shape_of(key).box)) atomicMax(&batch.counts[image].huge_row, from_end);
    }

    // Pass a candidate on to `select_detections`, with its decayed score.
    __device__ void keep(Key key) const {
        batch.spare[image * batch.candidate_capacity + atomicAdd(&batch.counts[image].decayed, 1u)] = key;
    }
};

}  // namespace boxwright

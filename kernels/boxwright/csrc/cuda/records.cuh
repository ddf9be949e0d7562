// What the pipeline's kernels hand to one another. postprocess/cuda.py has their mirrors.

#include "../common/plan.h"
#include "prelude.cuh"

namespace boxwright {

// One image's counts. They start as zeros. An index is counted from the end, so that `atomicMax` finds the first.
struct Counts {
    unsigned filtered_rows;
    unsigned candidates;      // all of them, even those beyond the capacity
    unsigned non_finite_row;  // `rows` less the first such row, or 0

    // Of Matrix NMS.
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

// One batch's settings and buffers. They travel as one argument because CuPy spends microseconds on each.
struct Batch {
    SelectionParams params;
    const ImageTransform* transforms;  // [N], or null to stay in the input's pixels
    Counts* counts;                    // [N]
    int* filtered_rows;                // [N, rows]
    Box* boxes;                        // [N, rows], written only for filtered rows
    real* angles;                      // [N, rows], written only for filtered rows, if boxes are rotated
    Key* candidates;                   // [N, candidate_capacity]
    Key* spare;                        // [N, candidate_capacity]
    real* max_overlaps;                // [N, candidate_capacity], for Matrix NMS
    unsigned* seen;         // [N, candidate_capacity], for Fast NMS: the pairs of the candidates so far, best first
    Summary* summaries;     // [N]
    Detection* detections;  // [N, detection_capacity]
    real* class_scores;     // [N, detection_capacity, C], if they are wanted

    int images, rows, classes;
    unsigned candidate_capacity;
    int detection_capacity;  // to the kernels, this is `max_detections`

    __device__ real angle_of(index_t image, int row) const {
        return params.is_rotated ? angles[image * rows + row] : 0;
    }
    __device__ Shape shape_of(index_t image, int row) const {
        return {boxes[image * rows + row], angle_of(image, row)};
    }
};

}  // namespace boxwright

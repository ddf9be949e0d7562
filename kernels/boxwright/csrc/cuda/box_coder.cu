// box_coder: a thread for each axis of each output box. An even thread does x and the width, and its
// neighbor does y and the height.

#include "../common/box_coder.h"
#include "../common/views.h"
#include "prelude.cuh"

namespace boxwright {

__device__ inline Pair along(int axis, Channels values) { return {values[axis], values[2 + axis]}; }

extern "C" __global__ void box_encode(View priors,     // [M, 4]
                                      View variances,  // [M, 4] or [4]
                                      View targets,    // [N, 4]
                                      index_t boxes, index_t columns, real offset,
                                      real* codes  // [N, M, 4]
) {
    const index_t box = thread_index() / 2;
    const index_t row = box / columns;
    const index_t column = box % columns;
    const int axis = int(thread_index() % 2);
    if (box >= boxes) return;
    const PriorAxis prior(along(axis, priors.at(column)), along(axis, variances.at(column)), offset);
    const Pair code = prior.encode(along(axis, targets.at(row)));
    codes[4 * box + axis] = code.first;
    codes[4 * box + 2 + axis] = code.second;
}

extern "C" __global__ void box_decode(View priors,     // [M, 4]
                                      View variances,  // [M, 4] or [4]
                                      View codes,      // [N, M, 4], or [M, N, 4] if priors_by_row
                                      index_t boxes, index_t columns, real offset, int priors_by_row,
                                      real* corners  // shaped as codes
) {
    const index_t box = thread_index() / 2;
    const index_t row = box / columns;
    const index_t column = box % columns;
    const int axis = int(thread_index() % 2);
    if (box >= boxes) return;
    const index_t prior_index = priors_by_row ? row : column;
    const PriorAxis prior(along(axis, priors.at(prior_index)), along(axis, variances.at(prior_index)), offset);
    const Pair edges = prior.decode(along(axis, codes.at(row, column)));
    corners[4 * box + axis] = edges.first;
    corners[4 * box + 2 + axis] = edges.second;
}

}  // namespace boxwright

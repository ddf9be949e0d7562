// box_coder: a thread for each axis of each output box. An even thread does x and the width, and its
// neighbour does y and the height.

#include "views.cuh"

struct Prior {
    real centre, size, centre_variance, size_variance;

    __device__ Prior(Channels corners, Channels variances, int axis, real offset) {
        size = corners[2 + axis] - corners[axis] + offset;
        centre = corners[axis] + size / 2;
        centre_variance = variances[axis];
        size_variance = variances[2 + axis];
    }
};

extern "C" __global__ void box_encode(
    View priors,     // [M, 4]
    View variances,  // [M, 4] or [4]
    View targets,    // [N, 4]
    index_t boxes, index_t columns, real offset,
    real* codes  // [N, M, 4]
) {
    const index_t box = thread_index() / 2, row = box / columns, column = box % columns;
    const int axis = int(thread_index() % 2);
    if (box >= boxes) return;
    const Prior prior(priors.at(column), variances.at(column), axis, offset);
    const real low = targets.at(row)[axis], high = targets.at(row)[2 + axis];
    codes[4 * box + axis] = ((low + high) / 2 - prior.centre) / prior.size / prior.centre_variance;
    codes[4 * box + 2 + axis] = log(fabs((high - low + offset) / prior.size)) / prior.size_variance;
}

extern "C" __global__ void box_decode(
    View priors,     // [M, 4]
    View variances,  // [M, 4] or [4]
    View codes,      // [N, M, 4], or [M, N, 4] if priors_by_row
    index_t boxes, index_t columns, real offset, int priors_by_row,
    real* corners  // shaped as codes
) {
    const index_t box = thread_index() / 2, row = box / columns, column = box % columns;
    const int axis = int(thread_index() % 2);
    if (box >= boxes) return;
    const index_t at = priors_by_row ? row : column;
    const Prior prior(priors.at(at), variances.at(at), axis, offset);
    const Channels code = codes.at(row, column);
    const real centre = prior.centre_variance * code[axis] * prior.size + prior.centre;
    const real half = exp(prior.size_variance * code[2 + axis]) * (prior.size / 2);
    corners[4 * box + axis] = centre - half;
    corners[4 * box + 2 + axis] = centre + half - offset;
}

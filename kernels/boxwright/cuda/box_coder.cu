// box_coder: a thread for each axis of each output box. An even thread does x and the width, and its
// neighbour does y and the height.

struct Prior {
    real centre, size, centre_variance, size_variance;

    // `variance_step` is 4 if each prior has its own variances, and 0 if all share one row.
    __device__ Prior(const real* priors, const real* variances, int variance_step, index_t at, int axis, real offset) {
        const real low = priors[4 * at + axis];
        size = priors[4 * at + 2 + axis] - low + offset;
        centre = low + size / 2;
        centre_variance = variances[variance_step * at + axis];
        size_variance = variances[variance_step * at + 2 + axis];
    }
};

extern "C" __global__ void box_encode(
    const real* priors,     // [M, 4]
    const real* variances,  // [M, 4] or [1, 4]
    const real* targets,    // [N, 4]
    index_t boxes, index_t columns, int variance_step, real offset,
    real* codes  // [N, M, 4]
) {
    const index_t box = thread_index() / 2;
    const int axis = int(thread_index() % 2);
    if (box >= boxes) return;
    const Prior prior(priors, variances, variance_step, box % columns, axis, offset);
    const real low = targets[4 * (box / columns) + axis];
    const real high = targets[4 * (box / columns) + 2 + axis];
    codes[4 * box + axis] = ((low + high) / 2 - prior.centre) / prior.size / prior.centre_variance;
    codes[4 * box + 2 + axis] = log(fabs((high - low + offset) / prior.size)) / prior.size_variance;
}

extern "C" __global__ void box_decode(
    const real* priors,     // [M, 4]
    const real* variances,  // [M, 4] or [1, 4]
    const real* codes,      // [N, M, 4], or [M, N, 4] if priors_by_row
    index_t boxes, index_t columns, int variance_step, real offset, int priors_by_row,
    real* corners  // shaped as codes
) {
    const index_t box = thread_index() / 2;
    const int axis = int(thread_index() % 2);
    if (box >= boxes) return;
    const Prior prior(priors, variances, variance_step, priors_by_row ? box / columns : box % columns, axis, offset);
    const real centre = prior.centre_variance * codes[4 * box + axis] * prior.size + prior.centre;
    const real half = exp(prior.size_variance * codes[4 * box + 2 + axis]) * (prior.size / 2);
    corners[4 * box + axis] = centre - half;
    corners[4 * box + 2 + axis] = centre + half - offset;
}

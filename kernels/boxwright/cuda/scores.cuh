// One row's scores. A whole warp shares the work, each lane taking every 32nd class.

#include "rows.cuh"

struct Best {
    real value;
    int class_id;

    __device__ void consider(real other, int other_id) {
        if (other > value || (other == value && other_id < class_id)) *this = {other, other_id};
    }
};

// The highest value but the background's, with the lowest id on a tie.
__device__ inline Best best_class(Channels values, int count, int background) {
    const int first = background == 0 ? 1 : 0;
    Best best = {values[first], first};
    for (int c = lane(); c < count; c += WARP) {
        if (c != background) best.consider(values[c], c);
    }
    for (int across = WARP / 2; across; across /= 2) {
        const real other = __shfl_xor_sync(WHOLE_WARP, best.value, across);
        best.consider(other, __shfl_xor_sync(WHOLE_WARP, best.class_id, across));
    }
    return best;
}

class Scores {
    const Row& row;
    real top = 0, total = 0;  // of a softmax

    // Infinite logits at the top share all of the probability.
    __device__ real weight(real logit) const { return logit == top ? 1 : exp(logit - top); }

public:
    __device__ Scores(const Row& row, int count) : row(row) {
        if (row.activation != SOFTMAX) return;
        top = best_class(row.classes, count, -1).value;
        for (int c = lane(); c < count; c += WARP) total += weight(row.classes[c]);
        for (int across = WARP / 2; across; across /= 2) total += __shfl_xor_sync(WHOLE_WARP, total, across);
    }

    __device__ real of(real value) const {
        if (row.activation == SIGMOID) return scaled_sigmoid(value, row.confidence);
        return row.confidence * (row.activation == SOFTMAX ? weight(value) / total : value);
    }
};

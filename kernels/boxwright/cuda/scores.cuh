// One row's scores. A whole warp shares the work, each lane taking every 32nd class.

#include "reductions.cuh"
#include "rows.cuh"

// The highest value but the background's, with the lowest id on a tie.
__device__ inline Best best_class(Channels values, int count, int background) {
    const int first = background == 0 ? 1 : 0;
    Best best = {values[first], first};
    for (int c = lane(); c < count; c += WARP) {
        if (c != background) best.consider(values[c], c);
    }
    return warp_best(best);
}

class Scores {
    const Row& row;
    real top = 0, total = 0;  // of a softmax

    __device__ real weight(real logit) const { return exp(less_top(logit, top)); }

public:
    __device__ Scores(const Row& row, int count) : row(row) {
        if (row.activation != SOFTMAX) return;
        top = best_class(row.classes, count, -1).value;
        for (int c = lane(); c < count; c += WARP) total += weight(row.classes[c]);
        total = warp_sum(total);
    }

    __device__ real of(real value) const {
        if (row.activation == SIGMOID) return scaled_sigmoid(value, row.confidence);
        return row.confidence * (row.activation == SOFTMAX ? weight(value) / total : value);
    }
};

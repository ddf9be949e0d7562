// What a head family tells the pipeline. Its .cu file defines a `Model`, which describes its tensors, and
//
//     __device__ Row read_row(const Model& model, int image, int row)
//
// and then includes candidates.cuh. The gate uses only `bound`, and the later kernels all but `bound`; the
// compiler drops the loads and the arithmetic that each does not use.

#include "records.cuh"
#include "views.cuh"

constexpr real LARGEST_SIZE_LOGIT = 20;  // as in families/spec.py

enum Activation { SOFTMAX, SIGMOID, NONE };

struct Row {
    real bound;  // the raw value that the gate tests
    Box box;
    Channels classes;
    int activation;
    real confidence;  // a score is this times the activation of its class's value
};

__device__ inline Box around(real x, real y, real half_width, real half_height) {
    return {x - half_width, y - half_height, x + half_width, y + half_height};
}

__device__ inline real capped_exp(real size_logit) { return exp(at_most(size_logit, LARGEST_SIZE_LOGIT)); }

// The largest value but the background's. A NaN wins.
__device__ inline real top_value(Channels values, int count, int background) {
    real top = -infinity();
    for (int c = 0; c < count; ++c) {
        const real value = values[c];
        if (c != background && (value > top || is_nan(value))) top = value;
    }
    return top;
}

// The four values that a box is made from.
struct BoxInputs {
    real at[4];

    __device__ explicit BoxInputs(Channels values) : at{values[0], values[1], values[2], values[3]} {}

    // `confidence`, or a NaN if any of them is one: the pipeline looks for NaN in the scores alone.
    __device__ real unless_nan(real confidence) const {
        for (const real input : at) confidence = is_nan(input) ? input : confidence;
        return confidence;
    }
};

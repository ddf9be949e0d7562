// What a head family tells the pipeline. Its .cu file defines a `Model`, which describes its tensors, and
//
//     __device__ Row read_row(const Model& model, int image, int row)
//
// and then includes candidates.cuh. The gate uses only `bound`, and the later kernels all but `bound`; the
// compiler drops the loads and the arithmetic that each does not use.

#include "records.cuh"
#include "views.cuh"

constexpr real LARGEST_SIZE_LOGIT = 20;  // as in families/spec.py
constexpr int MOST_LEVELS = 16;          // as in families/grids.py

enum Activation { SOFTMAX, SIGMOID, NONE };

struct Row {
    real bound;  // the raw value that the gate tests
    Box box;
    Channels classes;
    int activation;
    real confidence;      // a score is this times the activation of its class's value
    int only_class = -1;  // if it is not negative, the row has no score for any other

    __device__ bool has(int class_id) const { return only_class < 0 || class_id == only_class; }
};

// For a model with `levels`, each of which has a `first_row`.
template <class Model> __device__ inline const auto& level_of(const Model& model, int row) {
    int at = 0;
    while (at + 1 < model.num_levels && row >= model.levels[at + 1].first_row) ++at;
    return model.levels[at];
}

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

    __device__ BoxInputs(real a, real b, real c, real d) : at{a, b, c, d} {}
    __device__ explicit BoxInputs(Channels values) : BoxInputs(values[0], values[1], values[2], values[3]) {}

    // `confidence`, or a NaN if any of them is one: the pipeline looks for NaN in the scores alone.
    __device__ real unless_nan(real confidence) const {
        for (const real input : at) confidence = is_nan(input) ? input : confidence;
        return confidence;
    }
};

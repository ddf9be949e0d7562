// The ssd family, as rows.cuh describes.

#include "rows.cuh"

struct Model {
    View codes, classes;
    const real* priors;  // [P, 8]: the four codes' factors, the prior's centre, and half of its size
    int num_classes, background, activation, y_first;
};

__device__ inline Row read_row(const Model& model, int image, int row) {
    const Channels values = model.classes.at(image, row);
    real bound = top_value(values, model.num_classes, model.background);
    if (model.activation == SOFTMAX && model.background >= 0) bound -= values[model.background];

    const real* prior = model.priors + index_t(8) * row;
    const BoxInputs codes(model.codes.at(image, row));
    const auto scaled = [&](int code) { return (model.y_first ? codes.at[code ^ 1] : codes.at[code]) * prior[code]; };
    const Box box = around(
        scaled(0) + prior[4], scaled(1) + prior[5], capped_exp(scaled(2)) * prior[6], capped_exp(scaled(3)) * prior[7]
    );
    return {bound, box, values, model.activation, codes.unless_nan(1)};
}

#include "candidates.cuh"

// The end_to_end family, as rows.cuh describes.

#include "rows.cuh"

constexpr int PADDING = -1;  // as in families/end_to_end.py

struct Model {
    View head;
    int num_classes, quantized;
    int unit_x, unit_y;  // the input pixels that a 1 stands for
};

__device__ inline Row read_row(const Model& model, int image, int row) {
    const Channels values = model.head.at(image, row);
    const BoxInputs corners(values);
    const real x = real(model.unit_x), y = real(model.unit_y);
    const Box box = {corners.at[0] * x, corners.at[1] * y, corners.at[2] * x, corners.at[3] * y};

    const real given = values[5], nearest = rint(given);
    const bool is_whole = model.quantized || nearest == given;
    const bool is_class = is_whole && nearest >= 0 && nearest < real(model.num_classes);
    Channels score = values.from(4);
    score.step = 0;  // the same for every class
    const real bound = is_whole && nearest == PADDING ? -infinity() : score[0];
    return {bound, box, score, NONE, corners.unless_nan(is_class ? 1 : not_a_number()), is_class ? int(nearest) : 0};
}

#include "candidates.cuh"

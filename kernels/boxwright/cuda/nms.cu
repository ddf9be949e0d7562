// The `nms` operator: to the pipeline, a family whose boxes and scores are given. See rows.cuh.

#include "rows.cuh"

struct Model {
    View boxes, scores;
    int num_classes;
};

__device__ inline Row read_row(const Model& model, int image, int row) {
    const BoxInputs corners(model.boxes.at(image, row));
    const Box box = {corners.at[0], corners.at[1], corners.at[2], corners.at[3]};
    const Channels scores = model.scores.at(image, row);
    return {top_value(scores, model.num_classes, -1), box, scores, NONE, corners.unless_nan(1)};
}

#include "candidates.cuh"

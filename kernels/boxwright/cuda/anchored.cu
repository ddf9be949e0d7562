// The yolov3 and yolov5 families, as rows.cuh describes.

#include "rows.cuh"
#include "yolo.cuh"

struct Level {
    View head;
    index_t anchor_step;
    int first_row, first_anchor, num_anchors, height, width;
    double stride, scale_x_y;
};

struct Model {
    const real* anchors;  // [all levels' anchors, 2]: width, height
    int num_levels, squared_sizes, activated, iou_aware;
    double iou_aware_factor;
    Level levels[MOST_LEVELS];
};

__device__ inline Row read_row(const Model& model, int image, int row) {
    const Level& level = level_of(model, row);
    const YoloRow yolo(
        level.head, level.anchor_step, image, row - level.first_row, level.num_anchors, level.height, level.width,
        model.iou_aware, model.activated
    );
    const real* anchor = model.anchors + 2 * (level.first_anchor + yolo.anchor);
    const BoxInputs codes(yolo.logits);
    const auto centre = [&](int axis) {
        return yolo.centre(axis, codes.at[axis], real(level.scale_x_y)) * real(level.stride);
    };
    const auto half_size = [&](int axis) {
        const real code = codes.at[2 + axis], doubled = yolo.probability(code, 2);
        return (model.squared_sizes ? doubled * doubled : capped_exp(code)) * anchor[axis] / 2;
    };
    const Box box = around(centre(0), centre(1), half_size(0), half_size(1));
    const real confidence = yolo.confidence(real(model.iou_aware_factor));
    return {yolo.objectness, box, yolo.classes(), model.activated ? NONE : SIGMOID, codes.unless_nan(confidence)};
}

#include "candidates.cuh"

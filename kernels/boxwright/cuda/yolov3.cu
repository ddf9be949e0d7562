// The yolov3 family, as rows.cuh describes.

#include "rows.cuh"
#include "yolo.cuh"

struct Level {
    View head;
    int first_row, first_anchor, num_anchors, height, width;
    double stride, scale_x_y;
};

struct Model {
    const real* anchors;  // [all levels' anchors, 2]: width, height
    int num_levels, num_classes, iou_aware;
    double iou_aware_factor;
    Level levels[16];
};

__device__ inline Row read_row(const Model& model, int image, int row) {
    int at = 0;
    while (at + 1 < model.num_levels && row >= model.levels[at + 1].first_row) ++at;
    const Level& level = model.levels[at];
    const YoloRow yolo(
        level.head, image, row - level.first_row, level.num_anchors, model.num_classes, level.height, level.width,
        model.iou_aware
    );
    const real* anchor = model.anchors + 2 * (level.first_anchor + yolo.anchor);
    const real stride = real(level.stride), scale_x_y = real(level.scale_x_y);
    const BoxInputs codes(yolo.logits);
    const Box box = around(
        yolo.centre(0, codes.at[0], scale_x_y) * stride, yolo.centre(1, codes.at[1], scale_x_y) * stride,
        capped_exp(codes.at[2]) * anchor[0] / 2, capped_exp(codes.at[3]) * anchor[1] / 2
    );
    const real confidence = yolo.confidence(real(model.iou_aware_factor));
    return {yolo.objectness, box, yolo.classes(), SIGMOID, codes.unless_nan(confidence)};
}

#include "candidates.cuh"

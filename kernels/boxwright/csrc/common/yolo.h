// The math of `yolo_box`, some of which `yolo_loss` shares. operators/yolo_box.py has the ctypes mirror.

#pragma once

#include "boxes.h"
#include "scores.h"
#include "views.h"

namespace boxwright {

// an anchor's values are tx, ty, tw, th, objectness and the classes
constexpr int OBJECTNESS = 4;
constexpr int CLASSES = 5;

// A box's center along one axis, in cells.
HOST_DEVICE inline real yolo_center(int cell, real logit, real scale_x_y) {
    return real(cell) + scaled_sigmoid(logit, scale_x_y) - (scale_x_y - 1) / 2;
}

struct YoloBoxProblem {
    Head x;
    View img_size;        // [N, 2]: height, width
    const real* anchors;  // [A, 2]: width, height
    real* boxes;          // [N, A*H*W, 4], starting as zeros
    real* scores;         // [N, A*H*W, C], starting as zeros
    int images, class_num, clip_bbox;
    double filter_bound, conf_thresh, downsample_ratio, scale_x_y, iou_aware_factor;

    // A row's values from tx on, or from the one that is `skipped` further.
    HOST_DEVICE Channels logits(int image, Cell cell, int skipped = 0) const {
        return x.in_cell(image, cell, x.has_ious + skipped);
    }

    HOST_DEVICE real confidence(int image, Cell cell) const {
        const real objectness = logits(image, cell)[OBJECTNESS];
        if (!x.has_ious) return sigmoid(objectness);
        return iou_aware_confidence(SIGMOID, objectness, x.in_cell(image, cell, 0)[0], real(iou_aware_factor));
    }

    HOST_DEVICE void write_box(int image, Cell cell, real* corners) const {
        const Channels codes = logits(image, cell);
        for (int axis = 0; axis < 2; ++axis) {
            const real image_size = img_size.at(image)[1 - axis];
            const real cell_size = image_size / real(axis ? x.height : x.width);
            const real center = yolo_center(axis ? cell.y : cell.x, codes[axis], real(scale_x_y)) * cell_size;
            const real half_anchor = anchors[2 * cell.anchor + axis] * cell_size / (2 * real(downsample_ratio));
            const real half = exponential(codes[2 + axis]) * half_anchor;
            corners[axis] = clip_bbox ? at_least(center - half, 0) : center - half;
            corners[2 + axis] = clip_bbox ? at_most(center + half, image_size - 1) : center + half;
        }
    }
};

}  // namespace boxwright

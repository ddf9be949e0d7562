// One anchor's prediction in a YOLO head: tx, ty, tw, th, objectness, and the classes.

#include "views.cuh"

struct YoloRow {
    int anchor, x, y;
    bool iou_aware;
    Channels cell;    // all of the cell's channels, which start with an IoU for each anchor if `iou_aware`
    Channels logits;  // this anchor's
    real objectness;

    // Within an image, rows run by anchor, then down the grid, then across.
    __device__ YoloRow(
        const View& head, index_t image, unsigned row, int anchors, int classes, int height, int width, bool iou_aware
    ) : anchor(row / width / height), x(row % width), y(row / width % height), iou_aware(iou_aware) {
        cell = head.at(image, y, x);
        logits = cell.from((iou_aware ? anchors : 0) + anchor * (5 + classes));
        objectness = logits[4];
    }

    __device__ Channels classes() const { return logits.from(5); }

    __device__ real confidence(real iou_aware_factor) const {
        if (!iou_aware) return sigmoid(objectness);
        const real iou = cell[anchor];
        if (is_nan(objectness) || is_nan(iou)) return objectness + iou;  // pow(NaN, 0) is 1
        return pow(sigmoid(objectness), 1 - iou_aware_factor) * pow(sigmoid(iou), iou_aware_factor);
    }

    // The centre along x (axis 0) or y (axis 1), in cells.
    __device__ real centre(int axis, real logit, real scale_x_y) const {
        return real(axis == 0 ? x : y) + scaled_sigmoid(logit, scale_x_y) - (scale_x_y - 1) / 2;
    }
};

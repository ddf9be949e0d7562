// One anchor's prediction in a YOLO head: tx, ty, tw, th, objectness, and the classes.

#include "views.cuh"

struct YoloRow {
    int anchor, x, y;
    bool iou_aware, activated;
    Channels ious;  // if `iou_aware`, the first of these is this anchor's
    Channels logits;
    real objectness;

    // Within an image, rows run by anchor, then down the grid, then across. `anchor_step` is in bytes.
    __device__ YoloRow(
        const View& head, index_t anchor_step, index_t image, unsigned row, int anchors, int height, int width,
        bool iou_aware = false, bool activated = false
    ) : anchor(row / width / height), x(row % width), y(row / width % height),
        iou_aware(iou_aware), activated(activated) {
        if (head.indices) {
            ious = head.at(image, 0, row);
            logits = ious.from(iou_aware);
        } else {
            const Channels cell = head.at(image, y, x);  // it starts with an IoU for each anchor if `iou_aware`
            ious = cell.from(anchor);
            logits = cell.from(iou_aware ? anchors : 0);
            logits.first += anchor * anchor_step;
        }
        objectness = logits[4];
    }

    __device__ Channels classes() const { return logits.from(5); }

    __device__ real probability(real value, real scale = 1) const {
        return activated ? value * scale : scaled_sigmoid(value, scale);
    }

    __device__ real confidence(real iou_aware_factor) const {
        if (!iou_aware) return probability(objectness);
        const real iou = ious[0];
        if (is_nan(objectness) || is_nan(iou)) return objectness + iou;  // pow(NaN, 0) is 1
        const auto power = [&](real value, real to) { return pow(at_least(probability(value), 0), to); };
        return power(objectness, 1 - iou_aware_factor) * power(iou, iou_aware_factor);
    }

    // The centre along x (axis 0) or y (axis 1), in cells.
    __device__ real centre(int axis, real value, real scale_x_y) const {
        return real(axis == 0 ? x : y) + probability(value, scale_x_y) - (scale_x_y - 1) / 2;
    }
};

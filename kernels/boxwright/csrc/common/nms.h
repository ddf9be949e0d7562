// The NMS methods, and the parameters that decide which boxes are kept.

#pragma once

#include "overlaps.h"

namespace boxwright {

// In the order of `NmsKind` in specs/options.py. No switch on it has a default, so a missing case fails the build.
enum class Nms { GREEDY, FAST, MATRIX, SOFT, NONE };

// A plan's options. postprocess/structs.py has the ctypes mirror. Each double is used as a `real`.
struct SelectionParams {
    const real* thresholds;  // [C], or null if all are `score_threshold`
    Nms nms;
    int overlap, multi_label, class_agnostic, is_rotated, clip, max_detections, return_class_scores;
    double filter_bound, max_coordinate;
    double width, height;  // of the network's input

    // Every field of `Options` that is a float, in its order there.
    double score_threshold, iou_threshold, soft_sigma, merge_threshold;

    HOST_DEVICE real threshold_of(int class_id) const {
        return thresholds ? thresholds[class_id] : real(score_threshold);
    }

    // Whether NMS compares axis-aligned boxes by their IoU.
    HOST_DEVICE bool is_plain_iou() const { return overlap == IOU && !is_rotated; }

    HOST_DEVICE real overlap_of(const Shape& a, const Shape& b) const {
        return is_plain_iou() ? a.box.iou(b.box) : measure_overlap(overlap, a, b);
    }

    // What Soft-NMS multiplies a score by for its overlap with a kept box. A tiny sigma may round to 0.
    HOST_DEVICE real soft_decay(real overlap_value) const {
        const real square = overlap_value * overlap_value;
        return square > 0 ? exponential(-square / real(soft_sigma)) : 1;
    }

    // Whether a box reaches so far that its overlaps cannot be computed.
    HOST_DEVICE bool is_huge(const Box& box) const { return !box.within(real(max_coordinate)); }

    HOST_DEVICE ImageTransform identity_transform() const { return {1, 1, 0, 0, real(width), real(height)}; }
};

constexpr unsigned MAX_MATRIX_CANDIDATES = 4096;  // as in specs/options.py

// What Matrix NMS multiplies a score by for its overlap with one better box, whose own largest overlap with a box
// better still is `its_max_overlap`. The least of these factors is used.
HOST_DEVICE inline real matrix_decay(real overlap, real its_max_overlap) {
    return overlap > 0 && its_max_overlap < 1 ? (1 - overlap) / (1 - its_max_overlap) : 1;
}

}  // namespace boxwright

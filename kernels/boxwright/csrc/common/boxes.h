// Boxes: their overlap, and the way from the network's input back to the image.

#pragma once

#include "real.h"

namespace boxwright {

struct alignas(16) Box {
    real x1, y1, x2, y2;

    HOST_DEVICE real area() const { return (x2 - x1) * (y2 - y1); }
    HOST_DEVICE bool has_sides() const { return x2 > x1 && y2 > y1; }

    // False if it has a NaN.
    HOST_DEVICE bool within(real limit) const {
        return fabs(x1) < limit && fabs(y1) < limit && fabs(x2) < limit && fabs(y2) < limit;
    }

    // The area that two boxes share.
    HOST_DEVICE real intersection(const Box& b) const {
        const real width = at_most(x2, b.x2) - at_least(x1, b.x1);
        const real height = at_most(y2, b.y2) - at_least(y1, b.y1);
        return at_least(width, 0) * at_least(height, 0);
    }

    // It takes the steps that NumPy's version does, so that both give the same bits.
    HOST_DEVICE real iou(const Box& b) const {
        const real shared = intersection(b);
        return shared > 0 ? shared / (area() + b.area() - shared) : 0;
    }
};

HOST_DEVICE inline Box around(real x, real y, real half_width, real half_height) {
    return {x - half_width, y - half_height, x + half_width, y + half_height};
}

// An original image's size, and how it was resized and padded to make the input.
struct ImageTransform {
    real scale_x, scale_y, pad_left, pad_top, width, height;

    HOST_DEVICE Box to_image(Box box) const {
        return {(box.x1 - pad_left) / scale_x, (box.y1 - pad_top) / scale_y, (box.x2 - pad_left) / scale_x,
                (box.y2 - pad_top) / scale_y};
    }

    HOST_DEVICE Box clip(Box box) const {
        return {at_most(at_least(box.x1, 0), width), at_most(at_least(box.y1, 0), height),
                at_most(at_least(box.x2, 0), width), at_most(at_least(box.y2, 0), height)};
    }
};

}  // namespace boxwright

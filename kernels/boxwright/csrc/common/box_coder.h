// The math of `box_coder`, along one axis: x and the width, or y and the height.

#pragma once

#include "real.h"

namespace boxwright {

// A low edge and a high one, or the codes of a center and a size.
struct Pair {
    real first, second;
};

struct PriorAxis {
    real center, size, center_variance, size_variance;
    real offset;  // what is added to a high edge less a low one to give a size

    HOST_DEVICE PriorAxis(Pair edges, Pair variances, real offset)
        : center_variance(variances.first), size_variance(variances.second), offset(offset) {
        size = edges.second - edges.first + offset;
        center = edges.first + size / 2;
    }

    HOST_DEVICE Pair encode(Pair edges) const {
        return {((edges.first + edges.second) / 2 - center) / size / center_variance,
                log(fabs((edges.second - edges.first + offset) / size)) / size_variance};
    }

    HOST_DEVICE Pair decode(Pair codes) const {
        const real middle = center_variance * codes.first * size + center;
        const real half = exponential(size_variance * codes.second) * (size / 2);
        return {middle - half, middle + half - offset};
    }
};

}  // namespace boxwright

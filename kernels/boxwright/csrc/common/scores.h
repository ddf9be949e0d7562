// The score rules. A class's score is its row's confidence times the activation of the class's value.

#pragma once

#include "real.h"

namespace boxwright {

enum Activation { NONE, SIGMOID, SOFTMAX };

constexpr int PADDING_CLASS = -1;
constexpr int NOT_A_CLASS = -2;

HOST_DEVICE inline real to_probability(int activation, real value) {
    return activation == SIGMOID ? sigmoid(value) : value;
}

// The confidence of a row that has a predicted IoU as well as an objectness.
HOST_DEVICE inline real iou_aware_confidence(int activation, real objectness, real iou, real iou_weight) {
    if (is_nan(objectness) || is_nan(iou)) return objectness + iou;  // pow(NaN, 0) is 1
    const auto power = [&](real value, real to) { return pow(at_least(to_probability(activation, value), 0), to); };
    return power(objectness, 1 - iou_weight) * power(iou, iou_weight);
}

// Under a softmax, `value` is the class's `softmax_weight`, and `total` is the sum of the row's.
HOST_DEVICE inline real class_score(int activation, real value, real confidence, real total) {
    if (activation == SIGMOID) return scaled_sigmoid(value, confidence);
    return confidence * (activation == SOFTMAX ? value / total : value);
}

// The weighted geometric mean `objectness^w * class^(1 - w)` is `(objectness^(w / (1 - w)) * class)^(1 - w)`, so it is
// a root of the usual product. These are its two powers. A probability that was quantized may be under 0.
HOST_DEVICE inline real raise_objectness(real objectness, real power) { return pow(at_least(objectness, 0), power); }
HOST_DEVICE inline real square_root_of(real product) { return sqrt(at_least(product, 0)); }
HOST_DEVICE inline real root_of(real product, real power) {
    return power == real(0.5) ? square_root_of(product) : pow(at_least(product, 0), power);
}

// Read the class that a row names. A quantized id cannot be exact, and is rounded.
HOST_DEVICE inline int to_class_id(real value, bool is_quantized, int num_classes) {
    const real nearest = rint(value);
    const bool is_whole = is_quantized || nearest == value;
    return is_whole && nearest >= PADDING_CLASS && nearest < real(num_classes) ? int(nearest) : NOT_A_CLASS;
}

}  // namespace boxwright

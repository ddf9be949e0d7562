// The box codings: how a row's four codes and its prior make a box. specs/layout.py describes each one.

#pragma once

#include "boxes.h"

namespace boxwright {

enum Coding {
    CORNERS,
    CENTER_SIZE,
    CORNER_SIZE,
    OFFSET_EXP,
    OFFSET_SQUARE,
    SIGMOID_EXP,
    SIGMOID_SQUARE,
    DISTANCES,
    OFFSET_LINEAR,
    TANH_SIGMOID
};
constexpr int NUM_CODINGS = TANH_SIGMOID + 1;

constexpr real MAX_SIZE_LOGIT = 20;  // as in specs/layout.py

// What a row's box is measured from, in input pixels.
struct Prior {
    real x, y, step_x, step_y, half_width, half_height;
};

HOST_DEVICE inline bool has_priors(int coding) { return coding >= OFFSET_EXP; }

// `a` to `d` are the codes in x, y order, times the layout's `code_scales`.
HOST_DEVICE inline Box decode_box(int coding, real a, real b, real c, real d, const Prior& prior) {
    if (coding == CORNERS) return {a, b, c, d};
    if (coding == CENTER_SIZE) return around(a, b, c / 2, d / 2);
    if (coding == CORNER_SIZE) return {a, b, a + c, b + d};
    if (coding == DISTANCES) {
        return {prior.x - a * prior.step_x, prior.y - b * prior.step_y, prior.x + c * prior.step_x,
                prior.y + d * prior.step_y};
    }
    if (coding == OFFSET_LINEAR) {
        return around(a * prior.step_x + prior.x, b * prior.step_y + prior.y, c * prior.step_x / 2,
                      d * prior.step_y / 2);
    }
    if (coding == TANH_SIGMOID) {
        return around(hyperbolic_tangent(a) * prior.step_x + prior.x, hyperbolic_tangent(b) * prior.step_y + prior.y,
                      scaled_sigmoid(c, prior.half_width), scaled_sigmoid(d, prior.half_height));
    }
    const bool takes_logits = coding == SIGMOID_EXP || coding == SIGMOID_SQUARE;
    const auto scaled = [&](real code, real scale) {
        return takes_logits ? scaled_sigmoid(code, scale) : code * scale;
    };
    const auto growth = [&](real code) {
        if (coding == OFFSET_EXP || coding == SIGMOID_EXP) return exponential(at_most(code, MAX_SIZE_LOGIT));
        const real doubled = scaled(code, 2);
        return doubled * doubled;
    };
    return around(scaled(a, prior.step_x) + prior.x, scaled(b, prior.step_y) + prior.y, growth(c) * prior.half_width,
                  growth(d) * prior.half_height);
}

}  // namespace boxwright

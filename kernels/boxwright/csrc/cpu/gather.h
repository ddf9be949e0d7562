// Copy scattered rows of a tensor into a tile of `real`s, in which each channel's values lie side by side. Every loop
// over a tile can then run along the rows, in vectors, whatever the tensor's dtype and strides were.

#pragma once

#include "prelude.h"

#include "../common/views.h"

constexpr int MOST_TILE_ROWS = 64;

// Fill `tile [channels, count]` from the rows that start at `firsts [count]`.
__attribute__((noinline)) inline void gather(const View& view, const char* const* firsts, int count, int channels,
                                             real* __restrict tile) {
    const real scale = real(view.scale), zero_point = real(view.zero_point);
    with_element_type(view.element, [&](auto type) {
        using T = decltype(type);
        vectorised([&, step = view.channel_step] {
            for (index_t c = 0; c < channels; ++c) {
                if constexpr (std::is_same_v<T, real>) {
                    for (int at = 0; at < count; ++at) tile[c * count + at] = load<T>(firsts[at] + c * step);
                } else {  // copied first, so that they are widened in vectors
                    T stored[MOST_TILE_ROWS];
                    for (int at = 0; at < count; ++at) stored[at] = load<T>(firsts[at] + c * step);
                    for (int at = 0; at < count; ++at) tile[c * count + at] = widen(stored[at], scale, zero_point);
                }
            }
        });
    });
}

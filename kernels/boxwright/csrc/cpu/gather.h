// Copy scattered rows of a tensor into a block of `real`s, in which each channel's values lie side by side. Every loop
// over a block can then run along the rows, in vectors, whatever the tensor's dtype and strides were.

#pragma once

#include "prelude.h"

#include "../common/views.h"

namespace boxwright {

constexpr int MAX_BLOCK_ROWS = 64;

// Fill `block [channels, count]` from the rows that start at `firsts [count]`.
__attribute__((noinline)) inline void gather(const View& view, const char* const* firsts, int count, int channels,
                                             real* __restrict block) {
    const real scale = real(view.scale);
    const real zero_point = real(view.zero_point);
    with_element_type(view.element, [&](auto type) {
        using T = decltype(type);
        vectorized([&, step = view.channel_step] {
            for (index_t c = 0; c < channels; ++c) {
                if constexpr (std::is_same_v<T, real>) {
                    for (int i = 0; i < count; ++i) block[c * count + i] = load<T>(firsts[i] + c * step);
                } else {  // copied first, so that they are dequantized in vectors
                    T stored[MAX_BLOCK_ROWS];
                    for (int i = 0; i < count; ++i) stored[i] = load<T>(firsts[i] + c * step);
                    for (int i = 0; i < count; ++i) block[c * count + i] = dequantize(stored[i], scale, zero_point);
                }
            }
        });
    });
}

}  // namespace boxwright

// Read a caller's tensor as it lies: any dtype, and any strides. postprocess/structs.py has the ctypes mirrors.

#pragma once

#include "real.h"

namespace boxwright {

enum Element { FLOAT32, FLOAT16, FLOAT64, INT8, UINT8, INT16, UINT16, INT32, INT64 };

struct Half {
    unsigned short bits;
};

// What a stored value stands for. Only integers have a scale and a zero point.
template <class Integer>
HOST_DEVICE inline real dequantize(Integer value, real scale, real zero_point) {
    return (real(value) - zero_point) * scale;
}
HOST_DEVICE inline real dequantize(float value, real, real) { return value; }
HOST_DEVICE inline real dequantize(double value, real, real) { return real(value); }
HOST_DEVICE inline real dequantize(Half half, real, real) {
    const unsigned size = half.bits & 0x7fff;
    const unsigned rebias = size < 0x7c00 ? 127 - 15 : 255 - 31;
    const float value = size < 0x400 ? float(int(size)) * 0x1p-24f : bit_cast<float>((size << 13) + (rebias << 23));
    return bit_cast<float>(bit_cast<unsigned>(value) | unsigned(half.bits & 0x8000) << 16);
}

// Call `use` with a value of the type that `element` names.
template <class Use>
HOST_DEVICE inline auto with_element_type(int element, Use use) {
    if (element == FLOAT32) return use(float());
    switch (element) {
        case FLOAT16: return use(Half());
        case FLOAT64: return use(double());
        case INT8: return use(static_cast<signed char>(0));
        case UINT8: return use(static_cast<unsigned char>(0));
        case INT16: return use(short());
        case UINT16: return use(static_cast<unsigned short>(0));
        case INT32: return use(int());
        default: return use(index_t());
    }
}

// The values along one axis, such as a row's classes.
struct Channels {
    const char* first;
    index_t step;
    int element;
    real scale, zero_point;
    bool absent = false;  // a sparse head lacks the row, and these values are meaningless

    HOST_DEVICE real operator[](int channel) const {
        const char* address = first + channel * step;
        return with_element_type(
            element, [&](auto type) { return dequantize(load<decltype(type)>(address), scale, zero_point); });
    }
};

// A tensor with a channel axis and up to four others. Steps are in bytes, and are 0 along an axis that it lacks.
struct View {
    const char* data;
    index_t channel_step;
    index_t steps[4];
    int element, zero_point;
    double scale;

    HOST_DEVICE Channels from(const char* first) const {
        return {first, channel_step, element, real(scale), real(zero_point)};
    }

    HOST_DEVICE Channels at(index_t i, index_t j = 0, index_t k = 0, index_t l = 0) const {
        return from(data + i * steps[0] + j * steps[1] + k * steps[2] + l * steps[3]);
    }
};

// Where a row lies in its grid.
struct Cell {
    int anchor, y, x;
};

// One of a detector's tensors, as rows. They run by anchor, then down the grid, then across. A plain list of rows is
// a grid with one anchor and a height of 1.
struct Head {
    View view;           // indexed by image, anchor, y and x; if it is sparse, by a position in `indices`
    const int* indices;  // of a sparse head, [count], ascending: image * rows() + row
    int is_sparse, count;
    int anchors, height, width;
    int has_ious;  // a row starts with a predicted IoU. In a dense head, those of all anchors come first

    HOST_DEVICE int rows() const { return anchors * height * width; }

    // Whether an anchor's rows all lie at equal steps, as one line's do.
    HOST_DEVICE bool has_even_lines() const { return height == 1 || view.steps[2] == width * view.steps[3]; }

    HOST_DEVICE Cell cell_of(int row) const {
        if (row < width) return {0, 0, row};
        const unsigned line = unsigned(row) / unsigned(width);
        const unsigned anchor = line / unsigned(height);
        return {int(anchor), int(line - anchor * height), int(row - line * width)};
    }

    // The values of a dense head's row, from the one at `first`.
    HOST_DEVICE Channels in_cell(int image, Cell cell, int first) const {
        Channels values = view.at(image, has_ious && !first ? 0 : cell.anchor, cell.y, cell.x);
        int channel = first;
        if (has_ious) channel = first == 0 ? cell.anchor : anchors + first - 1;
        values.first += channel * view.channel_step;
        return values;
    }

    // How many of `indices` are under `number`.
    HOST_DEVICE int position_of(index_t number) const {
        int low = 0;
        for (int high = count; low < high;) {
            const int middle = low + (high - low) / 2;
            if (indices[middle] < number) low = middle + 1;
            else high = middle;
        }
        return low;
    }

    // A row's values, from the one at `first`.
    HOST_DEVICE Channels row(int image, int number, int first) const {
        if (!is_sparse) return in_cell(image, cell_of(number), first);
        const index_t wanted = index_t(image) * rows() + number;
        const int position = position_of(wanted);
        Channels values = view.from(view.data + position * view.steps[0] + first * view.channel_step);
        values.absent = position == count || indices[position] != wanted;
        return values;
    }
};

}  // namespace boxwright

// NumPy arrays, reached through Python's buffer protocol. That is the quickest way in, and works with every NumPy.

#pragma once

#include <nanobind/nanobind.h>

#include "core.h"

namespace nb = nanobind;

// backends/native.py passes only what a plan has checked. These second checks keep a slip there from touching memory.
inline void require(bool holds) {
    if (!holds) throw nb::value_error("The native core was given tensors that do not fit their plan.");
}

// An array's memory, held for as long as this lives.
class Tensor {
    Py_buffer buffer;
    bool is_held = false;

public:
    Tensor() = default;
    explicit Tensor(nb::handle array, int flags = PyBUF_STRIDES) { hold(array, flags); }
    Tensor(const Tensor&) = delete;
    Tensor& operator=(const Tensor&) = delete;
    ~Tensor() {
        if (is_held) PyBuffer_Release(&buffer);
    }

    void hold(nb::handle array, int flags = PyBUF_STRIDES) {
        if (PyObject_GetBuffer(array.ptr(), &buffer, flags)) throw nb::python_error();
        is_held = true;
    }

    int ndim() const { return buffer.ndim; }
    index_t length(int axis) const { return buffer.shape[axis]; }
    index_t step(int axis) const { return buffer.strides[axis]; }

    // For an array that was held as contiguous.
    template <class T>
    T* values(index_t count) const {
        require(buffer.itemsize == sizeof(T) && buffer.len == count * index_t(sizeof(T)));
        return static_cast<T*>(buffer.buf);
    }

    // Point `view`, whose element is set, at this. Its other axes follow in order, unless the caller moves them.
    void fill(View& view, int channel_axis) const {
        const size_t size = with_element_type(view.element, [](auto type) { return sizeof type; });
        require(size_t(buffer.itemsize) == size && channel_axis >= 0 && channel_axis < ndim() && ndim() <= 5);
        view.data = static_cast<const char*>(buffer.buf), view.channel_step = step(channel_axis);
        std::fill_n(view.steps, 4, 0);
        for (int axis = 0, at = 0; axis < ndim(); ++axis) {
            if (axis != channel_axis) view.steps[at++] = step(axis);
        }
    }

    // Point a dense head at this, as `point_head` in backends/cuda/views.py does. Returns the values in a row.
    index_t fill(Head& head, bool channels_last) const {
        require(ndim() >= 3 && head.anchors > 0);
        const int channel_axis = channels_last ? ndim() - 1 : 1, x_axis = channels_last ? ndim() - 2 : ndim() - 1;
        fill(head.view, channel_axis);
        const bool has_anchor_axis = ndim() == 5, has_lines = ndim() > 3;
        require(!has_anchor_axis || (length(1) == head.anchors && !head.has_ious));
        const index_t depth = length(channel_axis) / (has_anchor_axis ? 1 : head.anchors);
        const index_t height = has_lines ? length(x_axis - 1) : 1;
        if (head.anchors * height * length(x_axis) > 0x7fffffff) throw std::bad_alloc();
        head.height = int(height), head.width = int(length(x_axis));
        head.view.steps[1] = has_anchor_axis ? step(1) : (depth - head.has_ious) * step(channel_axis);
        head.view.steps[2] = has_lines ? step(x_axis - 1) : 0;
        head.view.steps[3] = step(x_axis);
        return depth;
    }
};

// Makes arrays in C order with `numpy.empty`.
class ArrayMaker {
    nb::handle empty, reals, int32s, int64s;  // never released, like the module itself

public:
    ArrayMaker() = default;
    explicit ArrayMaker(nb::module_ numpy)
        : empty(nb::object(numpy.attr("empty")).release()),
          reals(numpy.attr("dtype")(sizeof(real) == 4 ? "float32" : "float64").release()),
          int32s(numpy.attr("dtype")("int32").release()),
          int64s(numpy.attr("dtype")("int64").release()) {}

    // `[rows]`, or `[rows, columns]`, which `write` is given the memory of.
    template <class T, class Write>
    nb::object make(index_t rows, index_t columns, Write write) const {
        const nb::handle dtype = std::is_same_v<T, real> ? reals : sizeof(T) == 4 ? int32s : int64s;
        nb::object array = columns ? empty(nb::make_tuple(rows, columns), dtype) : empty(rows, dtype);
        write(Tensor(array, PyBUF_CONTIG).values<T>(rows * std::max<index_t>(columns, 1)));
        return array;
    }
};

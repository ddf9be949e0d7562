// NumPy arrays, reached through Python's buffer protocol. That is the quickest way in, and works with every NumPy.

#pragma once

#include <nanobind/nanobind.h>

#include "../cpu/shape_checks.h"

namespace boxwright {

namespace nb = nanobind;

// An array's memory, held for as long as this lives.
class HeldArray {
    Py_buffer buffer;
    bool is_held = false;

public:
    HeldArray() = default;
    HeldArray(const HeldArray&) = delete;
    HeldArray& operator=(const HeldArray&) = delete;
    ~HeldArray() {
        if (is_held) PyBuffer_Release(&buffer);
    }

    // Call it only once. `flags` may ask for an array that is contiguous or writable.
    ArrayRef hold(nb::handle array, int flags = PyBUF_STRIDES) {
        if (PyObject_GetBuffer(array.ptr(), &buffer, flags)) throw nb::python_error();
        is_held = true;
        return {static_cast<char*>(buffer.buf), buffer.itemsize, buffer.len, buffer.ndim, buffer.shape, buffer.strides};
    }
};

// Makes arrays in C order with `numpy.empty`.
class ArrayMaker {
    nb::handle empty, reals, int32s, int64s;  // never released, like the module itself

    template <class T>
    nb::handle dtype_of() const {
        if (std::is_same_v<T, real>) return reals;
        return sizeof(T) == 4 ? int32s : int64s;
    }

public:
    ArrayMaker() = default;
    explicit ArrayMaker(nb::module_ numpy)
        : empty(nb::object(numpy.attr("empty")).release()),
          reals(numpy.attr("dtype")(sizeof(real) == 4 ? "float32" : "float64").release()),
          int32s(numpy.attr("dtype")("int32").release()),
          int64s(numpy.attr("dtype")("int64").release()) {}

    // Make `[rows, columns]`, or `[rows]` if `columns` is 0, and call `write` with its memory.
    template <class T, class Write>
    nb::object make(index_t rows, index_t columns, Write write) const {
        nb::object array = columns ? empty(nb::make_tuple(rows, columns), dtype_of<T>()) : empty(rows, dtype_of<T>());
        HeldArray held;
        write(held.hold(array, PyBUF_CONTIG).values<T>(rows * std::max<index_t>(columns, 1)));
        return array;
    }
};

}  // namespace boxwright

// Read a caller's tensor as it lies: any dtype, and any strides.

#include "prelude.cuh"

enum Element { FLOAT32, FLOAT16, FLOAT64, INT8, UINT8, INT16, INT32, INT64 };

// Written out because NVRTC has no cuda_fp16.h of its own.
__device__ inline float from_half(unsigned half) {
    const unsigned size = half & 0x7fff, rebias = size < 0x7c00 ? 127 - 15 : 255 - 31;
    const float value = size < 0x400 ? float(size) * 0x1p-24f : bit_cast<float>((size << 13) + (rebias << 23));
    return half & 0x8000 ? -value : value;
}

// The values along one axis, such as a cell's channels.
struct Channels {
    const char* first;
    index_t step;
    int element;
    real scale, zero_point;  // of integers
    bool absent = false;     // a sparse head lacks the row, and these values are meaningless

    __device__ Channels from(int channel) const {
        return {first + channel * step, step, element, scale, zero_point, absent};
    }

    // Every thread of a launch takes the same branch for one tensor.
    __device__ real operator[](int channel) const {
        const void* at = first + channel * step;
        if (element == FLOAT32) return *static_cast<const float*>(at);
        if (element == FLOAT16) return from_half(*static_cast<const unsigned short*>(at));
        if (element == FLOAT64) return real(*static_cast<const double*>(at));
        return (integer(at) - zero_point) * scale;
    }

    __device__ real integer(const void* at) const {
        switch (element) {
            case INT8: return *static_cast<const signed char*>(at);
            case UINT8: return *static_cast<const unsigned char*>(at);
            case INT16: return *static_cast<const short*>(at);
            case INT32: return real(*static_cast<const int*>(at));
            default: return real(*static_cast<const long long*>(at));
        }
    }
};

// A tensor with a channel axis and up to three others. Steps are in bytes. views.py has its twin.
// For a sparse head, `steps` are in rows instead, and lead to a number that may be among `indices`.
struct View {
    const char* data;
    index_t channel_step;
    index_t steps[3];
    int element, zero_point;
    double scale;
    const int* indices;  // [count], ascending; null if the tensor is dense
    int count, row_bytes;

    __device__ Channels at(index_t i, index_t j = 0, index_t k = 0) const {
        const index_t offset = i * steps[0] + j * steps[1] + k * steps[2];
        if (!indices) return {data + offset, channel_step, element, real(scale), real(zero_point)};
        int at = 0;  // the last index that is not above `offset`, or else the first
        for (int left = count; left > 1; left -= left / 2) at += indices[at + left / 2] <= offset ? left / 2 : 0;
        const bool absent = indices[at] != offset;
        return {data + index_t(at) * row_bytes, channel_step, element, real(scale), real(zero_point), absent};
    }
};

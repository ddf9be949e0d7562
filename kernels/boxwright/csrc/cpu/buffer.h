// A growing array of plain values. Unlike a std::vector, it leaves new values unwritten.

#pragma once

#include <cstddef>
#include <utility>

namespace boxwright {

// The bindings define these on Python's raw allocator, which tracemalloc sees. The first throws std::bad_alloc.
void* resize_memory(void* memory, size_t bytes);
void free_memory(void* memory);

inline thread_local size_t buffer_bytes = 0;  // in all of this thread's buffers

template <class T>
class Buffer {
    T* values = nullptr;
    size_t length = 0;
    size_t capacity = 0;

    __attribute__((noinline)) void grow(size_t new_capacity) {
        values = static_cast<T*>(resize_memory(values, new_capacity * sizeof(T)));
        buffer_bytes += (new_capacity - std::exchange(capacity, new_capacity)) * sizeof(T);
    }

public:
    Buffer() = default;
    Buffer(const Buffer&) = delete;
    Buffer& operator=(const Buffer&) = delete;
    ~Buffer() {
        if (values) {
            free_memory(values);
            buffer_bytes -= capacity * sizeof(T);
        }
    }

    size_t size() const { return length; }
    T* begin() const { return values; }
    T* end() const { return values + length; }
    T& operator[](size_t i) const { return values[i]; }

    // Returns the first value.
    T* resize(size_t wanted) {
        if (wanted > capacity) grow(wanted);
        length = wanted;
        return values;
    }

    T* assign(size_t wanted, T value) {
        resize(wanted);
        for (T& slot : *this) slot = value;
        return values;
    }

    // Returns space for `count` more values at the end. `keep` then says how many of them were used.
    T* reserve_more(size_t count) {
        if (length + count > capacity) grow(length + count + length / 8);
        return end();
    }
    void keep(size_t count) { length += count; }

    void push_back(const T& value) {
        *reserve_more(1) = value;
        keep(1);
    }
};

}  // namespace boxwright

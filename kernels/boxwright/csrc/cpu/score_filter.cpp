// The score filter compares values as they are stored, and walks a tensor in whichever order its values lie.

#include "score_filter.h"

#include <limits>

#include "core.h"

namespace boxwright {

namespace {

// Rows that lie at equal steps, each with `channels` values to test.
struct Run {
    const char* first;
    index_t row_step, channel_step;
    int rows, channels;
};

// Set `marks[row]` for each row in which `reaches(value, row)` holds for some value.
template <class T, class Reaches>
void mark_rows(Run run, Reaches reaches, unsigned char* __restrict marks) {
    // A flag as wide as the values keeps a vector's comparisons in their own lanes.
    using WideFlag = std::conditional_t<sizeof(T) == 2, short, int>;
    using Flag = std::conditional_t<sizeof(T) == 1, unsigned char, WideFlag>;
    constexpr index_t SIZE = sizeof(T);
    constexpr int BLOCK = 512 / SIZE;
    constexpr int FEW_CHANNELS = 8;
    if (run.channel_step == SIZE && run.channels >= FEW_CHANNELS) {
        for (int row = 0; row < run.rows; ++row) {
            const char* values = run.first + row * run.row_step;
            Flag any = 0;
            for (int c = 0; c < run.channels; ++c) any |= -Flag(reaches(load<T>(values + c * SIZE), row));
            marks[row] |= any != 0;
        }
        return;
    }
    for (int c = 0; c < run.channels; ++c) {
        const char* plane = run.first + c * run.channel_step;
        if (run.row_step != SIZE) {
            for (int row = 0; row < run.rows; ++row) marks[row] |= reaches(load<T>(plane + row * run.row_step), row);
            continue;
        }
        const auto test = [&](index_t row) { return reaches(load<T>(plane + row * SIZE), row); };
        index_t start = 0;
        for (; start + BLOCK <= run.rows; start += BLOCK) {  // most blocks hold nothing, and are only read
            Flag any = 0;
            for (int i = 0; i < BLOCK; ++i) any |= -Flag(test(start + i));
            if (!any) continue;
            for (int i = 0; i < BLOCK; ++i) marks[start + i] |= test(start + i);
        }
        for (; start < run.rows; ++start) marks[start] |= test(start);
    }
}

// The least whole number from `low` to `high` for which `reaches` holds, or `high + 1`.
template <class Reaches>
int least_reaching(int low, int high, Reaches reaches) {
    for (++high; low < high;) {
        const int middle = low + (high - low) / 2;
        if (reaches(middle)) high = middle;
        else low = middle + 1;
    }
    return low;
}

// `bound` is moved among the stored values, exactly, so that narrow ones are never dequantized.
template <class T>
void mark_reaching(const Run& run, const View& view, real bound, unsigned char* marks) {
    const real scale = real(view.scale);
    const real zero_point = real(view.zero_point);
    const auto reaches = [=](auto value, index_t = 0) { return !(dequantize(value, scale, zero_point) < bound); };
    if constexpr (std::is_same_v<T, Half>) {
        constexpr short INFINITE = 0x7c00;
        // Flipping a negative half's other bits gives integers in the halves' order, and undoes itself.
        const auto flip = [](short bits) { return short(bits ^ (bits >> 15 & 0x7fff)); };
        const auto key_reaches = [&](int key) { return reaches(Half{static_cast<unsigned short>(flip(key))}); };
        const short least = least_reaching(-1 - INFINITE, INFINITE, key_reaches);
        const auto passes = [=](short bits, index_t) {
            return (flip(bits) >= least) | (short(bits & 0x7fff) > INFINITE);
        };
        mark_rows<short>(run, passes, marks);
    } else if constexpr (sizeof(T) <= 2) {
        using Limits = std::numeric_limits<T>;
        const int least = least_reaching(Limits::min(), Limits::max(), reaches);
        if (least > Limits::max()) return;
        mark_rows<T>(run, [least = T(least)](T value, index_t) { return value >= least; }, marks);
    } else {
        mark_rows<T>(run, reaches, marks);
    }
}

template <class T>
void mark_run(const Run& run, const View& view, real bound, int background, bool by_margin, Buffer<real>& backgrounds,
              unsigned char* marks) {
    if (background < 0) return mark_reaching<T>(run, view, bound, marks);
    const char* background_values = run.first + background * run.channel_step;
    const Run sides[] = {
        {run.first, run.row_step, run.channel_step, run.rows, background},
        {background_values + run.channel_step, run.row_step, run.channel_step, run.rows, run.channels - background - 1},
    };
    const real scale = real(view.scale);
    const real zero_point = real(view.zero_point);
    real* const floor = backgrounds.resize(by_margin ? run.rows : 0);
    for (size_t row = 0; row < backgrounds.size(); ++row) {
        floor[row] = dequantize(load<T>(background_values + index_t(row) * run.row_step), scale, zero_point);
    }
    const auto leads = [=](T value, index_t row) {
        return !(dequantize(value, scale, zero_point) - floor[row] < bound);
    };
    for (const Run& side : sides) {
        if (by_margin) mark_rows<T>(side, leads, marks);
        else mark_reaching<T>(side, view, bound, marks);
    }
}

// Append `number_of(row)` for each marked row.
template <class Number>
void list_marked(const unsigned char* marks, int rows, Number number_of, Buffer<int>& passing) {
    for (int start = 0; start < rows; start += 8) {
        auto word = load<unsigned long long>(reinterpret_cast<const char*>(&marks[start]));
        if (!word) continue;
        int* const numbers = passing.reserve_more(8);
        int count = 0;
        for (; word; word &= word - 1) numbers[count++] = number_of(start + __builtin_ctzll(word) / 8);
        passing.keep(count);
    }
}

}  // namespace

void ScoreFilter::scan(const Head& head, const Span& span, int image, real bound, int background, bool by_margin,
                       Buffer<int>& passing) {
    const View& view = head.view;
    const auto scan_run = [&](const char* first, index_t row_step, int rows, auto number_of) {
        const Run run = {first, row_step, view.channel_step, rows, span.count};
        marks.assign(size_t(rows) + 8, 0);
        with_element_type(view.element, [&](auto type) {
            vectorized(
                [&] { mark_run<decltype(type)>(run, view, bound, background, by_margin, backgrounds, marks.begin()); });
        });
        list_marked(marks.begin(), rows, number_of, passing);
    };
    if (head.is_sparse) {
        const index_t before = index_t(image) * head.rows();
        const int start = head.position_of(before);
        const int end = head.position_of(before + head.rows());
        if (start == end) return;
        const char* first = view.at(start).first + span.first * view.channel_step;
        return scan_run(first, view.steps[0], end - start,
                        [&](int i) { return int(head.indices[start + i] - before); });
    }
    const int rows = head.has_even_lines() ? head.height * head.width : head.width;
    for (int start = 0; start < head.rows(); start += rows) {
        const char* first = head.row(image, start, span.first).first;
        scan_run(first, view.steps[3], rows, [start](int i) { return start + i; });
    }
}

void ScoreFilter::scan(const Model& model, const Level& level, int image, real bound, Buffer<int>& passing) {
    if (const Span& span = level.objectness; span.count) {
        return scan(model.heads[span.head], span, image, bound, -1, false, passing);
    }
    const Span& span = level.classes;
    scan(model.heads[span.head], span, image, bound, model.background_column(), model.filters_on_margin(), passing);
}

void copy_rows(const Head& head, const int* numbers, index_t count, index_t depth, char* values) {
    constexpr int BLOCK = 32;  // rows that are copied a channel at a time, since neighbors share lines of the cache
    with_element_type(head.view.element, [&](auto type) {
        constexpr index_t SIZE = sizeof type;
        const index_t step = head.view.channel_step;
        const index_t skipped = head.has_ious;
        for (index_t first = 0; first < count; first += BLOCK, values += BLOCK * depth * SIZE) {
            const int rows = int(std::min<index_t>(BLOCK, count - first));
            const char* starts[BLOCK];
            for (int i = 0; i < rows; ++i) {
                const int image = numbers[first + i] / head.rows();
                const int row = numbers[first + i] % head.rows();
                std::memcpy(values + i * depth * SIZE, head.row(image, row, 0).first, SIZE);  // an IoU lies apart
                starts[i] = head.row(image, row, head.has_ious).first;
            }
            for (index_t c = 1; c < depth; ++c) {
                for (int i = 0; i < rows; ++i) {
                    std::memcpy(values + (i * depth + c) * SIZE, starts[i] + (c - skipped) * step, SIZE);
                }
            }
        }
    });
}

}  // namespace boxwright

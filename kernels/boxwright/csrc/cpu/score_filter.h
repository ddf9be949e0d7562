// The score filter: find the rows in which some value reaches a bound or is a NaN.

#pragma once

#include "prelude.h"

#include "../common/plan.h"
#include "buffer.h"

namespace boxwright {

class ScoreFilter {
    Buffer<unsigned char> marks;
    Buffer<real> backgrounds;

public:
    // Append the rows of one image, ascending, in which a value of `span` is not under `bound`. The `background` is
    // left out, unless it is -1. With `by_margin`, its value is first taken from the others.
    void scan(const Head& head, const Span& span, int image, real bound, int background, bool by_margin,
              Buffer<int>& passing);

    // Append a level's rows that pass, by the values that bound its scores. They count from the level's first.
    void scan(const Model& model, const Level& level, int image, real bound, Buffer<int>& passing);
};

}  // namespace boxwright

// `yolo_box`. The result is dense, but nearly all zeros, so only the rows that pass the score filter are computed.

#include "core.h"
#include "score_filter.h"

namespace boxwright {

bool yolo_box(const YoloBoxProblem& problem) {
    const Head& x = problem.x;
    ScoreFilter score_filter;
    Buffer<int> passing;
    int is_finite = true;
    for (int image = 0; image < problem.images; ++image) {
        passing.resize(0);
        score_filter.scan(x, {0, x.has_ious + OBJECTNESS, 1}, image, real(problem.filter_bound), -1, false, passing);
        for (const int row : passing) {
            const Cell cell = x.cell_of(row);
            const real confidence = problem.confidence(image, cell);
            if (confidence < real(problem.conf_thresh)) continue;
            const index_t output_row = index_t(image) * x.rows() + row;
            real* const corners = problem.boxes + 4 * output_row;
            real* const scores = problem.scores + problem.class_num * output_row;
            problem.write_box(image, cell, corners);
            is_finite &= Box{corners[0], corners[1], corners[2], corners[3]}.within(infinity());
            const Channels logits = problem.logits(image, cell, CLASSES);
            for (int c = 0; c < problem.class_num; ++c) scores[c] = logits[c];
            is_finite &= vectorized([&, count = problem.class_num] {
                int has_nan = false;
                for (int c = 0; c < count; ++c) {
                    scores[c] = scaled_sigmoid(scores[c], confidence);
                    has_nan |= is_nan(scores[c]);
                }
                return !has_nan;
            });
        }
    }
    return is_finite;
}

}  // namespace boxwright

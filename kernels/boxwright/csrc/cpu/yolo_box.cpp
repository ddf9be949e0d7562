// `yolo_box`. The answer is dense, but nearly all zeros, so only the rows that pass the gate are computed.

#include "core.h"
#include "gate.h"

bool yolo_box(const YoloBoxProblem& problem) {
    const Head& x = problem.x;
    Gate gate;
    Buffer<int> passing;
    int is_finite = true;
    for (int image = 0; image < problem.images; ++image) {
        passing.resize(0);
        gate.scan(x, {0, x.has_ious + OBJECTNESS, 1}, image, real(problem.gate), -1, false, passing);
        for (const int row : passing) {
            const Cell cell = x.cell_of(row);
            const real confidence = problem.confidence(image, cell);
            if (confidence < real(problem.conf_thresh)) continue;
            const index_t at = index_t(image) * x.rows() + row;
            real *const corners = problem.boxes + 4 * at, *const scores = problem.scores + problem.class_num * at;
            problem.write_box(image, cell, corners);
            is_finite &= Box{corners[0], corners[1], corners[2], corners[3]}.within(infinity());
            const Channels logits = problem.logits(image, cell, CLASSES);
            for (int c = 0; c < problem.class_num; ++c) scores[c] = logits[c];
            is_finite &= vectorised([&, count = problem.class_num] {
                int has_nan = false;
                for (int c = 0; c < count; ++c) has_nan |= is_nan(scores[c] = scaled_sigmoid(scores[c], confidence));
                return !has_nan;
            });
        }
    }
    return is_finite;
}

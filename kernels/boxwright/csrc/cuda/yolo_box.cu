// yolo_box: a thread for each row. The outputs start as zeros, so a row under the threshold writes nothing.

#include "../common/yolo.h"
#include "prelude.cuh"

namespace boxwright {

extern "C" __global__ void yolo_box(const __grid_constant__ YoloBoxProblem problem) {
    const index_t output_row = thread_index();
    const index_t rows = problem.x.rows();
    if (output_row >= problem.images * rows) return;
    const int image = int(output_row / rows);
    const Cell cell = problem.x.cell_of(int(output_row % rows));
    const real confidence = problem.confidence(image, cell);
    if (confidence < real(problem.conf_thresh)) return;

    problem.write_box(image, cell, problem.boxes + 4 * output_row);
    const Channels logits = problem.logits(image, cell, CLASSES);
    for (int c = 0; c < problem.class_num; ++c) {
        problem.scores[output_row * problem.class_num + c] = scaled_sigmoid(logits[c], confidence);
    }
}

}  // namespace boxwright

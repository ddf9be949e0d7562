// The native core's entry points. None touches a Python object, so each runs without the interpreter's lock.

#pragma once

#include "prelude.h"

#include <memory>

#include "../common/plan.h"
#include "../common/yolo.h"
#include "buffer.h"

namespace boxwright {

// What is left of a request's budget. Any may be infinite.
struct Budget {
    double candidates;  // for one image
    double nms_pairs;
    double seconds;  // of this thread's time
};

// What `select_rows` finds. It stops at the first image that fails, whose summary is then the last.
struct Selection {
    Buffer<Summary> summaries;
    Buffer<Detection> detections;  // each image's in turn
    Buffer<real> class_scores;     // [detections, C], if they are wanted
    index_t max_candidates = 0;
    index_t nms_pairs = 0;
};

// The buffers for one call. A thread keeps its last one's, up to a limit, since fresh memory costs more in page faults
// than NMS does in work.
class Workspace {
public:
    struct Buffers;

    Workspace();
    ~Workspace();

    // `transforms` is `[images, 6]`, in the order of an `ImageTransform`; or null, to stay in the input's pixels.
    const Selection& select_rows(const Model& model, const SelectionParams& params, int images,
                                 const double* transforms, Budget budget);

private:
    std::unique_ptr<Buffers> buffers;
};

// List `image * rows + row` for each of a level's rows that passes the score filter.
void filter_rows(const Model& model, const Level& level, int images, real filter_bound, Buffer<int>& numbers);

// Copy a dense head's rows, by those numbers, into `[count, depth]` values as they are stored.
void copy_rows(const Head& head, const int* numbers, index_t count, index_t depth, char* values);

// Returns whether the whole output is finite.
bool yolo_box(const YoloBoxProblem& problem);

struct BoxCoderProblem {
    View priors, variances;  // indexed by prior
    View targets;            // indexed by row and prior
    real* output;
    index_t rows, num_priors;
    index_t row_step, prior_step;  // in the output, in boxes
    real offset;
    bool encodes;
};

// Returns whether the whole output is finite.
bool box_coder(const BoxCoderProblem& problem);

}  // namespace boxwright

// An SSD's two heads. gating.py describes the two entry points. `background` is -1 if there is none.

enum Activation { SOFTMAX, SIGMOID, NONE };

// The class with the highest value, other than the background. A NaN wins, and the lowest id wins a tie.
__device__ inline int best_class(Channels values, int num_classes, int background) {
    int best = background == 0 ? 1 : 0;
    for (int c = best + 1; c < num_classes; ++c) {
        if (c != background && (values[c] > values[best] || is_nan(values[c]))) best = c;
    }
    return best;
}

// Infinite logits at the top share all of the probability.
__device__ inline void softmax(Channels logits, int num_classes, real* scores) {
    const real top = logits[best_class(logits, num_classes, -1)];
    real sum = 0;
    for (int c = 0; c < num_classes; ++c) {
        scores[c] = logits[c] == top ? 1 : exp(logits[c] - top);
        sum += scores[c];
    }
    for (int c = 0; c < num_classes; ++c) scores[c] /= sum;
}

extern "C" __global__ void ssd_gate(
    const real* class_head, int num_classes, int num_priors, int classes_last, int background, int activation,
    index_t rows, real gate, unsigned* mask
) {
    const index_t at = thread_index();
    bool passes = false;
    if (at < rows) {
        const Channels values =
            channels_at(class_head, at / num_priors, at % num_priors, num_classes, num_priors, classes_last);
        real bound = values[best_class(values, num_classes, background)];
        if (activation == SOFTMAX && background >= 0) bound -= values[background];
        passes = !(bound < gate);
    }
    record_vote(mask, at, rows, passes);
}

extern "C" __global__ void ssd_decode(
    const real* class_head, int num_classes, int num_priors, int classes_last, int background, int activation,
    const real* code_head,
    const real* priors,     // [4, P] in input pixels: centre x, centre y, width, height
    const real* variances,  // [4]
    int codes_last, int y_first, real largest_size_logit,
    index_t count, const index_t* passed, real* boxes, real* scores, index_t* best_classes
) {
    const index_t at = thread_index();
    if (at >= count) return;
    const index_t image = passed[at] / num_priors, prior = passed[at] % num_priors;

    const Channels values = channels_at(class_head, image, prior, num_classes, num_priors, classes_last);
    real* row_scores = scores + at * num_classes;
    if (activation == SOFTMAX) {
        softmax(values, num_classes, row_scores);
    } else {
        for (int c = 0; c < num_classes; ++c) row_scores[c] = activation == SIGMOID ? sigmoid(values[c]) : values[c];
    }
    best_classes[at] = best_class(values, num_classes, background);

    const Channels codes = channels_at(code_head, image, prior, 4, num_priors, codes_last);
    for (int code = 0; code < 4; ++code) {
        if (is_nan(codes[code])) row_scores[0] = codes[code];  // the host looks for NaN in the scores
    }
    for (int axis = 0; axis < 2; ++axis) {
        const int code = y_first ? 1 - axis : axis;
        const real prior_centre = priors[index_t(axis) * num_priors + prior];
        const real prior_size = priors[index_t(2 + axis) * num_priors + prior];
        const real centre = codes[code] * variances[axis] * prior_size + prior_centre;
        const real half = exp(at_most(codes[2 + code] * variances[2 + axis], largest_size_logit)) * prior_size / 2;
        boxes[4 * at + axis] = centre - half;
        boxes[4 * at + 2 + axis] = centre + half;
    }
}

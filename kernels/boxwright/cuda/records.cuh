// What the pipeline's kernels hand to one another and to the host. records.py has their twins.

#include "prelude.cuh"

struct alignas(16) Box {
    real x1, y1, x2, y2;

    __device__ real area() const { return (x2 - x1) * (y2 - y1); }

    // The same steps as on the CPU, so that the same boxes give the same bits.
    __device__ real iou(const Box& b) const {
        const real width = fmin(x2, b.x2) - fmax(x1, b.x1), height = fmin(y2, b.y2) - fmax(y1, b.y1);
        const real shared = width * height;
        return width > 0 && shared > 0 ? shared / (area() + b.area() - shared) : 0;
    }

    // False if it has a NaN.
    __device__ bool within(real limit) const {
        return fabs(x1) < limit && fabs(y1) < limit && fabs(x2) < limit && fabs(y2) < limit;
    }
};

// One image's counts. They start as zeros.
struct Tally {
    unsigned survivors;
    unsigned candidates;  // all of them, even those for which there was no room
    unsigned unsound;     // `rows` less the first unsound row, or 0

    // Of Matrix NMS.
    unsigned decayed;  // the candidates that it leaves
    unsigned crowded;  // `classes` less the first with too many candidates, or 0
    unsigned huge;     // `rows` less the first candidate's row whose box is huge, or 0
};

template <int bytes> struct Unsigned { typedef unsigned type; };
template <> struct Unsigned<8> { typedef unsigned long long type; };
typedef Unsigned<sizeof(real)>::type bits_t;

// A candidate. The lowest key has the best score, then the lowest row, then the lowest class. No two are equal,
// so their order does not depend on the order in which atomics listed them.
struct alignas(2 * sizeof(real)) Key {
    bits_t worseness;  // the score's bits, inverted: a score is not negative, so it orders as its bits do
    unsigned place;    // row * classes + class

    __device__ static Key of(real score, unsigned place) {
        return {~(bit_cast<bits_t>(score) << 1 >> 1), place};  // the shifts make -0.0 tie with 0.0
    }
    __device__ real score() const { return bit_cast<real>(bits_t(~worseness)); }
    __device__ bool operator<(Key other) const {
        return worseness != other.worseness ? worseness < other.worseness : place < other.place;
    }
};

// An original image, and how it was fitted into the input.
struct Frame {
    real scale_x, scale_y, pad_left, pad_top, width, height;
};

struct Detection {
    Box box;
    real score;
    int class_id, row;
};

enum Fault { NO_FAULT, UNSOUND_ROW, HUGE_BOX, TINY_SCALE, CROWDED_CLASS };

// How one image went.
struct Summary {
    int candidates, detections, truncated, fault;
    int culprit;  // a row, or a class
};

// One batch's settings and buffers. They travel as one argument because CuPy spends microseconds on each.
struct Job {
    const real* thresholds;  // [C], or null if all are `score_threshold`
    const Frame* frames;     // [N], or null to stay in the input's pixels
    Tally* tallies;          // [N]
    int* survivors;          // [N, rows]
    Box* boxes;              // [N, rows], written only for survivors
    Key* candidates;         // [N, candidate_room]
    Key* spare;              // [N, candidate_room]
    real* most_overlap;      // [N, candidate_room], for Matrix NMS
    Summary* summaries;      // [N]
    Detection* detections;   // [N, detection_room]
    real* class_scores;      // [N, detection_room, C], if they are wanted

    int images, rows, classes;
    int background;  // the class that is never a candidate, or -1
    int multi_label, greedy, matrix, class_agnostic, clip;
    unsigned candidate_room;
    int detection_room;  // to the kernels, this is `max_detections`

    // Each of these is used as a `real`.
    double gate, score_threshold, iou_threshold, largest_coordinate;
    double width, height;  // the network's input

    __device__ real threshold_of(int c) const { return thresholds ? thresholds[c] : real(score_threshold); }
};

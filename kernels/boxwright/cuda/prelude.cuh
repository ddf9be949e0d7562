// Stands before every .cu file. REAL is float or double.
//
// Comparisons are written so that a NaN passes through them, as it does in NumPy: fmin and fmax would drop it.

typedef REAL real;
typedef long long index_t;

constexpr int WARP = 32;
constexpr unsigned WHOLE_WARP = 0xffffffffu;

__device__ inline index_t thread_index() { return index_t(blockIdx.x) * blockDim.x + threadIdx.x; }

__device__ inline bool is_nan(real x) { return x != x; }
__device__ inline real at_least(real x, real low) { return x < low ? low : x; }
__device__ inline real at_most(real x, real high) { return x > high ? high : x; }
__device__ inline real scaled_sigmoid(real x, real scale) { return scale / (1 + exp(-x)); }
__device__ inline real sigmoid(real x) { return scaled_sigmoid(x, 1); }

// One cell's channels in a head of either layout.
struct Channels {
    const real* first;
    index_t step;

    __device__ real operator[](int channel) const { return first[channel * step]; }
    __device__ Channels from(int channel) const { return {first + channel * step, step}; }
};

__device__ inline Channels channels_at(
    const real* head, index_t image, index_t cell, int channels, int cells, bool channels_last
) {
    const real* start = head + image * channels * cells;
    return channels_last ? Channels{start + cell * channels, 1} : Channels{start + cell, cells};
}

// One anchor's prediction in a YOLO head: tx, ty, tw, th, objectness, and the classes.
struct YoloRow {
    index_t image;
    int anchor;
    int cell;
    Channels logits;
    const real* iou_logit;  // null unless iou_aware

    // `row` counts across the batch: by image, then anchor, then cell.
    __device__ YoloRow(
        const real* head, index_t row, int num_anchors, int num_classes, int cells, bool iou_aware, bool channels_last
    ) {
        image = row / cells / num_anchors;
        anchor = int(row / cells % num_anchors);
        cell = int(row % cells);
        const int ious = iou_aware ? num_anchors : 0;
        const int depth = 5 + num_classes;
        const Channels all = channels_at(head, image, cell, ious + num_anchors * depth, cells, channels_last);
        logits = all.from(ious + anchor * depth);
        iou_logit = iou_aware ? all.from(anchor).first : nullptr;
    }

    __device__ real objectness() const { return logits[4]; }
    __device__ Channels classes() const { return logits.from(5); }

    __device__ real confidence(real iou_aware_factor) const {
        if (!iou_logit) return sigmoid(objectness());
        if (is_nan(objectness()) || is_nan(*iou_logit)) return objectness() + *iou_logit;  // pow(NaN, 0) is 1
        return pow(sigmoid(objectness()), 1 - iou_aware_factor) * pow(sigmoid(*iou_logit), iou_aware_factor);
    }

    // The centre along x (axis 0) or y (axis 1), in cells.
    __device__ real centre(int axis, int grid_width, real scale_x_y) const {
        const int position = axis == 0 ? cell % grid_width : cell / grid_width;
        return real(position) + scaled_sigmoid(logits[axis], scale_x_y) - (scale_x_y - 1) / 2;
    }
};

// Sets bit `row` of `mask` to `passes`. Every thread of a warp must call it, those past `rows` too.
__device__ inline void record_vote(unsigned* mask, index_t row, index_t rows, bool passes) {
    const unsigned votes = __ballot_sync(WHOLE_WARP, passes);
    if (row % WARP == 0 && row < rows) mask[row / WARP] = votes;
}

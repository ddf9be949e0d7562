// yolo_loss and its gradient. The host has already assigned the M ground-truth boxes. Nothing is added through
// atomics, so every run gives the same bits.

#include "../common/yolo.h"
#include "reductions.cuh"

namespace boxwright {

constexpr real MIN_SCORE = 1e-5;  // as in operators/yolo_loss.py

struct CenteredBox {
    real x, y, width, height;
};

// One anchor's prediction in one cell.
struct YoloRow {
    Cell cell;
    Channels logits;
};

struct Problem {
    View x;
    const real* anchors;       // [A, 2], in fractions of the input
    const int* starts;         // [N + 1]
    const CenteredBox* boxes;  // [M]
    const int* labels;         // [M]
    const real* scores;        // [M]
    const int* rows;           // [M]
    const real* codes;         // [M, 4]
    const real* weights;       // [M]
    const real* loss_grad;     // [N], if x_grad is wanted
    real* block_losses;        // [N, image_blocks]
    real* parts;               // [4, N]
    real* objectness_mask;     // [N, A, H, W], or null
    real* x_grad;              // as x in C order, starting as zeros; or null
    int images, image_blocks, num_anchors, classes, height, width;
    double ignore_thresh, scale_x_y, smoothing;

    __device__ int cells() const { return height * width; }

    __device__ YoloRow row(int image, int number) const {
        const Cell cell = {number / cells(), number % cells() / width, number % width};
        Channels logits = x.at(image, cell.y, cell.x);
        logits.first += index_t(cell.anchor) * (CLASSES + classes) * x.channel_step;
        return {cell, logits};
    }

    __device__ void add_slope(int image, int number, int channel, real slope) const {
        const index_t plane = (index_t(image) * num_anchors + number / cells()) * (5 + classes) + channel;
        x_grad[plane * cells() + number % cells()] += slope * loss_grad[image];
    }
};

__device__ inline real tail(real logit) { return log1p(exp(-fabs(logit))); }
__device__ inline real softplus(real logit) { return at_least(logit, 0) + tail(logit); }
__device__ inline real cross_entropy(real logit, real target) { return logit * ((logit > 0) - target) + tail(logit); }

__device__ inline real overlap(real center, real size, real other_center, real other_size) {
    return at_least(fmin((size + other_size) / 2 - fabs(center - other_center), fmin(size, other_size)), 0);
}

__device__ inline real iou(CenteredBox a, CenteredBox b) {
    const real shared = overlap(a.x, a.width, b.x, b.width) * overlap(a.y, a.height, b.y, b.height);
    return shared > 0 ? shared / (a.width * a.height + b.width * b.height - shared) : 0;
}

// The score of the last ground-truth box that owns this prediction; or -1 if it is ignored; or 0. NaN if its box has
// one.
__device__ inline real mask_of(const Problem& problem, int image, int number, const YoloRow& row) {
    const int first = problem.starts[image];
    const int end = problem.starts[image + 1];
    if (first == end) return 0;
    const real scale = real(problem.scale_x_y);
    const real* anchor = problem.anchors + 2 * row.cell.anchor;
    const CenteredBox box = {
        yolo_center(row.cell.x, row.logits[0], scale) / problem.width,
        yolo_center(row.cell.y, row.logits[1], scale) / problem.height,
        exp(row.logits[2]) * anchor[0],
        exp(row.logits[3]) * anchor[1],
    };
    if (const real all = box.x + box.y + box.width + box.height; is_nan(all)) return all;
    real mask = 0;
    bool owned = false;
    for (int i = first; i < end; ++i) {
        if (problem.rows[i] == number) {
            mask = problem.scores[i];
            owned = true;
        }
        if (!owned && iou(box, problem.boxes[i]) > real(problem.ignore_thresh)) mask = -1;
    }
    return mask;
}

// A thread for each prediction.
extern "C" __global__ void objectness_loss(const __grid_constant__ Problem problem) {
    const int image = blockIdx.x / problem.image_blocks;
    const int count = problem.num_anchors * problem.cells();
    const int number = blockIdx.x % problem.image_blocks * blockDim.x + threadIdx.x;
    real loss = 0;
    real slope = 0;
    if (number < count) {
        const YoloRow row = problem.row(image, number);
        const real mask = mask_of(problem, image, number, row);
        const real objectness = row.logits[OBJECTNESS];
        if (!(mask <= MIN_SCORE)) {
            loss = mask * softplus(-objectness);
            slope = -mask * sigmoid(-objectness);
        } else if (mask >= 0) {
            loss = softplus(objectness);
            slope = sigmoid(objectness);
        }
        if (problem.objectness_mask) problem.objectness_mask[index_t(image) * count + number] = mask;
        if (problem.x_grad) problem.add_slope(image, number, 4, slope);
    }
    loss = block_sum(loss);
    if (threadIdx.x == 0) problem.block_losses[blockIdx.x] = loss;
}

// A block for each image, and a thread for each channel. A thread takes the ground-truth boxes in turn, so two that
// share a cell add their slopes in order.
extern "C" __global__ void box_losses(const __grid_constant__ Problem problem) {
    const int image = blockIdx.x;
    const real smoothing = real(problem.smoothing);
    real xy = 0;
    real wh = 0;
    real objectness = 0;
    real classification = 0;
    for (int channel = threadIdx.x; channel < 5 + problem.classes; channel += blockDim.x) {
        if (channel == 4) continue;
        for (index_t i = problem.starts[image]; i < problem.starts[image + 1]; ++i) {
            const int number = problem.rows[i];
            if (number < 0) continue;
            const real logit = problem.row(image, number).logits[channel];
            const real class_target = channel - 5 == problem.labels[i] ? 1 - smoothing : smoothing;
            const real target = channel < 4 ? problem.codes[4 * i + channel] : class_target;
            const real weight = channel < 4 ? problem.weights[i] : problem.scores[i];
            real slope = sigmoid(logit) - target;
            if (channel < 2) {
                xy += cross_entropy(logit, target) * weight;
            } else if (channel < 4) {
                wh += fabs(logit - target) * weight;
                slope = logit > target ? 1 : -1;
            } else {
                classification += cross_entropy(logit, target) * weight;
            }
            if (problem.x_grad) problem.add_slope(image, number, channel, slope * weight);
        }
    }
    for (int block = threadIdx.x; block < problem.image_blocks; block += blockDim.x) {
        objectness += problem.block_losses[index_t(image) * problem.image_blocks + block];
    }
    const real parts[] = {block_sum(xy), block_sum(wh), block_sum(objectness), block_sum(classification)};
    if (threadIdx.x == 0) {
        for (int part = 0; part < 4; ++part) problem.parts[index_t(part) * problem.images + image] = parts[part];
    }
}

}  // namespace boxwright

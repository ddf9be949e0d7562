// multibox_target and ssd_loss. `compare`, `pair_off` and `mine` decide each anchor's owner, and then
// `write_targets` or `sum_losses` uses that. Sums and ties have a fixed order, so every run gives the same bits.

#include "ranking.cuh"
#include "reductions.cuh"

namespace boxwright {

constexpr real MIN_IOU = 1e-6;       // as in operators/multibox_target.py
constexpr real NOT_A_CANDIDATE = 2;  // more than any probability
// an owner that is not one of the M ground-truth boxes
constexpr int NEGATIVE = -1;
constexpr int IGNORED = -2;

struct Problem {
    View cls_pred, loc_pred;  // each is indexed by image and anchor
    const Box* anchors;       // [P]
    const int* starts;        // [N + 1]
    const Box* boxes;         // [M]
    const int* labels;        // [M]
    int* owners;              // [N, P]
    real* claims;             // [N, P]: the IoU by which a ground-truth box holds the anchor as its own
    Key* ease;                // [N, P], when mining: the lowest are the hardest negatives
    int* not_finite;          // [1], starting as 0: whether something is not finite
    real *loc_target, *loc_mask, *cls_target;
    real* sums;         // [2, N]
    int* num_positive;  // [N]
    int images, count, classes, minimum_negative_samples;
    double overlap_threshold, ignore_label, negative_mining_ratio, negative_mining_thresh;
    double variances[4];

    __device__ int row_of(int owner) const { return owner < 0 ? 0 : labels[owner] + 1; }

    __device__ Box code(int anchor, int owner) const {
        const Box a = anchors[anchor];
        const Box b = boxes[owner];
        const real width = a.x2 - a.x1;
        const real height = a.y2 - a.y1;
        return {
            ((b.x1 + b.x2) / 2 - (a.x1 + a.x2) / 2) / width / real(variances[0]),
            ((b.y1 + b.y2) / 2 - (a.y1 + a.y2) / 2) / height / real(variances[1]),
            log((b.x2 - b.x1) / width) / real(variances[2]),
            log((b.y2 - b.y1) / height) / real(variances[3]),
        };
    }
};

// The softmax of one anchor's logits. `total` is NaN if a logit is.
struct Softmax {
    Channels logits;
    real top = -infinity();
    real total = 0;

    __device__ Softmax(const Problem& problem, int image, int anchor) : logits(problem.cls_pred.at(image, anchor)) {
        for (int row = 0; row < problem.classes; ++row) top = fmax(top, logits[row]);
        for (int row = 0; row < problem.classes; ++row) total += softmax_weight(logits[row], top);
    }

    __device__ real probability(int row) const { return softmax_weight(logits[row], top) / total; }
    __device__ real cross_entropy(int row) const { return log(total) - subtract_max(logits[row], top); }
};

__device__ inline Key ease_of(real background, int anchor) { return {bit_cast<bits_t>(background), unsigned(anchor)}; }

// A thread for each anchor: find its best ground-truth box, and how surely it is taken for background.
extern "C" __global__ void compare(const __grid_constant__ Problem problem) {
    const index_t i = thread_index();
    if (i >= index_t(problem.images) * problem.count) return;
    const int image = int(i / problem.count);
    const int anchor = int(i % problem.count);
    const int first = problem.starts[image];
    const int end = problem.starts[image + 1];
    const Box corners = problem.anchors[anchor];
    Best best = {0, first};
    for (int box = first; box < end; ++box) best.consider(corners.iou(problem.boxes[box]), box);

    const bool positive = best.value > real(problem.overlap_threshold);
    const int unmatched = problem.ease || first == end ? IGNORED : NEGATIVE;
    problem.owners[i] = positive ? best.index : unmatched;
    problem.claims[i] = 0;
    if (!problem.ease) return;
    const bool candidate = !positive && best.value < real(problem.negative_mining_thresh);
    problem.ease[i] = ease_of(candidate ? Softmax(problem, image, anchor).probability(0) : NOT_A_CANDIDATE, anchor);
}

// A block for each image: give each ground-truth box an anchor of its own, as `_pair_off` does in
// operators/multibox_target.py.
extern "C" __global__ void pair_off(const __grid_constant__ Problem problem) {
    const index_t image = blockIdx.x;
    int* const owners = problem.owners + image * problem.count;
    real* const claims = problem.claims + image * problem.count;
    for (int next = problem.starts[image]; next < problem.starts[image + 1]; ++next) {
        for (int box = next; box >= 0;) {
            const Box corners = problem.boxes[box];
            Best best = {0, 0};
            for (int anchor = threadIdx.x; anchor < problem.count; anchor += blockDim.x) {
                const real iou = problem.anchors[anchor].iou(corners);
                if (!(iou > MIN_IOU)) continue;
                if (iou > claims[anchor] || (iou == claims[anchor] && box < owners[anchor])) best.consider(iou, anchor);
            }
            best = block_best(best);
            if (!best.value) break;
            const int anchor = best.index;
            const int displaced = claims[anchor] ? owners[anchor] : -1;
            __syncthreads();                           // all have seen who is displaced
            if (threadIdx.x == anchor % blockDim.x) {  // the thread that reads these in the loop above
                claims[anchor] = best.value;
                owners[anchor] = box;
                if (problem.ease) problem.ease[image * problem.count + anchor] = ease_of(NOT_A_CANDIDATE, anchor);
            }
            box = displaced;
        }
    }
}

// A block for each image: make the hardest candidates negative.
extern "C" __global__ void mine(const __grid_constant__ Problem problem) {
    const index_t image = blockIdx.x;
    int* const owners = problem.owners + image * problem.count;
    const Key* const ease = problem.ease + image * problem.count;
    Key cut = ease_of(NOT_A_CANDIDATE, 0);
    int positives = 0;
    int candidates = 0;
    for (int anchor = threadIdx.x; anchor < problem.count; anchor += blockDim.x) {
        positives += owners[anchor] >= 0;
        candidates += ease[anchor] < cut;
        if (is_nan(bit_cast<real>(ease[anchor].sort_key))) atomicOr(problem.not_finite, 1);
    }
    positives = block_sum(positives);
    candidates = block_sum(candidates);

    const int by_ratio = int(fmin(real(problem.negative_mining_ratio) * positives, real(candidates)));
    const int wanted = by_ratio > problem.minimum_negative_samples ? by_ratio : problem.minimum_negative_samples;
    if (!wanted) return;
    if (wanted < candidates) cut = cut_between(ease, problem.count, wanted, wanted);
    for (int anchor = threadIdx.x; anchor < problem.count; anchor += blockDim.x) {
        if (ease[anchor] < cut) owners[anchor] = NEGATIVE;
    }
}

// A thread for each anchor.
extern "C" __global__ void write_targets(const __grid_constant__ Problem problem) {
    const index_t i = thread_index();
    if (i >= index_t(problem.images) * problem.count) return;
    const int owner = problem.owners[i];
    const Box code = owner < 0 ? Box{} : problem.code(int(i % problem.count), owner);
    const real mark = owner >= 0;
    reinterpret_cast<Box*>(problem.loc_target)[i] = code;
    reinterpret_cast<Box*>(problem.loc_mask)[i] = {mark, mark, mark, mark};
    problem.cls_target[i] = owner == IGNORED ? real(problem.ignore_label) : real(problem.row_of(owner));
    if (!code.within(infinity())) atomicOr(problem.not_finite, 1);
}

__device__ inline real smooth_l1(real miss) { return fabs(miss) < 1 ? miss * miss / 2 : fabs(miss) - real(0.5); }

// A block for each image.
extern "C" __global__ void sum_losses(const __grid_constant__ Problem problem) {
    const int image = blockIdx.x;
    real localization = 0;
    real classification = 0;
    int positives = 0;
    for (int anchor = threadIdx.x; anchor < problem.count; anchor += blockDim.x) {
        const int owner = problem.owners[index_t(image) * problem.count + anchor];
        if (owner == IGNORED) continue;
        classification += Softmax(problem, image, anchor).cross_entropy(problem.row_of(owner));
        if (owner == NEGATIVE) continue;
        const Box code = problem.code(anchor, owner);
        const Channels guess = problem.loc_pred.at(image, anchor);
        localization += smooth_l1(guess[0] - code.x1) + smooth_l1(guess[1] - code.y1);
        localization += smooth_l1(guess[2] - code.x2) + smooth_l1(guess[3] - code.y2);
        ++positives;
    }
    localization = block_sum(localization);
    classification = block_sum(classification);
    positives = block_sum(positives);
    if (threadIdx.x) return;
    problem.sums[image] = localization;
    problem.sums[problem.images + image] = classification;
    problem.num_positive[image] = positives;
    if (!(localization + classification < infinity())) atomicOr(problem.not_finite, 1);
}

}  // namespace boxwright

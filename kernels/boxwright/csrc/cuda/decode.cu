// The decoder: the kernels that read heads, as the model's layout says. postprocess/cuda.py launches them.
//
// The images share the blocks equally. Lists are filled through atomics, in no particular order. The compiler
// merges a warp's additions to one counter into a single atomic.

#include "records.cuh"
#include "reductions.cuh"

namespace boxwright {

// Shares an image's items among its warps.
struct Share {
    int image;
    unsigned first, step;

    __device__ explicit Share(const Batch& batch) {
        const unsigned image_blocks = gridDim.x / batch.images;
        const unsigned warps = blockDim.x / WARP;
        image = blockIdx.x / image_blocks;
        first = blockIdx.x % image_blocks * warps + threadIdx.x / WARP;
        step = image_blocks * warps;
    }
};

// The largest of `count` values but the background's. A NaN wins.
__device__ inline real top_value(Channels values, int count, int background) {
    real top = -infinity();
    for (int c = 0; c < count; ++c) {
        const real value = values[c];
        if (c != background && (value > top || is_nan(value))) top = value;
    }
    return top;
}

// One row of one image.
struct Row {
    const Model& model;
    const Level& level;
    int image, number;

    __device__ Row(const Model& model, int image, int number)
        : model(model), level(model.level_of(number)), image(image), number(number) {}

    __device__ Channels read(const Span& span) const { return model.read(level, span, image, number); }

    __device__ bool passes_filter(real filter_bound) const {
        const Span& span = level.objectness.count ? level.objectness : level.classes;
        const Channels values = read(span);
        if (values.absent) return false;
        if (level.objectness.count) return !(values[0] < filter_bound);
        const real top = top_value(values, span.count, model.background_column());
        return !((model.filters_on_margin() ? top - values[model.background] : top) < filter_bound);
    }

    // With DFL, a code is the mean of its bins' numbers under a softmax.
    __device__ real code(int i) const {
        const int bins = level.bins();
        const bool lies_apart = level.box_size.count && i >= 2;
        const int position = (lies_apart ? i - 2 : i) ^ model.y_first;
        Channels values = read(lies_apart ? level.box_size : level.box);
        values.first += position * bins * values.step;
        if (bins == 1) return values[0] * real(model.code_scales[i]);
        const real top = top_value(values, bins, -1);
        real total = 0;
        real moment = 0;
        for (int bin = 0; bin < bins; ++bin) {
            const real weight = softmax_weight(values[bin], top);
            total += weight;
            moment += weight * real(bin);
        }
        return moment / total * real(model.code_scales[i]);
    }

    // A whole warp calls this. Each lane reads one of the four codes.
    __device__ Box box(bool& has_nan) const {
        const real lane_code = code(lane() % 4);
        has_nan = is_nan(lane_code);
        const auto from = [&](int i) { return __shfl_sync(WHOLE_WARP, lane_code, i); };
        const real a = from(0);
        const real b = from(1);
        const real c = from(2);
        const real d = from(3);
        return decode_box(model.coding, a, b, c, d, has_priors(model.coding) ? model.priors[number] : Prior{});
    }

    __device__ real confidence() const {
        if (!level.objectness.count) return 1;
        const real objectness = read(level.objectness)[0];
        if (level.iou.count) {
            return iou_aware_confidence(model.activation, objectness, read(level.iou)[0], real(model.iou_weight));
        }
        const real probability = to_probability(model.activation, objectness);
        const real power = real(model.objectness_power);
        return power == 1 ? probability : raise_objectness(probability, power);
    }

    __device__ int named_class() const { return model.read_class_id(level, read(level.class_id)[0]); }
};

// One row's scores. A whole warp shares the work, each lane taking every 32nd class.
struct Scores {
    Channels values;
    int count, activation;
    real power, confidence;
    real top = 0;
    real total = 0;

    __device__ explicit Scores(const Row& row)
        : values(row.read(row.level.classes)),
          count(row.level.classes.count),
          activation(row.model.activation),
          power(real(row.model.score_power)),
          confidence(row.confidence()) {
        if (activation != SOFTMAX) return;
        top = best_class(-1).value;
        for (int c = lane(); c < count; c += WARP) total += softmax_weight(values[c], top);
        total = warp_sum(total);
    }

    // The highest raw value but the background's, with the lowest id on a tie.
    __device__ Best best_class(int background) const {
        const int first = background == 0 ? 1 : 0;
        Best best = {values[first], first};
        for (int c = lane(); c < count; c += WARP) {
            if (c != background) best.consider(values[c], c);
        }
        return warp_best(best);
    }

    __device__ real operator[](int c) const {
        const real value = activation == SOFTMAX ? softmax_weight(values[c], top) : values[c];
        const real score = class_score(activation, value, confidence, total);
        return power == 1 ? score : root_of(score, power);
    }
};

// A thread for each row: list those whose bound reaches `filter_bound`, or is a NaN.
extern "C" __global__ void filter_rows(const __grid_constant__ Model model, const __grid_constant__ Batch batch) {
    const Share share(batch);
    const int image = share.image;
    const int row = share.first * WARP + lane();
    if (row >= batch.rows || !Row(model, image, row).passes_filter(real(batch.params.filter_bound))) return;
    batch.filtered_rows[index_t(image) * batch.rows + atomicAdd(&batch.counts[image].filtered_rows, 1u)] = row;
}

// A warp for each filtered row: decode its box, check it, and list its candidates.
extern "C" __global__ void decode(const __grid_constant__ Model model, const __grid_constant__ Batch batch) {
    const Share share(batch);
    const index_t image = share.image;
    Counts& counts = batch.counts[image];
    for (unsigned i = share.first, count = counts.filtered_rows; i < count; i += share.step) {
        const Row row(model, share.image, batch.filtered_rows[image * batch.rows + i]);
        const bool names_class = row.level.class_id.count;
        const int named = names_class ? row.named_class() : 0;
        if (named == PADDING_CLASS) continue;

        bool is_invalid;
        Box box = row.box(is_invalid);
        if (batch.params.is_rotated && lane() == 0) {
            const real value = row.read(row.level.angle)[0];
            const Shape shape = model.rotate(box, row.number, value);
            box = shape.box;
            batch.angles[image * batch.rows + row.number] = shape.angle;
            is_invalid |= is_nan(value);
        }
        if (lane() == 0) batch.boxes[image * batch.rows + row.number] = box;
        const Scores scores(row);
        const bool takes_all = names_class || batch.params.multi_label;
        const int best = takes_all ? -1 : scores.best_class(model.background).index;
        for (int c = lane(); c < scores.count && named != NOT_A_CLASS; c += WARP) {
            const real score = scores[c];
            const int class_id = names_class ? named : c;
            is_invalid |= !(score < infinity());
            const bool is_eligible = takes_all ? class_id != model.background : c == best;
            if (is_eligible && score >= batch.params.threshold_of(class_id)) {
                const unsigned slot = atomicAdd(&counts.candidates, 1u);
                // The host sees the count, and then runs the batch again with a larger capacity.
                if (slot >= batch.candidate_capacity) continue;
                batch.candidates[image * batch.candidate_capacity + slot] =
                    Key::of(score, row.number * batch.classes + class_id);
            }
        }
        if (is_invalid || named == NOT_A_CLASS) atomicMax(&counts.non_finite_row, unsigned(batch.rows - row.number));
    }
}

// A warp for each detection, after selection.cu. A row that names its class scores 0 for the others.
extern "C" __global__ void score_classes(const __grid_constant__ Model model, const __grid_constant__ Batch batch) {
    const Share share(batch);
    for (unsigned i = share.first, count = batch.summaries[share.image].detections; i < count; i += share.step) {
        const index_t slot = index_t(share.image) * batch.detection_capacity + i;
        const Row row(model, share.image, batch.detections[slot].row);
        const Scores scores(row);
        const int named = row.level.class_id.count ? batch.detections[slot].class_id : -1;
        real* const output = batch.class_scores + slot * batch.classes;
        for (int c = lane(); c < batch.classes; c += WARP) {
            if (named < 0) output[c] = scores[c];
            else output[c] = c == named ? scores[0] : 0;
        }
    }
}

}  // namespace boxwright

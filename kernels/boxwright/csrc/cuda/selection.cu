// From each image's candidates to its detections: decay, order, suppress, cap, and go back to the image.
//
// Each kernel has a switch that says what it does for each NMS method.

#include "matrix_nms.cuh"
#include "ranking.cuh"
#include "soft_nms.cuh"
#include "suppression.cuh"

namespace boxwright {

// One warp moves the `count` boxes into the image, in place, and closes up over those that clipping empties.
__device__ inline void move_to_image(Detection* detections, int count, const ImageTransform& transform, bool clip,
                                     Summary& summary) {
    for (int first = 0; first < count; first += WARP) {
        Detection detection = {};
        bool stays = lane() < count - first;
        bool finite = true;
        if (stays) {
            detection = detections[first + lane()];
            detection.box = transform.to_image(detection.box);
            finite = detection.box.within(infinity());
            if (clip) {
                detection.box = transform.clip(detection.box);
                stays = detection.box.has_sides();
            }
        }
        __syncwarp();  // every lane has read its slot before another writes there
        const unsigned staying = __ballot_sync(WHOLE_WARP, stays);
        if (stays) detections[summary.detections + votes_before(staying, lane())] = detection;
        summary.detections += __popc(staying);
        if (__ballot_sync(WHOLE_WARP, !finite)) summary.fail(TINY_SCALE);
    }
}

// Only for a method that decays scores. A block takes one group of an image at a time, and the candidates that still
// reach their thresholds go to `spare`.
extern "C" __global__ void decay_scores(const __grid_constant__ Batch batch) {
    const unsigned image_blocks = gridDim.x / batch.images;
    const index_t image = blockIdx.x / image_blocks;
    const unsigned count = batch.counts[image].candidates;
    if (!count || count > batch.candidate_capacity || batch.counts[image].non_finite_row) return;

    const unsigned num_groups = batch.params.class_agnostic ? 1 : batch.classes;
    for (unsigned id = blockIdx.x % image_blocks; id < num_groups; id += image_blocks) {
        const Group group = {batch, image, id, batch.candidates + image * batch.candidate_capacity, count};
        switch (batch.params.nms) {
            case Nms::MATRIX: decay_by_matrix(group); break;
            case Nms::SOFT: decay_softly(group); break;
            case Nms::GREEDY:
            case Nms::FAST:
            case Nms::NONE: break;
        }
        __syncthreads();  // before the next group uses the shared memory
    }
}

// A block for each image.
extern "C" __global__ void __launch_bounds__(SELECTION_THREADS) select_detections(const __grid_constant__ Batch batch) {
    const index_t image = blockIdx.x;
    const Counts counts = batch.counts[image];
    const bool usable = !counts.non_finite_row && counts.candidates <= batch.candidate_capacity;

    Key* const listed = batch.candidates + image * batch.candidate_capacity;
    Key* const spare = batch.spare + image * batch.candidate_capacity;
    Ranking ranking(listed, usable ? counts.candidates : 0, spare);
    DroppedBy dropped_by = DroppedBy::NOTHING;
    switch (batch.params.nms) {
        case Nms::GREEDY: dropped_by = DroppedBy::KEPT_BOXES; break;
        case Nms::FAST: dropped_by = DroppedBy::BETTER_BOXES; break;
        case Nms::MATRIX:
        case Nms::SOFT: ranking = Ranking(spare, counts.decayed, listed); break;
        case Nms::NONE: break;
    }
    Suppressor nms = {batch, image, dropped_by, batch.detections + image * batch.detection_capacity};
    while (ranking.has_more() && !nms.is_done()) {
        const Round round = ranking.next();
        for (unsigned i = 0; i < round.count && !nms.is_done(); i += SELECTION_THREADS) {
            nms.admit(round.keys + i, round.count - i);
        }
    }

    if (threadIdx.x >= WARP) return;
    Summary summary = {int(counts.candidates), 0, nms.count > batch.detection_capacity, SUCCESS, 0};
    if (counts.non_finite_row) {
        summary.fail(NON_FINITE_ROW, batch.rows - counts.non_finite_row);
    } else if (counts.crowded_class) {
        summary.fail(CROWDED_CLASS, batch.classes - counts.crowded_class);
    } else if (counts.huge_row || nms.huge_row >= 0) {
        summary.fail(HUGE_BOX, counts.huge_row ? batch.rows - counts.huge_row : nms.huge_row);
    } else {
        const ImageTransform transform = batch.transforms ? batch.transforms[image] : batch.params.identity_transform();
        move_to_image(nms.kept, summary.truncated ? batch.detection_capacity : nms.count, transform, batch.params.clip,
                      summary);
    }
    if (threadIdx.x == 0) batch.summaries[image] = summary;
}

}  // namespace boxwright

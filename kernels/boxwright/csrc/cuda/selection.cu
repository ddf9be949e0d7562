// From each image's candidates to its detections: order, suppress, cap, and go back to the image.
// A block does one image.

#include "ranking.cuh"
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
        if (__ballot_sync(WHOLE_WARP, !finite)) summary.status = TINY_SCALE;
    }
}

extern "C" __global__ void __launch_bounds__(SELECTION_THREADS) select_detections(const __grid_constant__ Batch batch) {
    const index_t image = blockIdx.x;
    const Counts counts = batch.counts[image];
    const bool usable = !counts.non_finite_row && counts.candidates <= batch.candidate_capacity;

    Key* const listed = batch.candidates + image * batch.candidate_capacity;
    Key* const spare = batch.spare + image * batch.candidate_capacity;
    Ranking ranking = batch.params.matrix ? Ranking(spare, counts.decayed, listed)
                                          : Ranking(listed, usable ? counts.candidates : 0, spare);
    Suppressor nms = {batch, image, batch.detections + image * batch.detection_capacity};
    while (ranking.has_more() && !nms.is_done()) {
        const Round round = ranking.next();
        for (unsigned i = 0; i < round.count && !nms.is_done(); i += SELECTION_THREADS) {
            nms.admit(round.keys + i, round.count - i);
        }
    }

    if (threadIdx.x >= WARP) return;
    Summary summary = {int(counts.candidates), 0, nms.count > batch.detection_capacity, SUCCESS, 0};
    if (counts.non_finite_row) {
        summary.status = NON_FINITE_ROW;
        summary.index = batch.rows - counts.non_finite_row;
    } else if (counts.crowded_class) {
        summary.status = CROWDED_CLASS;
        summary.index = batch.classes - counts.crowded_class;
    } else if (counts.huge_row || nms.huge_row >= 0) {
        summary.status = HUGE_BOX;
        summary.index = counts.huge_row ? batch.rows - counts.huge_row : nms.huge_row;
    } else {
        const ImageTransform transform = batch.transforms ? batch.transforms[image] : batch.params.identity_transform();
        move_to_image(nms.kept, summary.truncated ? batch.detection_capacity : nms.count, transform, batch.params.clip,
                      summary);
    }
    if (threadIdx.x == 0) batch.summaries[image] = summary;
}

}  // namespace boxwright

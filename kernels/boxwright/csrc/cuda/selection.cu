// From each image's candidates to its detections: order, suppress, cap, and go back to the image.
// A block does one image.

#include "ranking.cuh"
#include "suppression.cuh"

// One warp moves the `count` boxes into the image, in place, and closes up over those that clipping empties.
__device__ inline void move_to_image(Detection* detections, int count, const ImageTransform& fit, bool clip,
                                     Summary& summary) {
    for (int first = 0; first < count; first += WARP) {
        Detection mine = {};
        bool stays = lane() < count - first, finite = true;
        if (stays) {
            mine = detections[first + lane()];
            mine.box = fit.to_image(mine.box);
            finite = mine.box.within(infinity());
            if (clip) {
                mine.box = fit.clip(mine.box);
                stays = mine.box.has_sides();
            }
        }
        __syncwarp();  // every lane has read its slot before another writes there
        const unsigned staying = __ballot_sync(WHOLE_WARP, stays);
        if (stays) detections[summary.detections + votes_before(staying, lane())] = mine;
        summary.detections += __popc(staying);
        if (__ballot_sync(WHOLE_WARP, !finite)) summary.fault = TINY_SCALE;
    }
}

extern "C" __global__ void __launch_bounds__(TILE) select_detections(const __grid_constant__ Batch batch) {
    const index_t image = blockIdx.x;
    const Counts counts = batch.counts[image];
    const bool usable = !counts.non_finite_row && counts.candidates <= batch.candidate_capacity;

    Key* const listed = batch.candidates + image * batch.candidate_capacity;
    Key* const spare = batch.spare + image * batch.candidate_capacity;
    Ranking ranking = batch.settings.matrix ? Ranking(spare, counts.decayed, listed)
                                            : Ranking(listed, usable ? counts.candidates : 0, spare);
    Suppressor nms = {batch, image, batch.detections + image * batch.detection_capacity};
    while (ranking.has_more() && !nms.is_done()) {
        const Round round = ranking.next();
        for (unsigned at = 0; at < round.count && !nms.is_done(); at += TILE) {
            nms.admit(round.keys + at, round.count - at);
        }
    }

    if (threadIdx.x >= WARP) return;
    Summary summary = {int(counts.candidates), 0, nms.count > batch.detection_capacity, SUCCESS, 0};
    if (counts.non_finite_row) {
        summary.fault = NON_FINITE_ROW, summary.culprit = batch.rows - counts.non_finite_row;
    } else if (counts.crowded_class) {
        summary.fault = CROWDED_CLASS, summary.culprit = batch.classes - counts.crowded_class;
    } else if (counts.huge_row || nms.huge_row >= 0) {
        summary.fault = HUGE_BOX, summary.culprit = counts.huge_row ? batch.rows - counts.huge_row : nms.huge_row;
    } else {
        const ImageTransform fit = batch.fits ? batch.fits[image] : batch.settings.unmoved();
        move_to_image(nms.kept, summary.truncated ? batch.detection_capacity : nms.count, fit, batch.settings.clip,
                      summary);
    }
    if (threadIdx.x == 0) batch.summaries[image] = summary;
}

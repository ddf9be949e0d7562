// From each image's candidates to its detections: order, suppress, cap, and go back to the image.
// It knows nothing of families. A block does one image.

#include "ranking.cuh"
#include "suppression.cuh"

__device__ inline Box in_image(Box box, const Frame& frame) {
    return {
        (box.x1 - frame.pad_left) / frame.scale_x, (box.y1 - frame.pad_top) / frame.scale_y,
        (box.x2 - frame.pad_left) / frame.scale_x, (box.y2 - frame.pad_top) / frame.scale_y,
    };
}

__device__ inline Box clipped(Box box, const Frame& frame) {
    return {
        at_most(at_least(box.x1, 0), frame.width), at_most(at_least(box.y1, 0), frame.height),
        at_most(at_least(box.x2, 0), frame.width), at_most(at_least(box.y2, 0), frame.height),
    };
}

// One warp moves the `count` boxes into the image, in place, and closes up over those that clipping empties.
__device__ inline void place(Detection* detections, int count, const Frame& frame, bool clip, Summary& summary) {
    for (int first = 0; first < count; first += WARP) {
        Detection mine = {};
        bool stays = lane() < count - first, finite = true;
        if (stays) {
            mine = detections[first + lane()];
            mine.box = in_image(mine.box, frame);
            finite = mine.box.within(infinity());
            if (clip) {
                mine.box = clipped(mine.box, frame);
                stays = mine.box.x2 > mine.box.x1 && mine.box.y2 > mine.box.y1;
            }
        }
        __syncwarp();  // every lane has read its slot before another writes there
        const unsigned staying = __ballot_sync(WHOLE_WARP, stays);
        if (stays) detections[summary.detections + votes_before(staying, lane())] = mine;
        summary.detections += __popc(staying);
        if (__ballot_sync(WHOLE_WARP, !finite)) summary.fault = TINY_SCALE;
    }
}

extern "C" __global__ void __launch_bounds__(TILE) select_detections(const __grid_constant__ Job job) {
    const index_t image = blockIdx.x;
    const Tally tally = job.tallies[image];
    const bool usable = !tally.unsound && tally.candidates <= job.candidate_room;

    Key* const listed = job.candidates + image * job.candidate_room;
    Key* const spare = job.spare + image * job.candidate_room;
    Ranking ranking = job.matrix ? Ranking(spare, tally.decayed, listed)
                                 : Ranking(listed, usable ? tally.candidates : 0, spare);
    Suppressor nms = {job, job.boxes + image * job.rows, job.detections + image * job.detection_room};
    while (ranking.has_more() && !nms.is_done()) {
        const Round round = ranking.next();
        for (unsigned at = 0; at < round.count && !nms.is_done(); at += TILE) {
            nms.admit(round.keys + at, round.count - at);
        }
    }

    if (threadIdx.x >= WARP) return;
    Summary summary = {int(tally.candidates), 0, nms.count > job.detection_room, NO_FAULT, 0};
    if (tally.unsound) {
        summary.fault = UNSOUND_ROW, summary.culprit = job.rows - tally.unsound;
    } else if (tally.crowded) {
        summary.fault = CROWDED_CLASS, summary.culprit = job.classes - tally.crowded;
    } else if (tally.huge || nms.huge_row >= 0) {
        summary.fault = HUGE_BOX, summary.culprit = tally.huge ? job.rows - tally.huge : nms.huge_row;
    } else {
        const Frame frame = job.frames ? job.frames[image] : Frame{1, 1, 0, 0, real(job.width), real(job.height)};
        place(nms.kept, summary.truncated ? job.detection_room : nms.count, frame, job.clip, summary);
    }
    if (threadIdx.x == 0) job.summaries[image] = summary;
}

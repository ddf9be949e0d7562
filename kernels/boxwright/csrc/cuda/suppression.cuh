// Greedy or Fast non-maximum suppression for one image, by one block. Candidates come best first, a thread for each.

#include "records.cuh"

constexpr int TILE = 512;  // the threads in the block, as in pipeline.py

// The lanes that are kept, given the earlier lanes that overlap each. Every step settles at least one more lane.
__device__ inline unsigned warp_winners(bool alive, unsigned rivals) {
    unsigned before, winners = 0;
    do {
        before = winners;
        winners = __ballot_sync(WHOLE_WARP, alive && !(rivals & before));
    } while (winners != before);
    return winners;
}

// Every thread has its own copy, and all copies agree.
struct Suppressor {
    const Batch& batch;
    index_t image;
    Detection* kept;  // `detection_capacity` of them
    int count = 0;    // may pass `detection_capacity`, which is how truncation is known
    int huge_row = -1;
    unsigned seen = 0;  // the candidates so far

    // A candidate's fate depends only on better ones, so the rest cannot change the answer.
    __device__ bool is_done() const { return count > batch.detection_capacity || huge_row >= 0; }

    __device__ bool beats(const Shape& shape, int class_id, const Shape& own, int own_class) const {
        return (batch.settings.class_agnostic || class_id == own_class) &&
               batch.settings.overlap_of(own, shape) > real(batch.settings.iou_threshold);
    }

    // In Fast NMS, whether no better candidate overlaps this thread's. Every thread calls it.
    __device__ bool is_unbeaten(bool alive, unsigned pair, const Shape& own) const {
        unsigned* const pairs = batch.seen + image * batch.candidate_capacity;
        if (alive) pairs[seen + threadIdx.x] = pair;
        __syncthreads();
        for (unsigned at = 0; at < seen + threadIdx.x && alive; ++at) {
            const Shape better = batch.shape_of(image, pairs[at] / batch.classes);
            alive = !beats(better, pairs[at] % batch.classes, own, pair % batch.classes);
        }
        return alive;
    }

    // Take the first `TILE` keys, or all if there are fewer. It ends with a barrier.
    __device__ void admit(const Key* keys, unsigned length) {
        __shared__ Box tile_boxes[TILE];
        __shared__ real tile_angles[TILE];
        __shared__ int tile_classes[TILE];
        __shared__ unsigned winners_of[TILE / WARP], huge_of[TILE / WARP];
        const int warp = threadIdx.x / WARP;

        Detection mine = {};
        Shape own = {};
        bool alive = threadIdx.x < length;
        if (alive) {
            const Key key = keys[threadIdx.x];
            const int row = key.pair / batch.classes;
            own = batch.shape_of(image, row);
            mine = {own.box, key.score(), int(key.pair % batch.classes), row};
        }
        tile_boxes[threadIdx.x] = own.box, tile_angles[threadIdx.x] = own.angle,
        tile_classes[threadIdx.x] = mine.class_id;
        const unsigned huge = __ballot_sync(WHOLE_WARP, !mine.box.within(real(batch.settings.largest_coordinate)));
        __syncwarp();  // other warps read these only after the first turn's barrier
        const auto loses_to = [&](int at) {
            return beats({tile_boxes[at], tile_angles[at]}, tile_classes[at], own, mine.class_id);
        };

        // All warps at once: against the earlier tiles' winners, and against the warp's own earlier lanes.
        unsigned rivals = 0;
        if (batch.settings.greedy) {
            for (int at = 0; at < count && alive; ++at) {
                const Detection other = kept[at];
                alive = !beats({other.box, batch.angle_of(image, other.row)}, other.class_id, own, mine.class_id);
            }
            for (int other = 0; other < lane() && alive; ++other) {
                rivals |= unsigned(loses_to(warp * WARP + other)) << other;
            }
        } else if (batch.settings.fast) {
            alive = is_unbeaten(alive, mine.row * batch.classes + mine.class_id, own);
            seen += length < TILE ? length : TILE;
        }

        // The warps take turns to settle their lanes, and all later warps then test against the winners.
        for (int turn = 0; turn < TILE / WARP && turn * WARP < length && !is_done(); ++turn) {
            if (warp == turn) {
                const unsigned winners = warp_winners(alive, rivals);
                const int slot = count + votes_before(winners, lane());
                if (winners >> lane() & 1 && slot < batch.detection_capacity) kept[slot] = mine;
                if (lane() == 0) winners_of[turn] = winners, huge_of[turn] = huge;
            }
            __syncthreads();
            const unsigned winners = winners_of[turn];
            for (unsigned left = batch.settings.greedy && warp > turn ? winners : 0; left && alive; left &= left - 1) {
                alive = !loses_to(turn * WARP + __ffs(left) - 1);
            }
            if (const int first = __ffs(huge_of[turn]) - 1; first >= 0) {
                const bool matters = count + votes_before(winners, first) <= batch.detection_capacity;
                if (matters) huge_row = keys[turn * WARP + first].pair / batch.classes;
            }
            count += __popc(winners);
        }
        __syncthreads();
    }
};

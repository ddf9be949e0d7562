// The kernels that read heads, compiled with each family's `Model` and `read_row`. pipeline.py launches them.
//
// The images share the blocks equally. Lists are filled through atomics, in no particular order. The compiler
// merges a warp's additions to one counter into a single atomic.

#include "scores.cuh"

// Shares an image's items among its warps.
struct Share {
    int image;
    unsigned first, step;

    __device__ explicit Share(const Job& job) {
        const unsigned image_blocks = gridDim.x / job.images, warps = blockDim.x / WARP;
        image = blockIdx.x / image_blocks;
        first = blockIdx.x % image_blocks * warps + threadIdx.x / WARP;
        step = image_blocks * warps;
    }
};

// A thread for each row: list those whose bound reaches the gate, or is a NaN.
extern "C" __global__ void gate(const __grid_constant__ Model model, const __grid_constant__ Job job) {
    const Share share(job);
    const int image = share.image, row = share.first * WARP + lane();
    if (row >= job.rows) return;
    const Row read = read_row(model, image, row);
    if (read.classes.absent || read.bound < real(job.gate)) return;
    job.survivors[index_t(image) * job.rows + atomicAdd(&job.tallies[image].survivors, 1u)] = row;
}

// A warp for each survivor: decode its box, check it, and list its candidates.
extern "C" __global__ void decode(const __grid_constant__ Model model, const __grid_constant__ Job job) {
    const Share share(job);
    const index_t image = share.image;
    Tally& tally = job.tallies[image];
    for (unsigned at = share.first, count = tally.survivors; at < count; at += share.step) {
        const int number = job.survivors[image * job.rows + at];
        const Row row = read_row(model, share.image, number);
        const Scores scores(row, job.classes);
        int best = row.only_class;  // or -1, if all are eligible
        if (best < 0 && !job.multi_label) best = best_class(row.classes, job.classes, job.background).index;
        if (lane() == 0) job.boxes[image * job.rows + number] = row.box;

        for (int c = lane(); c < job.classes; c += WARP) {
            const real score = scores.of(row.classes[c]);
            if (!(score < infinity())) atomicMax(&tally.unsound, unsigned(job.rows - number));
            const bool eligible = best < 0 ? c != job.background : c == best;
            if (eligible && score >= job.threshold_of(c)) {
                const unsigned slot = atomicAdd(&tally.candidates, 1u);
                if (slot >= job.candidate_room) continue;  // the host sees the count, and comes back with more room
                job.candidates[image * job.candidate_room + slot] = Key::of(score, number * job.classes + c);
            }
        }
    }
}

// A warp for each detection, after selection.cu.
extern "C" __global__ void score_classes(const __grid_constant__ Model model, const __grid_constant__ Job job) {
    const Share share(job);
    for (unsigned at = share.first, count = job.summaries[share.image].detections; at < count; at += share.step) {
        const index_t slot = index_t(share.image) * job.detection_room + at;
        const Row row = read_row(model, share.image, job.detections[slot].row);
        const Scores scores(row, job.classes);
        real* const output = job.class_scores + slot * job.classes;
        for (int c = lane(); c < job.classes; c += WARP) output[c] = row.has(c) ? scores.of(row.classes[c]) : 0;
    }
}

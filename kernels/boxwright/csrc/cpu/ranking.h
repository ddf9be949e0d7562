// Hand out candidates from the best down. They are dealt into buckets by score, and a bucket is sorted only when its
// turn comes, since NMS usually stops long before the last.

#pragma once

#include "decoder.h"

namespace boxwright {

class Ranking {
    static constexpr size_t FEW = 16;
    static constexpr size_t MAX_BUCKETS = 1 << 16;

    Buffer<Candidate> dealt;
    Buffer<size_t> ends;  // of each bucket
    size_t taken = 0;
    size_t sorted = 0;
    size_t bucket = 0;

    __attribute__((noinline)) void sort_more() {
        const size_t start = sorted;
        while (sorted < std::min(start + FEW, dealt.size()) && ends[bucket] - sorted <= FEW) sorted = ends[bucket++];
        if (sorted == start) {
            sorted = ends[bucket++];
            return std::sort(&dealt[start], dealt.begin() + sorted);
        }
        // Small buckets go together, since an insertion sort moves nothing out of its own.
        for (size_t next = start + 1; next < sorted; ++next) {
            const Candidate moving = dealt[next];
            size_t i = next;
            for (; i > start && moving < dealt[i - 1]; --i) dealt[i] = dealt[i - 1];
            dealt[i] = moving;
        }
    }

public:
    void start(const Buffer<Candidate>& candidates) {
        taken = 0;
        sorted = 0;
        bucket = 0;
        dealt.resize(candidates.size());
        if (!dealt.size()) return;
        bits_t best = ~bits_t(0);
        bits_t worst = 0;
        for (const Candidate& candidate : candidates) {
            best = std::min(best, candidate.sort_key);
            worst = std::max(worst, candidate.sort_key);
        }
        int shift = 0;
        while ((worst - best) >> shift > std::min(candidates.size(), MAX_BUCKETS)) ++shift;
        ends.assign(((worst - best) >> shift) + 1, 0);
        for (const Candidate& candidate : candidates) ++ends[(candidate.sort_key - best) >> shift];
        size_t total = 0;
        for (size_t& end : ends) total += std::exchange(end, total);  // its start, until the bucket is filled
        for (const Candidate& candidate : candidates) dealt[ends[(candidate.sort_key - best) >> shift]++] = candidate;
    }

    // A candidate that is roughly `ahead` places on, so that its memory can be prefetched. There must be candidates.
    const Candidate& peek(size_t ahead) const { return dealt[std::min(taken + ahead, dealt.size() - 1)]; }

    // Null after the last.
    const Candidate* next() {
        if (taken == dealt.size()) return nullptr;
        if (taken == sorted) sort_more();
        return &dealt[taken++];
    }
};

}  // namespace boxwright

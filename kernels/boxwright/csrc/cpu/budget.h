// Stop a call that has used up its request's budget.

#pragma once

#include <ctime>

#include "core.h"

namespace boxwright {

class BudgetMeter {
    static constexpr unsigned STEPS_BETWEEN_CLOCKS = 1024;  // reading the clock is a system call

    const double max_nms_pairs;
    const double deadline;
    unsigned steps = 0;

    static double thread_seconds() {
        timespec now;
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
        return double(now.tv_sec) + 1e-9 * double(now.tv_nsec);
    }

public:
    explicit BudgetMeter(const Budget& budget)
        : max_nms_pairs(budget.nms_pairs),
          deadline(budget.seconds + (std::isfinite(budget.seconds) ? thread_seconds() : 0)) {}

    // Count slow work, so that the clock is read sooner.
    void add_steps(unsigned count) { steps += count; }

    // Call it for each candidate or block of rows, with the number of pairs that NMS has compared so far.
    bool is_spent(index_t nms_pairs) {
        if (nms_pairs > max_nms_pairs) return true;
        if (++steps < STEPS_BETWEEN_CLOCKS) return false;
        steps = 0;
        return std::isfinite(deadline) && thread_seconds() > deadline;
    }
};

}  // namespace boxwright

// `box_coder`. A tile of priors is read once, and then meets each row of targets in turn.

#include "core.h"

#include "../common/box_coder.h"
#include "gather.h"

namespace {

// Four values for each of `count` priors, as `[4, count]`.
struct Quads {
    alignas(32) real values[4 * MOST_TILE_ROWS];
    int count;

    Quads(const View& view, const char* first, index_t step, int count) : count(count) {
        const char* firsts[MOST_TILE_ROWS] = {};
        for (int at = 0; at < count; ++at) firsts[at] = first + at * step;
        gather(view, firsts, count, 4, values);
    }

    Pair along(int axis, int at) const { return {values[axis * count + at], values[(2 + axis) * count + at]}; }
};

template <bool ENCODES>
bool code_tile(const BoxCoderProblem& problem, index_t first, int count) {
    const Quads priors(problem.priors, problem.priors.at(first).first, problem.priors.steps[0], count);
    const Quads variances(problem.variances, problem.variances.at(first).first, problem.variances.steps[0], count);
    const real offset = problem.offset;
    int is_finite = true;
    for (index_t row = 0; row < problem.rows; ++row) {
        const Quads targets(problem.targets, problem.targets.at(row, first).first, problem.targets.steps[1], count);
        alignas(32) real results[4][MOST_TILE_ROWS];
        for (int axis = 0; axis < 2; ++axis) {
            for (int at = 0; at < count; ++at) {
                const PriorAxis prior(priors.along(axis, at), variances.along(axis, at), offset);
                const Pair target = targets.along(axis, at),
                           result = ENCODES ? prior.encode(target) : prior.decode(target);
                results[axis][at] = result.first, results[2 + axis][at] = result.second;
                is_finite &= int(fabs(result.first) < infinity()) & int(fabs(result.second) < infinity());
            }
        }
        real* const output = problem.output + 4 * (row * problem.row_step + first * problem.prior_step);
        const auto write = [&](index_t step) {
            for (int at = 0; at < count; ++at) {
                for (int corner = 0; corner < 4; ++corner) output[4 * step * at + corner] = results[corner][at];
            }
        };
        problem.prior_step == 1 ? write(1) : write(problem.prior_step);  // a known step lets it shuffle whole vectors
    }
    return is_finite;
}

}  // namespace

bool box_coder(const BoxCoderProblem& problem) {
    bool is_finite = true;
    for (index_t first = 0; first < problem.num_priors; first += MOST_TILE_ROWS) {
        const int count = int(std::min<index_t>(MOST_TILE_ROWS, problem.num_priors - first));
        is_finite &= vectorised([&] {
            return problem.encodes ? code_tile<true>(problem, first, count) : code_tile<false>(problem, first, count);
        });
    }
    return is_finite;
}

// `detect` and `nms`: gate, decode, order, suppress, and go back to the image.

#include <ctime>

#include "box_index.h"
#include "core.h"
#include "decoder.h"
#include "score_filter.h"
#include "ranking.h"

namespace boxwright {

// A box that NMS has put in the index, by its number there.
struct Rival {
    int filtered_row, group;
    real most;  // in Matrix NMS, its largest overlap with a box better still
};

struct Workspace::Buffers {
    ScoreFilter score_filter;
    Buffer<int> passing;
    Buffer<real> tile_room;
    Buffer<FilteredRow> filtered_rows;
    Buffer<real> angles;  // of the filtered rows, if they are rotated
    Buffer<Rival> rivals;
    Buffer<Candidate> candidates;
    Ranking ranking;
    BoxIndex index;
    Selection selection;
};

namespace {

constexpr size_t MOST_KEPT_BYTES = 16 << 20;
thread_local std::unique_ptr<Workspace::Buffers> idle_buffers;

constexpr int TILE_VALUES = 6 * 1024;  // so that a tile stays in the processor's first cache

constexpr unsigned STEPS_BETWEEN_CLOCKS = 1024;

double thread_seconds() {
    timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return double(now.tv_sec) + 1e-9 * double(now.tv_nsec);
}

// Takes a call's images in turn.
class Selector {
    const Model& model;
    const SelectionParams& params;
    const Budget budget;
    const double deadline = budget.seconds + (std::isfinite(budget.seconds) ? thread_seconds() : 0);
    ScoreFilter& score_filter;
    Buffer<int>& passing;
    Buffer<real>& tile_room;
    Buffer<FilteredRow>& filtered_rows;
    Buffer<real>& angles;
    Buffer<Rival>& rivals;
    Buffer<Candidate>& candidates;
    Ranking& ranking;
    BoxIndex& index;
    Selection& selection;

    int image = 0;
    unsigned steps = 0;
    Summary summary = {};

    bool fail(Status status, int index = 0) {
        summary.status = status;
        summary.index = index;
        return false;
    }

    // Call it for each candidate or tile.
    bool is_over_budget() {
        if (index.pairs() > budget.nms_pairs) return true;
        if (++steps < STEPS_BETWEEN_CLOCKS) return false;
        steps = 0;
        return std::isfinite(deadline) && thread_seconds() > deadline;
    }

    int num_groups() const { return params.class_agnostic ? 1 : model.num_classes; }
    int group_of(int class_id) const { return params.class_agnostic ? 0 : class_id; }
    bool is_huge(const FilteredRow& filtered_row) const {
        return !filtered_row.box().within(real(params.max_coordinate));
    }

    // Returns how many of the level's rows go in a tile.
    int make_tile_room(const Level& level, size_t rows) {
        const int channels = std::max(level.box.count, level.classes.count);
        const int fitting = TILE_VALUES / channels;
        const int most = std::clamp(fitting / 8 * 8, 1, MAX_BLOCK_ROWS);
        tile_room.resize(std::min<size_t>(most, rows) * channels);
        return most;
    }

    bool list_candidates() {
        size_t ends[MAX_HEADS];
        passing.resize(0);
        candidates.resize(0);
        for (int i = 0; i < model.num_levels; ++i) {
            score_filter.scan(model, model.levels[i], image, real(params.filter_bound), passing);
            ends[i] = passing.size();
        }
        const index_t most = index_t(passing.size()) * (params.multi_label ? model.levels[0].classes.count : 1);
        selection.max_candidates = std::max(selection.max_candidates, most);
        if (most > budget.candidates) return fail(OVER_BUDGET);

        filtered_rows.resize(passing.size());
        angles.resize(params.is_rotated ? passing.size() : 0);
        size_t first = 0;
        for (int i = 0; i < model.num_levels; ++i) {
            const Level& level = model.levels[i];
            for (const size_t tile_rows = make_tile_room(level, ends[i] - first); first < ends[i];) {
                const int count = int(std::min(tile_rows, ends[i] - first));
                const int faulty_row = vectorized([&] {
                    RowBlock block(model, level, image, &passing[first], count, tile_room.begin());
                    block.decode_boxes(&filtered_rows[first]);
                    if (params.is_rotated) block.rotate_boxes(&filtered_rows[first], &angles[first]);
                    block.list_candidates(params, int(first), candidates);
                    return block.first_invalid_row();
                });
                if (faulty_row >= 0) return fail(NON_FINITE_ROW, faulty_row);
                if (is_over_budget()) return fail(OVER_BUDGET);
                first += count;
            }
        }
        return true;
    }

    Shape shape_of(int filtered_row) const {
        return {filtered_rows[filtered_row].box(), params.is_rotated ? angles[filtered_row] : 0};
    }

    // What the index holds of a candidate, if it is to find overlaps above `threshold`.
    Box bounds_of(const Candidate& one, real threshold) const {
        if (params.is_plain_iou()) return filtered_rows[one.filtered_row].box();
        return is_huge(filtered_rows[one.filtered_row])
                   ? Box{}
                   : reach_of(params.overlap, threshold, shape_of(one.filtered_row));
    }

    void start_index(size_t most, real threshold) {
        index.prepare([&](const Candidate& one) { return bounds_of(one, threshold); }, candidates, most, num_groups());
        rivals.resize(0);
    }

    // Call `visit(rival, overlap)` for the rivals that may overlap a candidate above `threshold`, until it returns
    // true.
    template <class Visit>
    bool search_rivals(const Candidate& one, const Box& bounds, real threshold, Visit visit) {
        const Shape shape = shape_of(one.filtered_row);
        const int group = group_of(one.class_id);
        return index.search(group, bounds, params.is_plain_iou() ? threshold : 0, [&](int item, const Box&) {
            const Rival& rival = rivals[item];
            steps += !params.is_plain_iou();
            return rival.group == group && visit(rival, params.overlap_of(shape, shape_of(rival.filtered_row)));
        });
    }

    void add_rival(const Candidate& one, const Box& bounds, real most = 0) {
        index.insert(group_of(one.class_id), bounds, int(rivals.size()));
        rivals.push_back({one.filtered_row, group_of(one.class_id), most});
    }

    // Whether a candidate gets past greedy NMS of axis-aligned boxes, which needs nothing but the index.
    bool admit_plainly(const Candidate& one, real threshold) {
        const Candidate& soon = ranking.peek(3);
        __builtin_prefetch(&filtered_rows[ranking.peek(12).filtered_row]);
        index.prefetch(group_of(soon.class_id), filtered_rows[soon.filtered_row].box());
        const Box box = filtered_rows[one.filtered_row].box();
        const int group = group_of(one.class_id);
        const auto beats = [&](int its_group, const Box& kept) {
            return its_group == group && box.iou(kept) > threshold;
        };
        if (index.search(group, box, threshold, beats)) return false;
        index.insert(group, box, group);
        return true;
    }

    // Whether a candidate gets past greedy or Fast NMS, by any overlap.
    __attribute__((noinline)) bool admit(const Candidate& one, real threshold) {
        const Box bounds = bounds_of(one, threshold);
        const auto beats = [&](const Rival&, real overlap) { return overlap > threshold; };
        const bool is_beaten = search_rivals(one, bounds, threshold, beats);
        if (!is_beaten || params.fast) add_rival(one, bounds);
        return !is_beaten;
    }

    // Matrix NMS: lower the candidates' scores, and keep those that still reach their thresholds.
    bool decay_scores() {
        Buffer<unsigned> sizes;
        sizes.assign(num_groups(), 0);
        int first_huge = int(filtered_rows.size());
        for (const Candidate& one : candidates) {
            ++sizes[group_of(one.class_id)];
            if (is_huge(filtered_rows[one.filtered_row])) first_huge = std::min(first_huge, one.filtered_row);
        }
        for (int group = 0; group < num_groups(); ++group) {
            if (sizes[group] > MAX_MATRIX_CANDIDATES) return fail(CROWDED_CLASS, group);
        }
        if (first_huge < int(filtered_rows.size())) return fail(HUGE_BOX, filtered_rows[first_huge].row);

        start_index(candidates.size(), 0);
        ranking.start(candidates);
        candidates.resize(0);
        while (const Candidate* next = ranking.next()) {
            const Box bounds = bounds_of(*next, 0);
            real most = 0;
            real factor = 1;
            search_rivals(*next, bounds, 0, [&](const Rival& rival, real overlap) {
                most = at_least(most, overlap);
                factor = at_most(factor, decay_factor(overlap, rival.most));
                return false;
            });
            if (is_over_budget()) return fail(OVER_BUDGET);
            add_rival(*next, bounds, most);
            const real score = score_of(next->sort_key) * factor;
            if (score >= params.threshold_of(next->class_id)) {
                candidates.push_back({sort_key_of(score), next->filtered_row, next->class_id});
            }
        }
        return true;
    }

    // A candidate's fate depends only on better ones, so this stops at one more than `max_detections`.
    bool keep_best() {
        if (!candidates.size()) return true;
        ranking.start(candidates);
        const real threshold = real(params.iou_threshold);
        const bool suppresses = params.greedy || params.fast;
        const bool is_plain_iou = params.greedy && params.is_plain_iou();
        if (suppresses) start_index(params.fast ? candidates.size() : params.max_detections, threshold);
        selection.detections.reserve_more(std::min<size_t>(candidates.size(), params.max_detections));
        while (const Candidate* next = ranking.next()) {
            const FilteredRow& filtered_row = filtered_rows[next->filtered_row];
            const Box box = filtered_row.box();
            if (is_huge(filtered_row)) return fail(HUGE_BOX, filtered_row.row);
            if (suppresses) {
                const bool is_kept = is_plain_iou ? admit_plainly(*next, threshold) : admit(*next, threshold);
                if (is_over_budget()) return fail(OVER_BUDGET);
                if (!is_kept) continue;
            }
            if ((summary.truncated = summary.detections == params.max_detections)) break;
            selection.detections.push_back({box, score_of(next->sort_key), next->class_id, filtered_row.row});
            ++summary.detections;
        }
        return true;
    }

    bool move_to_image(const ImageTransform& transform, bool is_moved) {
        Detection* const first = selection.detections.end() - summary.detections;
        int count = 0;
        for (int i = 0; i < summary.detections; ++i) {
            Detection one = first[i];
            if (is_moved) one.box = transform.to_image(one.box);
            if (!one.box.within(infinity())) return fail(TINY_SCALE);
            if (params.clip) one.box = transform.clip(one.box);
            first[count] = one;
            count += !params.clip || one.box.has_sides();
        }
        selection.detections.resize(selection.detections.size() - (summary.detections - count));
        summary.detections = count;
        return true;
    }

    void score_classes() {
        for (const Detection* one = selection.detections.end() - summary.detections; one < selection.detections.end();
             ++one) {
            const Level& level = model.level_of(one->row);
            const int row = one->row - level.first_row;
            make_tile_room(level, 1);
            RowBlock block(model, level, image, &row, 1, tile_room.begin());
            block.write_class_scores(selection.class_scores.reserve_more(model.num_classes));
            selection.class_scores.keep(model.num_classes);
        }
    }

public:
    Selector(const Model& model, const SelectionParams& params, Budget budget, Workspace::Buffers& own)
        : model(model),
          params(params),
          budget(budget),
          score_filter(own.score_filter),
          passing(own.passing),
          tile_room(own.tile_room),
          filtered_rows(own.filtered_rows),
          angles(own.angles),
          rivals(own.rivals),
          candidates(own.candidates),
          ranking(own.ranking),
          index(own.index),
          selection(own.selection) {
        selection.summaries.resize(0);
        selection.detections.resize(0);
        selection.class_scores.resize(0);
        selection.max_candidates = selection.nms_pairs = index.pairs() = 0;
    }

    // Returns false if the image has a fault.
    bool select(int number, const double* transform) {
        image = number;
        summary = {};
        bool is_sound = list_candidates();
        if (is_sound && params.matrix && candidates.size()) is_sound = vectorized([&] { return decay_scores(); });
        is_sound = is_sound && vectorized([&] { return keep_best(); });
        if (is_sound && transform) {
            is_sound = move_to_image({real(transform[0]), real(transform[1]), real(transform[2]), real(transform[3]),
                                      real(transform[4]), real(transform[5])},
                                     true);
        } else if (is_sound && params.clip) {
            is_sound = move_to_image(params.identity_transform(), false);
        }
        if (is_sound && params.return_class_scores) score_classes();
        selection.nms_pairs = index.pairs();
        selection.summaries.push_back(summary);
        return is_sound;
    }
};

}  // namespace

Workspace::Workspace() : buffers(idle_buffers ? std::move(idle_buffers) : std::make_unique<Buffers>()) {}

Workspace::~Workspace() {
    if (buffer_bytes <= MOST_KEPT_BYTES) idle_buffers = std::move(buffers);
}

const Selection& Workspace::select_rows(const Model& model, const SelectionParams& params, int images,
                                        const double* transforms, Budget budget) {
    Selector selector(model, params, budget, *buffers);
    for (int image = 0; image < images; ++image) {
        if (!selector.select(image, transforms ? transforms + index_t(6) * image : nullptr)) break;
    }
    return buffers->selection;
}

void filter_rows(const Model& model, const Level& level, int images, real bound, Buffer<int>& numbers) {
    ScoreFilter score_filter;
    for (int image = 0; image < images; ++image) {
        const size_t first = numbers.size();
        score_filter.scan(model, level, image, bound, numbers);
        for (size_t i = first; i < numbers.size(); ++i) numbers[i] += image * model.heads[level.box.head].rows();
    }
}

}  // namespace boxwright

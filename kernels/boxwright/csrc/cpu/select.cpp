// `detect` and `nms`: gate, decode, order, suppress, and go back to the image.

#include <ctime>

#include "box_index.h"
#include "core.h"
#include "decoder.h"
#include "gate.h"
#include "ranking.h"

// A box that NMS has put in the index, by its number there.
struct Rival {
    int survivor, group;
    real most;  // in Matrix NMS, its largest overlap with a box better still
};

struct Workspace::Buffers {
    Gate gate;
    Buffer<int> passing;
    Buffer<real> tile_room;
    Buffer<Survivor> survivors;
    Buffer<real> angles;  // of the survivors, if they are turned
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
    const Settings& settings;
    const Budget budget;
    const double deadline = budget.seconds + (std::isfinite(budget.seconds) ? thread_seconds() : 0);
    Gate& gate;
    Buffer<int>& passing;
    Buffer<real>& tile_room;
    Buffer<Survivor>& survivors;
    Buffer<real>& angles;
    Buffer<Rival>& rivals;
    Buffer<Candidate>& candidates;
    Ranking& ranking;
    BoxIndex& index;
    Selection& selection;

    int image = 0;
    unsigned steps = 0;
    Summary summary = {};

    bool fail(Status fault, int culprit = 0) {
        summary.fault = fault, summary.culprit = culprit;
        return false;
    }

    // Call it for each candidate or tile.
    bool is_over_budget() {
        if (index.pairs() > budget.nms_pairs) return true;
        if (++steps < STEPS_BETWEEN_CLOCKS) return false;
        steps = 0;
        return std::isfinite(deadline) && thread_seconds() > deadline;
    }

    int num_groups() const { return settings.class_agnostic ? 1 : model.num_classes; }
    int group_of(int class_id) const { return settings.class_agnostic ? 0 : class_id; }
    bool is_huge(const Survivor& survivor) const { return !survivor.box().within(real(settings.largest_coordinate)); }

    // Returns how many of the level's rows go in a tile.
    int make_tile_room(const Level& level, size_t rows) {
        const int channels = std::max(level.box.count, level.classes.count), fitting = TILE_VALUES / channels;
        const int most = std::clamp(fitting / 8 * 8, 1, MOST_TILE_ROWS);
        tile_room.resize(std::min<size_t>(most, rows) * channels);
        return most;
    }

    bool list_candidates() {
        size_t ends[MAX_HEADS];
        passing.resize(0), candidates.resize(0);
        for (int at = 0; at < model.num_levels; ++at) {
            gate.scan(model, model.levels[at], image, real(settings.gate), passing);
            ends[at] = passing.size();
        }
        const index_t most = index_t(passing.size()) * (settings.multi_label ? model.levels[0].classes.count : 1);
        selection.most_candidates = std::max(selection.most_candidates, most);
        if (most > budget.candidates) return fail(OVER_BUDGET);

        survivors.resize(passing.size()), angles.resize(settings.is_rotated ? passing.size() : 0);
        size_t first = 0;
        for (int at = 0; at < model.num_levels; ++at) {
            const Level& level = model.levels[at];
            for (const size_t tile_rows = make_tile_room(level, ends[at] - first); first < ends[at];) {
                const int count = int(std::min(tile_rows, ends[at] - first));
                const int faulty_row = vectorised([&] {
                    Tile tile(model, level, image, &passing[first], count, tile_room.begin());
                    tile.decode_boxes(&survivors[first]);
                    if (settings.is_rotated) tile.turn_boxes(&survivors[first], &angles[first]);
                    tile.list_candidates(settings, int(first), candidates);
                    return tile.first_faulty_row();
                });
                if (faulty_row >= 0) return fail(NON_FINITE_ROW, faulty_row);
                if (is_over_budget()) return fail(OVER_BUDGET);
                first += count;
            }
        }
        return true;
    }

    Shape shape_of(int survivor) const {
        return {survivors[survivor].box(), settings.is_rotated ? angles[survivor] : 0};
    }

    // What the index holds of a candidate, if it is to find overlaps above `threshold`.
    Box bounds_of(const Candidate& one, real threshold) const {
        if (settings.is_plain()) return survivors[one.survivor].box();
        return is_huge(survivors[one.survivor]) ? Box{} : reach_of(settings.overlap, threshold, shape_of(one.survivor));
    }

    void start_index(size_t most, real threshold) {
        index.prepare([&](const Candidate& one) { return bounds_of(one, threshold); }, candidates, most, num_groups());
        rivals.resize(0);
    }

    // Call `visit(rival, overlap)` for the rivals that may overlap a candidate above `threshold`, until it returns
    // true.
    template <class Visit>
    bool search_rivals(const Candidate& one, const Box& bounds, real threshold, Visit visit) {
        const Shape shape = shape_of(one.survivor);
        const int group = group_of(one.class_id);
        return index.search(group, bounds, settings.is_plain() ? threshold : 0, [&](int item, const Box&) {
            const Rival& rival = rivals[item];
            steps += !settings.is_plain();
            return rival.group == group && visit(rival, settings.overlap_of(shape, shape_of(rival.survivor)));
        });
    }

    void add_rival(const Candidate& one, const Box& bounds, real most = 0) {
        index.insert(group_of(one.class_id), bounds, int(rivals.size()));
        rivals.push_back({one.survivor, group_of(one.class_id), most});
    }

    // Whether a candidate gets past greedy NMS of upright boxes, which needs nothing but the index.
    bool admit_plainly(const Candidate& one, real threshold) {
        const Candidate& soon = ranking.peek(3);
        __builtin_prefetch(&survivors[ranking.peek(12).survivor]);
        index.prefetch(group_of(soon.class_id), survivors[soon.survivor].box());
        const Box box = survivors[one.survivor].box();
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
        if (!is_beaten || settings.fast) add_rival(one, bounds);
        return !is_beaten;
    }

    // Matrix NMS: lower the candidates' scores, and keep those that still reach their thresholds.
    bool decay_scores() {
        Buffer<unsigned> sizes;
        sizes.assign(num_groups(), 0);
        int first_huge = int(survivors.size());
        for (const Candidate& one : candidates) {
            ++sizes[group_of(one.class_id)];
            if (is_huge(survivors[one.survivor])) first_huge = std::min(first_huge, one.survivor);
        }
        for (int group = 0; group < num_groups(); ++group) {
            if (sizes[group] > MAX_MATRIX_CANDIDATES) return fail(CROWDED_CLASS, group);
        }
        if (first_huge < int(survivors.size())) return fail(HUGE_BOX, survivors[first_huge].row);

        start_index(candidates.size(), 0);
        ranking.start(candidates), candidates.resize(0);
        while (const Candidate* next = ranking.next()) {
            const Box bounds = bounds_of(*next, 0);
            real most = 0, factor = 1;
            search_rivals(*next, bounds, 0, [&](const Rival& rival, real overlap) {
                most = at_least(most, overlap), factor = at_most(factor, decay_factor(overlap, rival.most));
                return false;
            });
            if (is_over_budget()) return fail(OVER_BUDGET);
            add_rival(*next, bounds, most);
            const real score = score_of(next->sort_key) * factor;
            if (score >= settings.threshold_of(next->class_id)) {
                candidates.push_back({sort_key_of(score), next->survivor, next->class_id});
            }
        }
        return true;
    }

    // A candidate's fate depends only on better ones, so this stops at one more than `max_detections`.
    bool keep_best() {
        if (!candidates.size()) return true;
        ranking.start(candidates);
        const real threshold = real(settings.iou_threshold);
        const bool suppresses = settings.greedy || settings.fast, is_plain = settings.greedy && settings.is_plain();
        if (suppresses) start_index(settings.fast ? candidates.size() : settings.max_detections, threshold);
        selection.detections.room_for(std::min<size_t>(candidates.size(), settings.max_detections));
        while (const Candidate* next = ranking.next()) {
            const Survivor& survivor = survivors[next->survivor];
            const Box box = survivor.box();
            if (is_huge(survivor)) return fail(HUGE_BOX, survivor.row);
            if (suppresses) {
                const bool is_kept = is_plain ? admit_plainly(*next, threshold) : admit(*next, threshold);
                if (is_over_budget()) return fail(OVER_BUDGET);
                if (!is_kept) continue;
            }
            if ((summary.truncated = summary.detections == settings.max_detections)) break;
            selection.detections.push_back({box, score_of(next->sort_key), next->class_id, survivor.row});
            ++summary.detections;
        }
        return true;
    }

    bool move_to_image(const ImageTransform& fit, bool is_moved) {
        Detection* const first = selection.detections.end() - summary.detections;
        int count = 0;
        for (int at = 0; at < summary.detections; ++at) {
            Detection one = first[at];
            if (is_moved) one.box = fit.to_image(one.box);
            if (!one.box.within(infinity())) return fail(TINY_SCALE);
            if (settings.clip) one.box = fit.clip(one.box);
            first[count] = one;
            count += !settings.clip || one.box.has_sides();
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
            Tile tile(model, level, image, &row, 1, tile_room.begin());
            tile.write_class_scores(selection.class_scores.room_for(model.num_classes));
            selection.class_scores.keep(model.num_classes);
        }
    }

public:
    Selector(const Model& model, const Settings& settings, Budget budget, Workspace::Buffers& own)
        : model(model),
          settings(settings),
          budget(budget),
          gate(own.gate),
          passing(own.passing),
          tile_room(own.tile_room),
          survivors(own.survivors),
          angles(own.angles),
          rivals(own.rivals),
          candidates(own.candidates),
          ranking(own.ranking),
          index(own.index),
          selection(own.selection) {
        selection.summaries.resize(0), selection.detections.resize(0), selection.class_scores.resize(0);
        selection.most_candidates = selection.nms_pairs = index.pairs() = 0;
    }

    // Returns false if the image has a fault.
    bool select(int number, const double* fit) {
        image = number, summary = {};
        bool is_sound = list_candidates();
        if (is_sound && settings.matrix && candidates.size()) is_sound = vectorised([&] { return decay_scores(); });
        is_sound = is_sound && vectorised([&] { return keep_best(); });
        if (is_sound && fit) {
            is_sound = move_to_image(
                {real(fit[0]), real(fit[1]), real(fit[2]), real(fit[3]), real(fit[4]), real(fit[5])}, true);
        } else if (is_sound && settings.clip) {
            is_sound = move_to_image(settings.unmoved(), false);
        }
        if (is_sound && settings.return_class_scores) score_classes();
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

const Selection& Workspace::select_rows(const Model& model, const Settings& settings, int images, const double* fits,
                                        Budget budget) {
    Selector selector(model, settings, budget, *buffers);
    for (int image = 0; image < images; ++image) {
        if (!selector.select(image, fits ? fits + index_t(6) * image : nullptr)) break;
    }
    return buffers->selection;
}

void gate_rows(const Model& model, const Level& level, int images, real bound, Buffer<int>& numbers) {
    Gate gate;
    for (int image = 0; image < images; ++image) {
        const size_t first = numbers.size();
        gate.scan(model, level, image, bound, numbers);
        for (size_t at = first; at < numbers.size(); ++at) numbers[at] += image * model.heads[level.box.head].rows();
    }
}

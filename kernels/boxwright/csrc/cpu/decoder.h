// The decoder: from the rows that pass the gate to their boxes and candidates, a tile of rows at a time.

#pragma once

#include "prelude.h"

#include "../common/plan.h"
#include "buffer.h"
#include "gather.h"

// A row that passed the gate.
struct Survivor {
    real x1, y1, x2, y2;
    int row;

    Box box() const { return {x1, y1, x2, y2}; }
};

// A survivor with one of its classes. The lowest has the best score, then the lowest row, then the lowest class.
struct Candidate {
    bits_t sort_key;
    int survivor, class_id;

    bool operator<(const Candidate& other) const {
        if (sort_key != other.sort_key) return sort_key < other.sort_key;
        return survivor != other.survivor ? survivor < other.survivor : class_id < other.class_id;
    }
};

// Up to MOST_TILE_ROWS rows of one level of one image.
class Tile {
    template <class T>
    using ForEachRow = T[MOST_TILE_ROWS];

    const Model& model;
    const Level& level;
    const int image, *const rows, count;
    real* const __restrict values;  // [channels, count]: the span that was read last

    alignas(32) ForEachRow<real> confidences, tops, totals;
    alignas(32) ForEachRow<int> class_ids, is_faulty = {};

    real* channel(index_t c) const { return values + c * count; }

    void read(const Span& span, real* tile) const {
        const Head& head = model.heads[span.head];
        ForEachRow<const char*> firsts;
        if (!head.is_sparse && head.anchors == 1 && head.has_even_lines()) {
            const char* first = head.in_cell(image, {}, span.first).first;
            for (int at = 0; at < count; ++at) firsts[at] = first + rows[at] * head.view.steps[3];
        } else {
            for (int at = 0; at < count; ++at) firsts[at] = head.row(image, rows[at], span.first).first;
        }
        gather(head.view, firsts, count, span.count, tile);
    }

    // Turn `channels` of logits into their softmax weights, and sum those in `totals`.
    void weigh(real* logits, index_t channels) {
        std::copy_n(logits, count, tops);
        std::fill_n(totals, count, 0);
        for (index_t c = 1; c < channels; ++c) {
            for (int at = 0; at < count; ++at) tops[at] = at_least(tops[at], logits[c * count + at]);
        }
        for (real* weights = logits; weights < logits + channels * count; weights += count) {
            for (int at = 0; at < count; ++at) totals[at] += weights[at] = softmax_weight(weights[at], tops[at]);
        }
    }

    // A code with several bins is the mean of their numbers under a softmax.
    void read_code(int code, real* codes) {
        const index_t bins = level.box.count / 4;
        real* const first = channel(code * bins);
        if (bins == 1) return void(std::copy_n(first, count, codes));
        weigh(first, bins);
        std::fill_n(codes, count, 0);
        for (index_t bin = 1; bin < bins; ++bin) {
            for (int at = 0; at < count; ++at) codes[at] += first[bin * count + at] * real(bin);
        }
        for (int at = 0; at < count; ++at) codes[at] /= totals[at];
    }

    void read_confidences() {
        if (!level.objectness.count) return void(std::fill_n(confidences, count, 1));
        read(level.objectness, confidences);
        if (level.iou.count) {
            read(level.iou, values);
            for (int at = 0; at < count; ++at) {
                confidences[at] = iou_aware_confidence(model.activation, confidences[at], values[at], model.iou_weight);
            }
        } else if (model.activation == SIGMOID) {
            for (int at = 0; at < count; ++at) confidences[at] = sigmoid(confidences[at]);
        }
    }

    // The highest raw value but the background's, with the lowest id on a tie.
    void find_best_classes() {
        const int first = model.background == 0;
        std::copy_n(channel(first), count, tops);
        std::fill_n(class_ids, count, first);
        for (int c = first + 1; c < level.classes.count; ++c) {
            if (c == model.background) continue;
            const real* raw = channel(c);
            for (int at = 0; at < count; ++at) {
                const int is_better = -int(raw[at] > tops[at]);
                class_ids[at] = (c & is_better) | (class_ids[at] & ~is_better);
                tops[at] = at_least(tops[at], raw[at]);
            }
        }
    }

    // Turn `channels` of raw values, or under a softmax of weights, into scores.
    void activate(real* first, index_t channels) {
        with_constant<SOFTMAX + 1>(model.activation, [&](auto activation) {
            for (real* scores = first; scores < first + channels * count; scores += count) {
                for (int at = 0; at < count; ++at) {
                    const real total = activation == SOFTMAX ? totals[at] : 1;
                    scores[at] = class_score(activation, scores[at], confidences[at], total);
                    is_faulty[at] |= !(scores[at] < infinity());
                }
            }
        });
        if (model.takes_root) std::transform(first, first + channels * count, first, root_of);
    }

    void activate_all() {
        if (model.activation == SOFTMAX) weigh(values, level.classes.count);
        activate(values, level.classes.count);
    }

    // Only a NaN makes a sigmoid's score faulty, so the other classes' faults are found without their scores.
    void find_nans() {
        for (int c = 0; c < level.classes.count; ++c) {
            for (int at = 0; at < count; ++at) is_faulty[at] |= is_nan(channel(c)[at]);
        }
    }

    // List each row with its one class, whose score is in `tops`.
    void list_by_row(const Settings& settings, int first, Buffer<Candidate>& candidates) {
        Candidate* const room = candidates.room_for(count);
        int found = 0;
        for (int at = 0; at < count; ++at) {
            const int class_id = class_ids[at];
            if (class_id < 0) {
                is_faulty[at] = class_id != PADDING_CLASS;
                continue;
            }
            room[found] = {sort_key_of(tops[at]), first + at, class_id};
            found += tops[at] >= settings.threshold_of(class_id) && class_id != model.background;
        }
        candidates.keep(found);
    }

    // List each row whose score for class `c` reaches `threshold`.
    void list_class(int c, real threshold, int first, Buffer<Candidate>& candidates) const {
        const real* const scores = channel(c);
        unsigned long long reaching = 0;
        for (int half = 0; half < count; half += 32) {
            unsigned bits = 0;
            for (int at = 0; at < std::min(count - half, 32); ++at) {
                bits |= ONE_BIT.at[at] & -unsigned(scores[half + at] >= threshold);
            }
            reaching |= static_cast<unsigned long long>(bits) << half;
        }
        if (!reaching || c == model.background) return;
        Candidate* const room = candidates.room_for(count);
        int found = 0;
        for (; reaching; reaching &= reaching - 1) {
            const int at = __builtin_ctzll(reaching);
            room[found++] = {sort_key_of(scores[at]), first + at, c};
        }
        candidates.keep(found);
    }

    // As `sigmoid(x) < exp(x)`, a score reaches its threshold only if `x + log(confidence) >= log(threshold)`. Most
    // classes fail that in every row of a tile, and their sigmoids are never computed.
    void list_sigmoid_classes(const Settings& settings, int first, Buffer<Candidate>& candidates) {
        constexpr real SLACK = real(0.01), TINY = real(1e-30);  // under TINY, rounding could exceed SLACK
        for (int at = 0; at < count; ++at) tops[at] = level.objectness.count ? log(confidences[at]) : 0;
        real threshold = 0, least = -infinity();
        for (int c = 0; c < level.classes.count; ++c) {
            if (const real own = settings.threshold_of(c); own != threshold) {
                threshold = own, least = (model.takes_root ? own * own : own) < TINY
                                             ? -infinity()
                                             : log(own) * real(1 + model.takes_root) - SLACK;
            }
            int may_reach = 0;
            for (int at = 0; at < count; ++at) may_reach |= -int(!(channel(c)[at] + tops[at] < least));
            if (!may_reach) continue;  // a NaN is never passed over
            activate(channel(c), 1);
            list_class(c, threshold, first, candidates);
        }
    }

    void read_class_ids() {
        read(level.class_id, tops);
        for (int at = 0; at < count; ++at) class_ids[at] = model.read_class_id(level, tops[at]);
    }

public:
    // `rows` count from the level's first. `room` holds `count` times the level's longest span.
    Tile(const Model& model, const Level& level, int image, const int* rows, int count, real* room)
        : model(model), level(level), image(image), rows(rows), count(count), values(room) {}

    void decode_boxes(Survivor* survivors) {
        alignas(32) ForEachRow<real> codes[4], priors[6], corners[4];
        read(level.box, values);
        for (int code = 0; code < 4; ++code) {
            read_code(code ^ model.y_first, codes[code]);
            const real scale = real(model.code_scales[code]);
            for (int at = 0; at < count; ++at) is_faulty[at] |= is_nan(codes[code][at] *= scale);
        }
        for (int at = 0; at < count && has_priors(model.coding); ++at) {
            const Prior& prior = model.priors[level.first_row + rows[at]];
            const real parts[] = {prior.x, prior.y, prior.step_x, prior.step_y, prior.half_width, prior.half_height};
            for (int part = 0; part < 6; ++part) priors[part][at] = parts[part];
        }
        with_constant<NUM_CODINGS>(model.coding, [&](auto coding) {
            for (int at = 0; at < count; ++at) {
                const auto part = [&](int number) { return has_priors(coding) ? priors[number][at] : 0; };
                const Prior prior = {part(0), part(1), part(2), part(3), part(4), part(5)};
                const Box box = decode_box(coding, codes[0][at], codes[1][at], codes[2][at], codes[3][at], prior);
                corners[0][at] = box.x1, corners[1][at] = box.y1, corners[2][at] = box.x2, corners[3][at] = box.y2;
            }
        });
        for (int at = 0; at < count; ++at) {
            survivors[at] = {corners[0][at], corners[1][at], corners[2][at], corners[3][at],
                             level.first_row + rows[at]};
        }
    }

    void turn_boxes(Survivor* survivors, real* angles) {
        read(level.angle, values);
        for (int at = 0; at < count; ++at) {
            const auto [box, angle] = model.turn(survivors[at].box(), survivors[at].row, values[at]);
            survivors[at] = {box.x1, box.y1, box.x2, box.y2, survivors[at].row}, angles[at] = angle;
            is_faulty[at] |= is_nan(values[at]);
        }
    }

    // The tile's first row is survivor number `first`.
    void list_candidates(const Settings& settings, int first, Buffer<Candidate>& candidates) {
        read_confidences();
        read(level.classes, values);
        if (level.class_id.count) {
            activate_all();
            read_class_ids();
            std::copy_n(values, count, tops);
            list_by_row(settings, first, candidates);
        } else if (!settings.multi_label) {
            find_best_classes();
            if (model.activation == SIGMOID) {
                find_nans();
                activate(tops, 1);
            } else {
                activate_all();
                for (int at = 0; at < count; ++at) tops[at] = channel(class_ids[at])[at];
            }
            list_by_row(settings, first, candidates);
        } else if (model.activation == SIGMOID) {
            list_sigmoid_classes(settings, first, candidates);
        } else {
            activate_all();
            for (int c = 0; c < level.classes.count; ++c) list_class(c, settings.threshold_of(c), first, candidates);
        }
    }

    // The first row with a NaN among its values, an infinite score or a bad class id; or else -1.
    int first_faulty_row() const {
        const int at = int(std::find(is_faulty, is_faulty + count, 1) - is_faulty);
        return at < count ? level.first_row + rows[at] : -1;
    }

    // Write `[count, num_classes]`. A row that names its class scores 0 for the others.
    void write_class_scores(real* scores) {
        read_confidences();
        read(level.classes, values);
        activate_all();
        if (level.class_id.count) read_class_ids();
        for (int at = 0; at < count; ++at, scores += model.num_classes) {
            for (int c = 0; c < model.num_classes; ++c) {
                scores[c] = !level.class_id.count ? channel(c)[at] : c == class_ids[at] ? values[at] : 0;
            }
        }
    }
};

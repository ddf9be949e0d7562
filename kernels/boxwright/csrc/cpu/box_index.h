// Find the boxes that a new one may overlap, among those of its group so far, in a time that does not grow with them.
//
// A small job has a tree for each group. A large one also cuts the plane into cells a few boxes wide, and hashes each
// group's cells to trees, so that most trees stay one node. A box goes into the tree of every cell that it touches, so
// two boxes that overlap always share one. The hash needs no bounds on the scene, and the trees take care of crowds.

#pragma once

#include "box_trees.h"
#include "decoder.h"

namespace boxwright {

class BoxIndex {
    static constexpr int MAX_GROUP_TREES = 1 << 14;  // further groups share these trees, which bounds the memory
    static constexpr size_t FEW_BOXES = 512;
    static constexpr size_t BOXES_PER_TREE = 12;
    static constexpr size_t CELLS_PER_BOX = 3;
    static constexpr double SIDES_PER_CELL = 4;

    BoxTrees trees;
    unsigned num_trees = 0;
    // cells to a pixel, or 0 if there are no cells
    double scale_x = 0;
    double scale_y = 0;

    struct Cells {
        int left, top, right, bottom;

        index_t count() const { return (index_t(right) - left + 1) * (index_t(bottom) - top + 1); }
    };

    // Any mapping would do that keeps coordinates in order.
    Cells cells_of(const Box& box) const {
        const auto cell = [](double i) { return int(std::clamp(i, -1e9, 1e9) + 1e9); };
        return {cell(box.x1 * scale_x), cell(box.y1 * scale_y), cell(box.x2 * scale_x), cell(box.y2 * scale_y)};
    }

    // Call `use` with each tree that `box` belongs in, until it returns true.
    template <class Use>
    bool any_tree(int group, const Box& box, Use use) {
        if (!box.has_sides()) return false;  // it overlaps nothing
        if (!scale_x) return use(group % MAX_GROUP_TREES);
        const Cells cells = cells_of(box);
        if (cells.count() >= num_trees) {
            for (unsigned tree = 0; tree < num_trees; ++tree) {
                if (use(tree)) return true;
            }
            return false;
        }
        for (int y = cells.top; y <= cells.bottom; ++y) {
            for (int x = cells.left; x <= cells.right; ++x) {
                const unsigned hash = x * 0x9e3779b1u + y * 0xc13fa9a9u + group * 0x91e10da5u;
                if (use(int(static_cast<unsigned long long>(hash) * num_trees >> 32))) return true;
            }
        }
        return false;
    }

    // Start from the boxes' typical size, which a few vast ones hardly move. Grow until few boxes span many cells.
    template <class BoxOf>
    void size_cells(BoxOf box_of, const Buffer<Candidate>& candidates) {
        const auto for_each_box = [&](auto use) {
            for (const Candidate& candidate : candidates) {
                if (const Box box = box_of(candidate); box.has_sides()) use(box);
            }
        };
        // the mean of floats' bits is near their geometric mean
        double width_bits = 0;
        double height_bits = 0;
        double count = 0;
        for_each_box([&](const Box& box) {
            const auto bits = [](real side) { return bit_cast<int>(float(std::clamp<real>(side, 1e-30, 1e30))); };
            width_bits += bits(box.x2 - box.x1);
            height_bits += bits(box.y2 - box.y1);
            ++count;
        });
        if (!count) return;
        scale_x = 1 / (SIDES_PER_CELL * bit_cast<float>(int(width_bits / count)));
        scale_y = 1 / (SIDES_PER_CELL * bit_cast<float>(int(height_bits / count)));
        for (int tries = 0; tries < 8; ++tries, scale_x /= 4, scale_y /= 4) {
            size_t entries = 0;
            for_each_box([&](const Box& box) { entries += std::min<index_t>(cells_of(box).count(), num_trees); });
            if (entries <= CELLS_PER_BOX * candidates.size()) return;
        }
        scale_x = 0;
        scale_y = 0;
    }

public:
    // How many boxes `search` has tested, in all.
    index_t& pairs() { return trees.pairs; }

    // Empty the index, to take up to `capacity` of the candidates' boxes, which fall into `groups` groups.
    template <class BoxOf>
    void prepare(BoxOf box_of, const Buffer<Candidate>& candidates, size_t capacity, int groups) {
        capacity = std::min(capacity, candidates.size());
        scale_x = 0;
        scale_y = 0;
        num_trees = unsigned(capacity / BOXES_PER_TREE);
        if (capacity > FEW_BOXES) size_cells(box_of, candidates);
        trees.clear(scale_x ? num_trees : std::min(groups, MAX_GROUP_TREES));
    }

    // Call `visit(item, box)` for every box of `group` whose IoU with `box` is above `threshold`. It may be called
    // twice for one, and for others too, even of other groups. Stop and return true as soon as it does.
    template <class Visit>
    bool search(int group, const Box& box, real threshold, Visit visit) {
        return any_tree(group, box, [&](int tree) { return trees.search(tree, box, threshold, visit); });
    }

    // Start fetching what a search will need. Only a job that has cells is too large for the processor's cache.
    void prefetch(int group, const Box& box) {
        if (!scale_x) return;
        int remaining = 4;
        any_tree(group, box, [&](int tree) {
            trees.prefetch(tree);
            return --remaining == 0;
        });
    }

    void insert(int group, const Box& box, int item) {
        any_tree(group, box, [&](int tree) {
            trees.insert(tree, box, item);
            return false;
        });
    }
};

}  // namespace boxwright

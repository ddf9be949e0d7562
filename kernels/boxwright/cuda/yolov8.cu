// The yolov8 family, as rows.cuh describes.

#include "rows.cuh"

struct Level {
    View head;
    int first_row, width, stride;
};

struct Model {
    int num_levels, num_classes, reg_max, activated;
    Level levels[MOST_LEVELS];
};

// The mean of 0 to count - 1 under a softmax.
__device__ inline real mean_bin(Channels bins, int count) {
    const real top = top_value(bins, count, -1);
    real total = 0, moment = 0;
    for (int bin = 0; bin < count; ++bin) {
        const real weight = exp(less_top(bins[bin], top));
        total += weight, moment += weight * real(bin);
    }
    return moment / total;
}

__device__ inline Row read_row(const Model& model, int image, int row) {
    const Level& level = level_of(model, row);
    const int across = (row - level.first_row) % level.width, down = (row - level.first_row) / level.width;
    const Channels cell = level.head.at(image, down, across), classes = cell.from(4 * model.reg_max);
    const auto distance = [&](int side) {
        return model.reg_max == 1 ? cell[side] : mean_bin(cell.from(side * model.reg_max), model.reg_max);
    };
    const BoxInputs to(distance(0), distance(1), distance(2), distance(3));  // left, top, right, bottom
    const real x = real(across) + real(0.5), y = real(down) + real(0.5), stride = real(level.stride);
    const Box box = {
        (x - to.at[0]) * stride, (y - to.at[1]) * stride, (x + to.at[2]) * stride, (y + to.at[3]) * stride,
    };
    const real bound = top_value(classes, model.num_classes, -1);
    return {bound, box, classes, model.activated ? NONE : SIGMOID, to.unless_nan(1)};
}

#include "candidates.cuh"

// The yolox, yolov5_decoded and yolov8_decoded families, as rows.cuh describes.

#include "rows.cuh"

struct Model {
    View head;
    const real* cells;  // for yolox, [rows, 3]: across, down and stride. Null if boxes are decoded
    int num_classes, has_objectness;
    int unit_x, unit_y;  // the input pixels that a decoded 1 stands for
};

__device__ inline Box box_of(const Model& model, int row, const real (&codes)[4]) {
    if (!model.cells) {
        const real x = real(model.unit_x), y = real(model.unit_y);
        return around(codes[0] * x, codes[1] * y, codes[2] * x / 2, codes[3] * y / 2);
    }
    const real *cell = model.cells + index_t(3) * row, stride = cell[2];
    return around(
        (codes[0] + cell[0]) * stride, (codes[1] + cell[1]) * stride,
        capped_exp(codes[2]) * stride / 2, capped_exp(codes[3]) * stride / 2
    );
}

__device__ inline Row read_row(const Model& model, int image, int row) {
    const Channels values = model.head.at(image, row), classes = values.from(4 + model.has_objectness);
    const BoxInputs codes(values);
    const real confidence = model.has_objectness ? values[4] : 1;
    const real bound = model.has_objectness ? confidence : top_value(classes, model.num_classes, -1);
    return {bound, box_of(model, row, codes.at), classes, NONE, codes.unless_nan(confidence)};
}

#include "candidates.cuh"

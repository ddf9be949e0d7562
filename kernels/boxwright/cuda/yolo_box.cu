// yolo_box: a thread for each row. The outputs start as zeros, so a row under the threshold writes nothing.

#include "yolo.cuh"

extern "C" __global__ void yolo_box(
    View x,               // [N, A*(5+C), H, W], or [N, A*(6+C), H, W]
    View img_size,        // [N, 2]: height, width
    const real* anchors,  // [A, 2]: width, height
    index_t rows, int num_anchors, int class_num, int height, int width,
    real conf_thresh, real downsample_ratio, int clip_bbox, real scale_x_y, int iou_aware, real iou_aware_factor,
    real* boxes,  // [N, A*H*W, 4]
    real* scores  // [N, A*H*W, C]
) {
    const index_t at = thread_index(), image_rows = index_t(num_anchors) * height * width;
    if (at >= rows) return;
    const index_t image = at / image_rows;
    const index_t anchor_step = (5 + class_num) * x.channel_step;
    const YoloRow row(x, anchor_step, image, unsigned(at % image_rows), num_anchors, height, width, iou_aware);
    const real confidence = row.confidence(iou_aware_factor);
    if (confidence < conf_thresh) return;

    for (int axis = 0; axis < 2; ++axis) {
        const real image_size = img_size.at(image)[1 - axis];
        const real cell_size = image_size / real(axis == 0 ? width : height);
        const real centre = row.centre(axis, row.logits[axis], scale_x_y) * cell_size;
        const real half_anchor = anchors[2 * row.anchor + axis] * cell_size / (2 * downsample_ratio);
        const real half = exp(row.logits[2 + axis]) * half_anchor;
        boxes[4 * at + axis] = clip_bbox ? at_least(centre - half, 0) : centre - half;
        boxes[4 * at + 2 + axis] = clip_bbox ? at_most(centre + half, image_size - 1) : centre + half;
    }
    for (int c = 0; c < class_num; ++c) scores[at * class_num + c] = scaled_sigmoid(row.classes()[c], confidence);
}

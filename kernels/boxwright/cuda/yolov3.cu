// One level of a YOLOv3 detector. gating.py describes the two entry points.

extern "C" __global__ void yolov3_gate(
    const real* head, int num_anchors, int num_classes, int cells, int iou_aware, int channels_last,
    index_t rows, real gate, unsigned* mask
) {
    const index_t at = thread_index();
    bool passes = false;
    if (at < rows) {
        const YoloRow row(head, at, num_anchors, num_classes, cells, iou_aware, channels_last);
        passes = !(row.objectness() < gate);
    }
    record_vote(mask, at, rows, passes);
}

extern "C" __global__ void yolov3_decode(
    const real* head, int num_anchors, int num_classes, int cells, int iou_aware, int channels_last,
    const real* anchors,  // [A, 2]: width, height
    int grid_width, real stride, real scale_x_y, real iou_aware_factor, real largest_size_logit,
    index_t count, const index_t* passed, real* boxes, real* scores, index_t* best_classes
) {
    const index_t at = thread_index();
    if (at >= count) return;
    const YoloRow row(head, passed[at], num_anchors, num_classes, cells, iou_aware, channels_last);

    real confidence = row.confidence(iou_aware_factor);
    for (int code = 0; code < 4; ++code) {
        if (is_nan(row.logits[code])) confidence = row.logits[code];  // the host looks for NaN in the scores
    }
    for (int axis = 0; axis < 2; ++axis) {
        const real centre = row.centre(axis, grid_width, scale_x_y) * stride;
        const real half = exp(at_most(row.logits[2 + axis], largest_size_logit)) * anchors[2 * row.anchor + axis] / 2;
        boxes[4 * at + axis] = centre - half;
        boxes[4 * at + 2 + axis] = centre + half;
    }

    const Channels classes = row.classes();
    int best = 0;
    for (int c = 0; c < num_classes; ++c) {
        scores[at * num_classes + c] = scaled_sigmoid(classes[c], confidence);
        if (classes[c] > classes[best]) best = c;
    }
    best_classes[at] = best;
}

// The Python module. backends/native.py is its only caller, and passes each struct as the bytes of its ctypes twin.

#include <new>

#include "arrays.h"
#include "unlocked.h"

void* resize_memory(void* memory, size_t bytes) {
    if (void* resized = PyMem_RawRealloc(memory, bytes)) return resized;
    throw std::bad_alloc();
}

void free_memory(void* memory) { PyMem_RawFree(memory); }

namespace {

ArrayMaker arrays;

template <class Struct>
Struct from_bytes(const nb::bytes& bytes) {
    require(bytes.size() == sizeof(Struct));
    return load<Struct>(bytes.c_str());
}

// A model whose heads point at one call's tensors. A sparse one is a tuple of its batch, values and indices.
struct BoundModel {
    Model model;
    int images = 0;
    index_t depths[MAX_HEADS];  // the values in each head's rows
    Tensor values[MAX_HEADS], indices[MAX_HEADS];

    BoundModel(const nb::bytes& bytes, unsigned channels_last, const nb::list& tensors)
        : model(from_bytes<Model>(bytes)) {
        require(tensors.size() == size_t(model.num_heads) && model.num_heads <= MAX_HEADS);
        index_t rows = 0;
        for (int at = 0; at < model.num_heads; ++at) {
            depths[at] = bind(at, tensors[at], channels_last >> at & 1);
        }
        for (int at = 0; at < model.num_levels; ++at) {
            Level& level = model.levels[at];
            const Head& first = model.heads[level.box.head];
            for (const Span& span :
                 {level.box, level.classes, level.objectness, level.iou, level.class_id, level.angle}) {
                if (!span.count) continue;
                const Head& head = model.heads[span.head];
                require(span.first + index_t(span.count) <= depths[span.head] && head.rows() == first.rows());
                require(head.is_sparse == first.is_sparse && head.count == first.count);
                require(std::equal(head.indices, head.indices + head.count, first.indices));
            }
            level.first_row = int(rows);
            rows += first.rows();
        }
        require(rows <= 0x7fffffff && (!has_priors(model.coding) || !model.priors || rows == model.num_priors));
    }

    // Returns the values in a row.
    index_t bind(int at, nb::handle tensor, bool channels_last) {
        Head& head = model.heads[at];
        index_t batch, depth;
        if (head.is_sparse) {
            const auto parts = nb::cast<nb::tuple>(tensor);
            batch = nb::cast<int>(parts[0]);
            values[at].hold(parts[1]), indices[at].hold(parts[2], PyBUF_CONTIG_RO);
            require(values[at].ndim() == 2);
            values[at].fill(head.view, 1);
            head.count = int(values[at].length(0)), head.indices = indices[at].values<int>(head.count);
            depth = values[at].length(1);
        } else {
            values[at].hold(tensor);
            depth = values[at].fill(head, channels_last), batch = values[at].length(0);
        }
        require(at ? batch == images : batch <= 0x7fffffff);
        images = int(batch);
        return depth;
    }
};

// One image's `KeptRows`, as backends/backend.py describes them.
nb::tuple to_python(const Summary& summary, const Detection* first, const real* class_scores, int num_classes) {
    const index_t count = summary.detections;
    const auto column = [&](auto type, auto member) {
        return arrays.make<decltype(type)>(count, 0, [&](auto* values) {
            for (index_t at = 0; at < count; ++at) values[at] = first[at].*member;
        });
    };
    nb::object boxes = arrays.make<real>(count, 4, [&](real* values) {
        for (index_t at = 0; at < count; ++at) std::memcpy(values + 4 * at, &first[at].box, sizeof(Box));
    });
    nb::object all_scores = nb::none();
    if (num_classes) {
        const auto copy = [&](real* values) { std::copy_n(class_scores, count * num_classes, values); };
        all_scores = arrays.make<real>(count, num_classes, copy);
    }
    return nb::make_tuple(boxes, column(real(), &Detection::score), column(index_t(), &Detection::class_id),
                          bool(summary.truncated), all_scores, column(index_t(), &Detection::row));
}

// Returns each image's kept rows, up to any that has a fault; that fault and its culprit; and the work done.
nb::tuple run_select(nb::bytes model_bytes, nb::bytes settings_bytes, unsigned channels_last, nb::list tensors,
                     nb::handle fits, double max_candidates, double max_nms_pairs, double seconds) {
    const BoundModel bound(model_bytes, channels_last, tensors);
    const auto settings = from_bytes<Settings>(settings_bytes);
    require(!has_priors(bound.model.coding) || bound.model.priors);
    Tensor held_fits;
    const double* fit_values = nullptr;
    if (!fits.is_none()) {
        held_fits.hold(fits, PyBUF_CONTIG_RO);
        fit_values = held_fits.values<double>(index_t(6) * bound.images);
    }
    Workspace workspace;
    const Selection& selection = *without_lock([&] {
        return &workspace.select_rows(bound.model, settings, bound.images, fit_values,
                                      {max_candidates, max_nms_pairs, seconds});
    });

    nb::list kept;
    Summary last = {};
    const int num_classes = settings.return_class_scores ? bound.model.num_classes : 0;
    index_t done = 0;
    for (const Summary& summary : selection.summaries) {
        if ((last = summary).fault) break;
        kept.append(to_python(summary, selection.detections.begin() + done,
                              selection.class_scores.begin() + done * num_classes, num_classes));
        done += summary.detections;
    }
    return nb::make_tuple(kept, last.fault, last.culprit, selection.most_candidates, selection.nms_pairs);
}

// Returns, for each level, `image * rows + row` for the rows that pass.
nb::list run_gate(nb::bytes model_bytes, unsigned channels_last, nb::list tensors, double gate) {
    const BoundModel bound(model_bytes, channels_last, tensors);
    const Model& model = bound.model;
    Buffer<int> numbers[MAX_HEADS];
    for (int at = 0; at < model.num_heads; ++at) require(index_t(bound.images) * model.heads[at].rows() <= 0x7fffffff);
    without_lock([&] {
        for (int at = 0; at < model.num_levels; ++at) {
            gate_rows(model, model.levels[at], bound.images, real(gate), numbers[at]);
        }
    });
    nb::list levels;
    for (int at = 0; at < model.num_levels; ++at) {
        const auto copy = [&](int* values) { std::copy(numbers[at].begin(), numbers[at].end(), values); };
        levels.append(arrays.make<int>(numbers[at].size(), 0, copy));
    }
    return levels;
}

// Fill each head's `[G, depth]` array with the rows that its `[G]` numbers, as `run_gate` gives them, pick.
void run_copy_rows(nb::bytes model_bytes, unsigned channels_last, nb::list tensors, nb::list numbers,
                   nb::list outputs) {
    const BoundModel bound(model_bytes, channels_last, tensors);
    require(numbers.size() == tensors.size() && outputs.size() == tensors.size());
    for (int at = 0; at < bound.model.num_heads; ++at) {
        const Head& head = bound.model.heads[at];
        const Tensor held_numbers(numbers[at], PyBUF_CONTIG_RO), output(outputs[at], PyBUF_CONTIG);
        require(!head.is_sparse && output.ndim() == 2 && output.length(1) == bound.depths[at]);
        const index_t count = output.length(0), total = index_t(bound.images) * head.rows();
        const int* picked = held_numbers.values<int>(count);
        require(std::all_of(picked, picked + count, [&](int number) { return number >= 0 && number < total; }));
        char* values = with_element_type(head.view.element, [&](auto type) {
            return reinterpret_cast<char*>(output.values<decltype(type)>(count * bound.depths[at]));
        });
        without_lock([&] { copy_rows(head, picked, count, bound.depths[at], values); });
    }
}

bool run_yolo_box(nb::bytes problem_bytes, nb::handle x, nb::handle img_size, nb::handle anchors, nb::handle boxes,
                  nb::handle scores) {
    auto problem = from_bytes<YoloBoxProblem>(problem_bytes);
    const Tensor head(x), sizes(img_size), held_anchors(anchors, PyBUF_CONTIG_RO);
    const Tensor held_boxes(boxes, PyBUF_CONTIG), held_scores(scores, PyBUF_CONTIG);
    require(head.fill(problem.x, false) == problem.x.has_ious + CLASSES + index_t(problem.class_num));
    require(sizes.ndim() == 2 && sizes.length(0) == problem.images && sizes.length(1) == 2);
    require(head.length(0) == problem.images);
    sizes.fill(problem.img_size, 1);
    const index_t rows = index_t(problem.images) * problem.x.rows();
    problem.anchors = held_anchors.values<real>(2 * index_t(problem.x.anchors));
    problem.boxes = held_boxes.values<real>(4 * rows),
    problem.scores = held_scores.values<real>(problem.class_num * rows);
    return without_lock([&] { return yolo_box(problem); });
}

// The tensors come broadcast to `[M, 4]`, `[M, 4]` and `[N, M, 4]`, each with the bytes of a view of its dtype.
bool run_box_coder(nb::list views, nb::list tensors, nb::handle output, bool priors_first, double offset,
                   bool encodes) {
    require(views.size() == 3 && tensors.size() == 3);
    const Tensor priors(tensors[0]), variances(tensors[1]), targets(tensors[2]), held_output(output, PyBUF_CONTIG);
    require(priors.ndim() == 2 && variances.ndim() == 2 && targets.ndim() == 3);
    const index_t rows = targets.length(0), count = targets.length(1);
    const auto view_of = [&](int at, const Tensor& tensor) {
        require(tensor.length(tensor.ndim() - 2) == count && tensor.length(tensor.ndim() - 1) == 4);
        auto view = from_bytes<View>(nb::cast<nb::bytes>(views[at]));
        tensor.fill(view, tensor.ndim() - 1);
        return view;
    };
    const BoxCoderProblem problem = {
        view_of(0, priors),
        view_of(1, variances),
        view_of(2, targets),
        held_output.values<real>(4 * rows * count),
        rows,
        count,
        priors_first ? 1 : count,
        priors_first ? rows : 1,
        real(offset),
        encodes,
    };
    return without_lock([&] { return box_coder(problem); });
}

// Returns whether AVX2 is now used. Tests turn it off, to run the code that older processors do.
bool use_avx2(bool is_wanted) { return uses_avx2 = is_wanted && has_avx2(); }

}  // namespace

#define DEFINE_MODULE(name, variable) NB_MODULE(name, variable)  // so that MODULE_NAME is expanded first

DEFINE_MODULE(MODULE_NAME, module) {
    arrays = ArrayMaker(nb::module_::import_("numpy"));
    use_avx2(true);
    module.def("select", run_select, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg(),
               nb::arg());
    module.def("gate", run_gate);
    module.def("copy_rows", run_copy_rows);
    module.def("yolo_box", run_yolo_box);
    module.def("box_coder", run_box_coder);
    module.def("use_avx2", use_avx2);
}

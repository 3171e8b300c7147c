// The Python module `_dhaa_native`. Only dhaa_jax/engines/native/ uses it.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <limits>

#include "search.h"

namespace py = pybind11;

namespace dhaa {
namespace {

template <class T>
using Array = py::array_t<T, py::array::c_style>;

size_t extent(const py::array& array, py::ssize_t axes, py::ssize_t axis) {
  require(array.ndim() == axes, "an array has the wrong number of axes");
  return static_cast<size_t>(array.shape(axis));
}

Buffer<float> copied(const Array<float>& vector) {
  return {vector.data(), vector.data() + extent(vector, 1, 0)};
}

// A `Matrix`, with the arrays that it views. `values` may be a slice of a larger matrix.
struct OwnedMatrix {
  py::array values;
  std::optional<Array<float>> steps, column_steps;
  Matrix view;
};

OwnedMatrix make_matrix(const py::array& values, const std::optional<Array<float>>& steps,
                        const std::optional<Array<float>>& column_steps) {
  const size_t rows = extent(values, 2, 0), columns = extent(values, 2, 1);
  const char type = values.dtype().char_();
  const Element element = type == 'f'   ? Element::kFloat32
                          : type == 'e' ? Element::kFloat16
                                        : Element::kInt8;
  require(values.dtype().attr("isnative").cast<bool>() &&
              (steps ? type == 'b' && extent(*steps, 1, 0) == rows : element != Element::kInt8),
          "a matrix must be float32, float16, or int8 with a step for each row");
  require(!column_steps || (steps && extent(*column_steps, 1, 0) == columns),
          "only an int8 matrix has column steps, with one for each column");
  const py::ssize_t size = values.itemsize();
  require(values.attr("flags").attr("aligned").cast<bool>() && values.strides(0) >= 0 &&
              (values.strides(1) == size || columns < 2 || rows == 0),
          "a matrix's rows must be contiguous");
  const size_t stride = static_cast<size_t>(values.strides(0) / size);
  return {values,
          steps,
          column_steps,
          {values.data(), element, rows, columns, stride, steps ? steps->data() : nullptr,
           column_steps ? column_steps->data() : nullptr}};
}

Linear make_linear(const Kernel& kernel, const OwnedMatrix& weights, const Array<float>& bias,
                   const Order& input_order, const Order& output_order, float factor) {
  require(extent(bias, 1, 0) == weights.view.columns, "a bias has the wrong length");
  return {kernel, weights.view, bias.data(), input_order, output_order, factor};
}

OutputLayer make_output_layer(const Kernel& kernel, const OwnedMatrix& table,
                              const Array<float>& bias, const Array<float>& centre,
                              const Array<float>& factors, bool sketched) {
  require(extent(bias, 1, 0) == table.view.rows, "a bias has the wrong length");
  require(extent(centre, 1, 0) == table.view.columns && extent(factors, 1, 0) == table.view.columns,
          "the centre and the factors need a value for each column");
  return {kernel, table.view, bias.data(), centre.data(), factors.data(), sketched};
}

template <class Self>
Layer make_layer(const Self& self, const std::optional<Attention>& cross, const Array<float>& norm,
                 const Linear& up, const Linear& down, const std::optional<Linear>& gate) {
  return {self, cross, copied(norm), up, down, gate};
}

// Multiplies rows that are already quantised, so that tests and benchmarks see the matmul alone.
Array<float> matmul(const Linear& linear, const Array<int8_t>& rows, size_t repeats) {
  const size_t count = extent(rows, 2, 0), width = padded(linear.outputs());
  require(extent(rows, 2, 1) == padded(linear.inputs()), "the rows have the wrong depth");
  const std::vector<Range> ranges(count, {0, 1});
  Buffer<float> out(count * width);
  Buffer<int8_t> scratch(matmul_scratch(count, padded(linear.inputs())));
  for (size_t i = 0; i < repeats; ++i) {
    linear.apply({rows.data(), ranges.data(), count, scratch.data()}, Store::kSet, out.data(),
                 width);
  }
  return Array<float>({count, width}, out.data());
}

// Each translation's attention as an array [tokens + 1, source's tokens], or None if not asked for.
py::object attention_arrays(const std::vector<Translation>& translations, const Source& source) {
  if (!source.attention) return py::none();
  py::list arrays;
  for (const Translation& translation : translations) {
    Array<float> array({translation.tokens.size() + 1, source.tokens.size()});
    std::copy(translation.attention.begin(), translation.attention.end(), array.mutable_data());
    arrays.append(array);
  }
  return py::object(arrays);
}

// One field of every translation, as an array [sources, columns] that is filled up with `missing`.
template <class Field, class T>
Array<T> table_of(const std::vector<Result>& results, size_t columns, Field Translation::* field,
                  T missing) {
  Array<T> table({results.size(), columns});
  T* cell = table.mutable_data();
  for (const Result& result : results) {
    for (size_t k = 0; k < columns; ++k) {
      *cell++ =
          k < result.translations.size() ? static_cast<T>(result.translations[k].*field) : missing;
    }
  }
  return table;
}

// The parts of a model that all head counts share. It owns what `embedding_` points to.
class Searcher {
 public:
  Searcher(OwnedMatrix tokens, Array<float> positions, std::shared_ptr<OutputLayer> output,
           size_t batch_factor, Activation activation, float epsilon, int32_t bos, int32_t eos,
           std::vector<int32_t> banned, std::vector<int32_t> blank)
      : tokens_(std::move(tokens)),
        positions_(std::move(positions)),
        output_(std::move(output)),
        rules_{bos, eos, std::move(banned), std::move(blank)},
        embedding_{tokens_.view, positions_.data(), extent(positions_, 2, 0), *output_,
                   std::clamp<size_t>(batch_factor, 1, 16)},
        activation_(activation),
        epsilon_(epsilon) {
    const Matrix& table = tokens_.view;
    require(extent(positions_, 2, 1) == table.columns, "the positions have the wrong width");
    require(output_->inputs() == table.columns && output_->pieces() <= table.rows,
            "the output layer has the wrong shape");
    std::sort(rules_.banned.begin(), rules_.banned.end());
    std::sort(rules_.blank.begin(), rules_.blank.end());
  }

  // Gives the fields of `Hypotheses`, in dhaa_jax/engines/protocol.py.
  py::tuple run(const Stack& encoder, const Stack& decoder, const Array<int32_t>& ids,
                const Array<int32_t>& lengths, const Array<int32_t>& max_lengths, size_t beam,
                float length_penalty, size_t num_hypotheses, bool scored, float margin,
                bool attention, size_t recombine, bool coverage, size_t alignment_layer,
                bool guided, bool coarse_estimates, size_t prefix,
                const std::optional<Array<bool>>& attend) const {
    const size_t count = extent(lengths, 1, 0);
    require(extent(max_lengths, 1, 0) == count, "each source needs a length and a max_length");
    require(!attend || extent(*attend, 1, 0) == count, "attend needs a value for each source");
    std::vector<Source> sources;
    const int32_t *next = ids.data(), *end = next + extent(ids, 1, 0);
    for (size_t i = 0; i < count; ++i) {
      const int32_t length = lengths.data()[i];
      require(length >= 0 && length <= end - next, "the lengths do not fit the ids");
      sources.push_back({{next, next + length},
                         prefix,
                         static_cast<size_t>(max_lengths.data()[i]),
                         attention && (!attend || attend->data()[i])});
      next += length;
    }
    const SearchOptions options{beam,   length_penalty, num_hypotheses, scored,
                                margin, recombine,      coverage};
    std::vector<Result> results;
    {
      const py::gil_scoped_release released;
      const Network network{embedding_, encoder,         decoder, activation_,
                            epsilon_,   alignment_layer, guided,  coarse_estimates};
      results = search(network, rules_, options, sources);
    }
    py::list tokens, weights;
    Array<double> gaps(count);
    for (size_t i = 0; i < count; ++i) {
      py::list hypotheses;
      for (const Translation& found : results[i].translations) hypotheses.append(found.tokens);
      tokens.append(hypotheses);
      if (attention) weights.append(attention_arrays(results[i].translations, sources[i]));
      gaps.mutable_data()[i] = results[i].gap;
    }
    constexpr double kMissing = -std::numeric_limits<double>::infinity();
    const auto only_if = [](bool asked, const py::object& field) {
      return asked ? field : py::none();
    };
    return py::make_tuple(
        tokens, table_of(results, num_hypotheses, &Translation::score, kMissing),
        only_if(attention, weights),
        only_if(scored, table_of(results, num_hypotheses, &Translation::least_logp, kMissing)),
        only_if(scored, gaps),
        only_if(coverage, table_of(results, num_hypotheses, &Translation::unattended, int64_t{0})));
  }

 private:
  OwnedMatrix tokens_;
  Array<float> positions_;
  std::shared_ptr<OutputLayer> output_;
  TokenRules rules_;
  Embedding embedding_;
  Activation activation_;
  float epsilon_;
};

}  // namespace
}  // namespace dhaa

PYBIND11_MODULE(_dhaa_native, module) {
  using namespace dhaa;
  module.attr("PAD") = kPad;
  module.attr("GROUP_PAD") = kGroupPad;
  py::class_<Kernel>(module, "Kernel")
      .def_readonly("name", &Kernel::name)
      .def_readonly("lanes", &Kernel::lanes);
  module.def("kernels", &available_kernels, py::return_value_policy::reference);
  py::enum_<Activation>(module, "Activation")
      .value("relu", Activation::kRelu)
      .value("gelu", Activation::kGelu)
      .value("gelu_tanh", Activation::kGeluTanh)
      .value("swish", Activation::kSwish);
  py::class_<OwnedMatrix>(module, "Matrix")
      .def(py::init(&make_matrix), py::arg("values"), py::arg("steps") = py::none(),
           py::arg("column_steps") = py::none());
  py::class_<OutputLayer, std::shared_ptr<OutputLayer>>(module, "OutputLayer")
      .def(py::init(&make_output_layer));
  py::class_<Linear>(module, "Linear")
      .def(py::init(&make_linear))
      .def("for_sparse_inputs", &Linear::for_sparse_inputs)
      .def("multiply", &matmul);
  py::class_<Attention>(module, "Attention")
      .def(py::init([](const Array<float>& norm, const Linear& query, const Linear& key,
                       const Linear& value, const Linear& out,
                       const std::vector<std::pair<size_t, size_t>>& given,
                       const Array<float>& relative) {
        std::vector<HeadGroup> groups;
        for (const auto& [heads, width] : given) groups.push_back({heads, width});
        return Attention{copied(norm), query, key, value, out, groups, copied(relative)};
      }));
  py::class_<Recurrence>(module, "Recurrence")
      .def(py::init([](const Array<float>& norm, const Linear& candidate, const Linear& forget) {
        return Recurrence{copied(norm), candidate, forget};
      }));
  py::class_<Layer>(module, "Layer")
      .def(py::init(&make_layer<Attention>))
      .def(py::init(&make_layer<Recurrence>));
  py::class_<Stack>(module, "Stack")
      .def(py::init([](const Kernel& kernel, std::vector<Layer> layers, bool post_norm,
                       const std::optional<Array<float>>& final_norm) {
        return Stack(kernel, std::move(layers), post_norm,
                     final_norm ? copied(*final_norm) : Norm());
      }));
  py::class_<Searcher>(module, "Searcher")
      .def(py::init<OwnedMatrix, Array<float>, std::shared_ptr<OutputLayer>, size_t, Activation,
                    float, int32_t, int32_t, std::vector<int32_t>, std::vector<int32_t>>(),
           py::arg("tokens"), py::arg("positions"), py::arg("output").none(false),
           py::arg("batch_factor"), py::arg("activation"), py::arg("epsilon"), py::arg("bos"),
           py::arg("eos"), py::arg("banned"), py::arg("blank"))
      .def("run", &Searcher::run);
}

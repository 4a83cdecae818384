// With H the damped moments of the inputs and H = L L^T, a row that lies d from the ideal one has
// the further error |d L|^2. As L is triangular, term j of that sum depends only on the columns
// from j on. So, going from the last column to the first, each can be rounded to make its own term
// least. This is the rounding of GPTQ (Frantar et al. 2022), without the inverse of H.
#include "fit/solver.hpp"

#define EIGEN_DONT_PARALLELIZE
#include <Eigen/Cholesky>
#include <algorithm>
#include <cmath>
#include <numeric>

#include <stepgrad/autograd/math.hpp>
#include <stepgrad/autograd/shape.hpp>

#include "core/parallel.hpp"
#include "fit/levels.hpp"

namespace stepgrad::quant {

using namespace detail;
using Eigen::Index;
using Eigen::MatrixXf;

namespace {

constexpr std::string_view kWho = "fit";
constexpr Index kRowsAtOnce = 64;
constexpr Index kColumnsAtOnce = 32;
constexpr int kMostSweeps = 3;

// The damping, as a share of the inputs' mean variance: the first, and the second for each column
// per patch.
constexpr float kDamping = 0.01F;
constexpr float kDampingWhenScarce = 0.5F;
// Inputs that vary by less than this share of their power count as constant.
constexpr float kLeastVariance = 1e-4F;

using RowMatrix = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

struct Rows {
  Index first;
  Index count;
};

}  // namespace

// One block of one group.
class Solver::Part {
 public:
  Part(const Moments::Block& block, int64_t group, const Shape& weight)
      : columns_(block.inputs.size(1)),
        row_length_(weight[2]),
        first_(group * weight[1] * row_length_ + block.begin),
        inputs_(data(block.inputs) + group * columns_ * columns_),
        errors_(data(block.errors) + group * weight[1] * columns_),
        chance_(data(block.chance) + group * weight[1] * columns_) {}

  // `power` is the mean square of the means that were taken out of the inputs.
  void factorize(int64_t patches, float power) {
    const Eigen::Map<const RowMatrix> moments(inputs_, columns_, columns_);
    // The columns that matter most are rounded first, while many others can make up for them.
    order_.resize(columns_);
    std::iota(order_.begin(), order_.end(), 0);
    const float variance = std::max(moments.diagonal().mean(), kLeastVariance * power);
    if (!std::isfinite(variance)) fail_diverged(kWho, "the product's input is not finite");
    std::ranges::stable_sort(order_, {}, [&](Index j) { return moments(j, j); });

    const float scarcity = static_cast<float>(columns_) / static_cast<float>(patches);
    float damping = variance * (kDamping + kDampingWhenScarce * scarcity);
    if (!(damping > 0 && std::isnormal(damping))) damping = 1;  // All inputs are 0.
    factor_ = moments(order_, order_);
    factor_.diagonal().array() += damping;
    if (Eigen::LLT<Eigen::Ref<RowMatrix>>(factor_).info() != Eigen::Success)
      fail_diverged(kWho, "the product's input is too large");
    factor_.triangularView<Eigen::StrictlyUpper>().setZero();
  }

  // Adds share * E H^-1 to rows of the weight, each less the part that chance explains. Without
  // that, a layer would learn the noise in a few samples' errors.
  void refit(Rows rows, float share, float* weight) const {
    MatrixXf moves = whitened(errors_, rows);
    const MatrixXf noise = whitened(chance_, rows);
    for (Index row = 0; row < rows.count; ++row) {
      const float found = moves.col(row).squaredNorm();
      const float by_chance = noise.col(row).squaredNorm();
      moves.col(row) *= found > by_chance ? share * (1 - by_chance / found) : 0;
    }
    factor_.triangularView<Eigen::Lower>().transpose().solveInPlace(moves);
    for (Index row = 0; row < rows.count; ++row) {
      for (Index j = 0; j < columns_; ++j) weight[element(rows, row, j)] += moves(j, row);
    }
  }

  void round(Rows rows, const float* ideal, const Levels& levels, float* values,
             float* errors) const {
    MatrixXf left = gather(ideal, rows);  // d, in the columns that are done.
    MatrixXf terms;                       // d L, of those columns alone.
    for (Index end = columns_; end > 0; end -= kColumnsAtOnce) {
      const Index begin = std::max<Index>(end - kColumnsAtOnce, 0);
      const Index done = columns_ - end;
      terms.noalias() = left.rightCols(done) * factor_.block(end, begin, done, end - begin);
      for (Index j = end - 1; j >= begin; --j) {
        const float pivot = factor_(j, j);
        for (Index row = 0; row < rows.count; ++row) {
          const int64_t at = element(rows, row, j);
          const float term = terms(row, j - begin);
          values[at] = levels.nearest(at, left(row, j) + term / pivot);
          left(row, j) -= values[at];
          const float error = term + left(row, j) * pivot;
          errors[at] = error * error;
        }
        terms.leftCols(j - begin).noalias() +=
            left.col(j) * factor_.row(j).segment(begin, j - begin);
      }
    }
  }

  void polish(Rows rows, const float* ideal, const Levels& levels, float* values) const {
    RowMatrix terms = (gather(ideal, rows) - gather(values, rows)) * factor_;
    bool moved = true;
    for (int sweep = 0; sweep < kMostSweeps && moved; ++sweep) {
      moved = false;
      for (Index j = columns_ - 1; j >= 0; --j) {
        const auto effect = factor_.row(j).head(j + 1);
        const float size = effect.squaredNorm();
        for (Index row = 0; row < rows.count; ++row) {
          const int64_t at = element(rows, row, j);
          auto term = terms.row(row).head(j + 1);
          const float better = levels.nearest(at, values[at] + term.dot(effect) / size);
          if (better == values[at]) continue;
          term -= (better - values[at]) * effect;
          values[at] = better;
          moved = true;
        }
      }
    }
  }

 private:
  // Its index in the weight, for a column in the order of the factor.
  int64_t element(Rows rows, Index row, Index column) const {
    return first_ + (rows.first + row) * row_length_ + order_[column];
  }

  MatrixXf gather(const float* weight, Rows rows) const {
    MatrixXf some(rows.count, columns_);
    for (Index row = 0; row < rows.count; ++row) {
      for (Index j = 0; j < columns_; ++j) some(row, j) = weight[element(rows, row, j)];
    }
    return some;
  }

  // L^-1 E^T.
  MatrixXf whitened(const float* errors, Rows rows) const {
    const Eigen::Map<const MatrixXf> some(errors + rows.first * columns_, columns_, rows.count);
    MatrixXf result = some(order_, Eigen::seqN(0, rows.count));
    factor_.triangularView<Eigen::Lower>().solveInPlace(result);
    return result;
  }

  Index columns_;
  int64_t row_length_;
  int64_t first_;
  const float* inputs_;
  const float* errors_;
  const float* chance_;
  std::vector<Index> order_;
  RowMatrix factor_;  // L.
};

namespace {

// Calls visit(part, rows) for all rows of all parts, in pieces that no count of threads changes.
template <class Parts, class Visit>
void for_all_rows(const Parts& parts, const Shape& weight, const Visit& visit) {
  const int64_t pieces = ceil_div(weight[1], kRowsAtOnce);
  const int64_t cost = std::min<int64_t>(weight[1], kRowsAtOnce) * weight[2] * kColumnsAtOnce;
  parallel_for(std::ssize(parts) * pieces, cost, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const Index first = task % pieces * kRowsAtOnce;
      visit(parts[task / pieces], Rows{first, std::min<Index>(kRowsAtOnce, weight[1] - first)});
    }
  });
}

}  // namespace

Solver::Solver(const Moments& moments, const Tensor& weight) : ideal_(clone(weight)) {
  const int64_t groups = weight.size(0);
  Tensor powers = zeros({groups});
  for (const Moments::Means& means : moments.means)
    powers = powers + mean(means.input * means.input, {1, 2}) * means.share;
  for (const Moments::Block& block : moments.blocks) {
    for (int64_t group = 0; group < groups; ++group)
      parts_.emplace_back(block, group, weight.shape());
  }
  const float* power = data(powers);
  const int64_t cost = moments.blocks[0].inputs.numel() / groups;
  parallel_for(std::ssize(parts_), cost, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) parts_[i].factorize(moments.patches, power[i % groups]);
  });

  // Each block alone would try to remove all of the error.
  const float share = 1 / static_cast<float>(moments.blocks.size());
  float* ideal = mutable_data(ideal_);
  for_all_rows(parts_, weight.shape(),
               [&](const Part& part, Rows rows) { part.refit(rows, share, ideal); });
  if (!std::isfinite(sum(ideal_).item())) fail_diverged(kWho, "the product's result is not finite");
}

Solver::~Solver() = default;

Solver::Rounded Solver::round(const Grid& grid, const Tensor& steps) const {
  const Levels levels(grid, steps);
  Rounded rounded{empty(ideal_.shape()), std::vector<double>(grid.scales.numel())};
  const Tensor by_element = empty(ideal_.shape());
  const float* ideal = data(ideal_);
  float* values = mutable_data(rounded.values);
  float* errors = mutable_data(by_element);
  for_all_rows(parts_, ideal_.shape(), [&](const Part& part, Rows rows) {
    part.round(rows, ideal, levels, values, errors);
  });
  const auto* step = data<int32_t>(steps);
  for (int64_t i = 0; i < steps.numel(); ++i) rounded.errors[step[i]] += errors[i];
  return rounded;
}

Tensor Solver::polish(const Tensor& values, const Grid& grid, const Tensor& steps) const {
  const Levels levels(grid, steps);
  Tensor polished = clone(values);
  const float* ideal = data(ideal_);
  float* moved = mutable_data(polished);
  for_all_rows(parts_, ideal_.shape(),
               [&](const Part& part, Rows rows) { part.polish(rows, ideal, levels, moved); });
  return polished;
}

}  // namespace stepgrad::quant

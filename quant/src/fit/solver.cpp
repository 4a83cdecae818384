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

#include "core/kernels/layout.hpp"
#include "core/parallel.hpp"
#include "fit/levels.hpp"

namespace stepgrad::quant {

using namespace detail;
using Eigen::Index;
using Eigen::MatrixXf;

namespace {

constexpr std::string_view kFit = "fit";
constexpr Index kRowsAtOnce = 64;
constexpr Index kColumnsAtOnce = 32;
constexpr int kMostSweeps = 3;

// The damping, as a share of the inputs' mean variance: the first, and the second for each column
// per patch.
constexpr float kDamping = 0.01F;
constexpr float kDampingWhenScarce = 0.5F;
// Inputs that vary by less than this share of their power count as constant.
constexpr float kLeastVariance = 1e-4F;
// How hard a row's gain is drawn to that of all rows: the first, and the second over the patches.
constexpr double kGainPrior = 0.1;
constexpr double kGainPriorWhenScarce = 16;

using RowMatrix = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

struct Rows {
  Index first;
  Index count;
};

}  // namespace

// One block of one group.
class Solver::Part {
 public:
  Part(const Moments::Block& block, const Tensor& errors, int64_t group, const Shape& weight)
      : columns_(block.inputs.size(1)),
        row_length_(weight[2]),
        first_(group * weight[1] * row_length_ + block.begin),
        inputs_(data(block.inputs) + group * columns_ * columns_),
        errors_(data(errors) + group * weight[1] * columns_),
        chance_(data(block.chance) + group * weight[1] * columns_),
        found_(weight[1]),
        by_chance_(weight[1]) {}

  void factorize(int64_t patches, float least_variance) {
    const Eigen::Map<const RowMatrix> moments(inputs_, columns_, columns_);
    // The columns that matter most are rounded first, while many others can make up for them.
    order_.resize(columns_);
    std::iota(order_.begin(), order_.end(), 0);
    const float variance = std::max(moments.diagonal().mean(), least_variance);
    if (!std::isfinite(variance)) fail_diverged(kFit, "the product's input is not finite");
    std::ranges::stable_sort(order_, {}, [&](Index j) { return moments(j, j); });

    const float scarcity = static_cast<float>(columns_) / static_cast<float>(patches);
    float damping = variance * (kDamping + kDampingWhenScarce * scarcity);
    if (!(damping > 0 && std::isnormal(damping))) damping = 1;  // All inputs are 0.
    factor_ = moments(order_, order_);
    factor_.diagonal().array() += damping;
    if (Eigen::LLT<Eigen::Ref<RowMatrix>>(factor_).info() != Eigen::Success)
      fail_diverged(kFit, "the product's input is too large");
    factor_.triangularView<Eigen::StrictlyUpper>().setZero();
  }

  // Writes E H^-1 into rows of `moves`, and notes how much error that removes.
  void solve(Rows rows, float* moves) {
    MatrixXf solution = whitened(errors_, rows);
    found_.segment(rows.first, rows.count) = solution.colwise().squaredNorm();
    by_chance_.segment(rows.first, rows.count) = whitened(chance_, rows).colwise().squaredNorm();
    factor_.triangularView<Eigen::Lower>().transpose().solveInPlace(solution);
    for (Index row = 0; row < rows.count; ++row) {
      for (Index j = 0; j < columns_; ++j) moves[element(rows, row, j)] = solution(j, row);
    }
  }

  // Adds a share of those moves to rows of the weight, less the part that chance explains: a layer
  // must not learn the noise of a few samples. All rows shrink alike, or an error that they have in
  // common would turn into differences between them.
  void move(Rows rows, const float* moves, float share, float* weight) const {
    const float found = found_.sum();
    const float by_chance = by_chance_.sum();
    const float trusted = found > by_chance ? 1 - by_chance / found : 0;
    for (Index row = 0; row < rows.count; ++row) {
      for (Index j = 0; j < columns_; ++j)
        weight[element(rows, row, j)] += share * trusted * moves[element(rows, row, j)];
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
  Eigen::RowVectorXf found_;  // By row.
  Eigen::RowVectorXf by_chance_;
  std::vector<Index> order_;
  RowMatrix factor_;  // L.
};

namespace {

// Calls visit(part, rows) for all rows of all parts, in pieces that no count of threads changes.
template <class Parts, class Visit>
void for_all_rows(Parts& parts, const Shape& weight, const Visit& visit) {
  const int64_t pieces = ceil_div(weight[1], kRowsAtOnce);
  const int64_t cost = std::min<int64_t>(weight[1], kRowsAtOnce) * weight[2] * kColumnsAtOnce;
  parallel_for(std::ssize(parts) * pieces, cost, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const Index first = task % pieces * kRowsAtOnce;
      visit(parts[task / pieces], Rows{first, std::min<Index>(kRowsAtOnce, weight[1] - first)});
    }
  });
}

// For each group, the variance below which its inputs count as constant; [G].
Tensor least_variances(const Moments& moments, int64_t groups) {
  Tensor powers = zeros({groups});
  for (const Moments::Means& means : moments.means)
    powers = powers + mean(means.input * means.input, {1, 2}) * means.share;
  return kLeastVariance * powers;
}

Tensor row_products(const Tensor& a, const Tensor& b) { return sum(a * b, 2, {.keepdim = true}); }

// The share by which each row should grow, [G, O, 1]. Clipping makes every layer's results a little
// too small. That is one number for a row, which few samples settle, so it is spared the damping.
Tensor gains_of(const Moments& moments, const Tensor& weight, const Tensor& least_variance) {
  constexpr double kTiny = 1e-30;
  const Tensor norms = row_products(weight, weight) + kTiny;
  Tensor lacking = zeros({});  // The mean of e y, with y the row's result; per unit of its norm.
  Tensor present = reshape(least_variance, {-1, 1, 1}) + kTiny;  // That of y y, likewise.
  for (const Moments::Block& block : moments.blocks) {
    const Tensor part = block.columns_of(weight);
    lacking = lacking + row_products(block.errors, part) / norms;
    present = present + row_products(matmul(part, block.inputs), part) / norms;
  }
  const double pull = kGainPrior + kGainPriorWhenScarce / static_cast<double>(moments.patches);
  return (lacking + pull * mean(lacking)) / (present + pull * mean(present));
}

}  // namespace

Solver::Solver(const Moments& moments, const Tensor& weight) {
  const int64_t groups = weight.size(0);
  const Tensor least_variance = least_variances(moments, groups);
  const Tensor gains = gains_of(moments, weight, least_variance);
  ideal_ = kernels::to_row_major(weight * (1 + gains));
  for (const Moments::Block& block : moments.blocks) {
    const Tensor explained = gains * matmul(block.columns_of(weight), block.inputs);
    const Tensor& errors = errors_.emplace_back(kernels::to_row_major(block.errors - explained));
    for (int64_t group = 0; group < groups; ++group)
      parts_.emplace_back(block, errors, group, weight.shape());
  }
  const float* least = data(least_variance);
  const int64_t cost = moments.blocks[0].inputs.numel() / groups;
  parallel_for(std::ssize(parts_), cost, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) parts_[i].factorize(moments.patches, least[i % groups]);
  });

  const Tensor all_moves = empty(weight.shape());
  float* moves = mutable_data(all_moves);
  for_all_rows(parts_, weight.shape(), [&](Part& part, Rows rows) { part.solve(rows, moves); });
  // Each block alone would try to remove all of the error.
  const float share = 1 / static_cast<float>(moments.blocks.size());
  float* ideal = mutable_data(ideal_);
  for_all_rows(parts_, weight.shape(),
               [&](const Part& part, Rows rows) { part.move(rows, moves, share, ideal); });
  if (!std::isfinite(sum(ideal_).item())) fail_diverged(kFit, "the product's result is not finite");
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

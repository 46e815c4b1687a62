#include <Eigen/Core>

#include "nn/kernels/cpu/gemm.h"

namespace tutti::nn::detail {
namespace {

template <int kOrder>
using Matrix = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, kOrder>;

/// Calls `use` with the matrix as Eigen sees it: a transposed one is column-major.
template <class Use>
void with_matrix(const Matrices& matrix, std::int64_t rows, std::int64_t columns, const Use& use) {
  using Stride = Eigen::OuterStride<>;
  if (matrix.transposed) {
    use(Eigen::Map<const Matrix<Eigen::ColMajor>, 0, Stride>(matrix.data, rows, columns,
                                                             matrix.row_stride));
  } else {
    use(Eigen::Map<const Matrix<Eigen::RowMajor>, 0, Stride>(matrix.data, rows, columns,
                                                             matrix.row_stride));
  }
}

}  // namespace

void gemm_with_eigen(const Gemm& gemm, Tile tile) {
  Eigen::Map<Matrix<Eigen::RowMajor>, 0, Eigen::OuterStride<>> out(gemm.out, gemm.m, gemm.n,
                                                                   gemm.out_row_stride);
  auto result = out.block(tile.row, tile.column, tile.rows, tile.columns);
  if (!gemm.accumulates) result.setZero();
  with_matrix(gemm.a, gemm.m, gemm.k, [&](const auto& a) {
    with_matrix(gemm.b, gemm.k, gemm.n, [&](const auto& b) {
      result.noalias() +=
          a.middleRows(tile.row, tile.rows) * b.middleCols(tile.column, tile.columns);
    });
  });
  if (gemm.bias == nullptr) return;
  result.rowwise() += Eigen::RowVectorXf::Map(gemm.bias + tile.column, tile.columns);
}

}  // namespace tutti::nn::detail

#include <Eigen/Core>

#include "nn/kernels/cpu/product.h"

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

void multiply_with_eigen(const Product& product, Tile tile) {
  Eigen::Map<Matrix<Eigen::RowMajor>> out(product.out, product.m, product.n);
  auto result = out.block(tile.row, tile.column, tile.rows, tile.columns);
  with_matrix(product.a, product.m, product.k, [&](const auto& a) {
    with_matrix(product.b, product.k, product.n, [&](const auto& b) {
      result.noalias() =
          a.middleRows(tile.row, tile.rows) * b.middleCols(tile.column, tile.columns);
    });
  });
  if (product.bias == nullptr) return;
  result.rowwise() += Eigen::RowVectorXf::Map(product.bias + tile.column, tile.columns);
}

}  // namespace tutti::nn::detail

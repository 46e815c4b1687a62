#pragma once

#include <vector>

#include "nn/tensor/launch.h"

namespace tutti::nn::detail {

/// Sums terms that come one at a time in the order in which collectives sum ranks: a pairwise tree.
/// Like a binary counter, it keeps one partial sum for each set bit of the number of terms so far.
class TreeSum {
 public:
  /// Takes a term that is not the last, and may overwrite it.
  void add(const Tensor& term) {
    for (unsigned carries = terms_++; (carries & 1U) != 0; carries >>= 1) merge_last(term);
    partial_sums_.push_back(term.clone());
  }

  /// Turns the last term into the total, and starts afresh.
  void finish(const Tensor& term) {
    while (!partial_sums_.empty()) merge_last(term);
    terms_ = 0;
  }

 private:
  void merge_last(const Tensor& term) {
    map_into(term, MapOp::Add, partial_sums_.back(), term);
    partial_sums_.pop_back();
  }

  std::vector<Tensor> partial_sums_;
  unsigned terms_ = 0;
};

}  // namespace tutti::nn::detail

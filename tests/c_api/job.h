#pragma once

#include <functional>
#include <string>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <tutti/tutti.h>

#define EXPECT_OK(call) EXPECT_EQ(call, TUTTI_OK) << tutti_last_error()

namespace tutti::test {

/// C has no spawn, so the running test starts itself again under tutti-run.
void on_three_ranks(const std::function<void(tutti_communicator*, int rank)>& body,
                    int survivors = 3);

/// Within `on_three_ranks`: a path in a folder that the ranks share.
std::string shared_path(const std::string& name);

void expect_failure(tutti_status status, tutti_status expected, const std::string& words);

inline void expect_refusal(tutti_status status, const std::string& words) {
  expect_failure(status, TUTTI_ERROR_INVALID_ARGUMENT, words);
}

}  // namespace tutti::test

#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "train/report_page.hpp"

// The report page's pictures, as HTML for its style sheet.
namespace train {

/// A number from each training step, on an axis from 0.
std::string step_chart(std::string_view name, const std::vector<float>& values);

/// The test scores with the float model's level; empty for fewer than two scores.
std::string test_chart(const TestCurve& curve);

/// A bar for each code.
std::string histogram(const std::vector<int64_t>& counts);

/// The count of each pair of an expected and a given class.
std::string confusion_matrix(const Answers& answers);

}  // namespace train

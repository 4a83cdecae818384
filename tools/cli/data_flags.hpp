#pragma once

#include <CLI/CLI.hpp>

#include "data/options.hpp"
#include "data/preprocessing_text.hpp"

/// Adds the flags that settle what a dataset's files leave open.
inline void add_data_flags(CLI::App& app, datasets::Options& options) {
  app.add_option("--label-column", options.label_column,
                 "In CSV, the labels' column: its name, its number from 1, first or last");
  app.add_option(
         "--pixel-max", options.pixel_max,
         "The value of white (default: as in training; or 1 if no pixel is above it, else 255)")
      ->check(CLI::Range(1e-6, 1e12).description(""));
}

/// Adds --image-size, for programs that have no model to take the size from.
inline void add_image_size_flag(CLI::App& app, datasets::Options& options) {
  const auto parse = [&options](const std::string& text) {
    const size_t cross = text.find_first_of("xX,");
    const auto side = [](const std::string& digits) {
      if (digits.empty() || digits.size() > 7 ||
          digits.find_first_not_of("0123456789") != digits.npos || std::stoi(digits) == 0)
        throw CLI::ValidationError("--image-size must be HEIGHTxWIDTH, such as 32x20");
      return std::stoi(digits);
    };
    options.image_size = {side(text.substr(0, cross)),
                          side(cross == text.npos ? text : text.substr(cross + 1))};
  };
  app.add_option_function<std::string>("--image-size", parse,
                                       "Of images stored as rows of pixels (default: a square)")
      ->type_name("HEIGHTxWIDTH");
}

/// Adds --divisor, --mean, --std and --resize.
inline void add_preprocessing_flags(CLI::App& app, datasets::Preprocessing& preprocessing) {
  const auto add = [&](const std::string& name, const char* type, const char* description) {
    const auto parse = [&preprocessing, name](const std::string& text) {
      if (const auto wanted = datasets::set_from_text(preprocessing, name, text))
        throw CLI::ValidationError("--" + name + " must be " + *wanted);
    };
    app.add_option_function<std::string>("--" + name, parse, description)->type_name(type);
  };
  add("divisor", "D", "The model gets (x / divisor - mean) / std of each stored value x");
  add("mean", "M,...", "One number, or one for each channel");
  add("std", "S,...", "One number, or one for each channel");
  add("resize", "N",
      "Scale a picture's shorter side to this, then cut the model's window from its centre "
      "(default: just enough)");
}

#pragma once

#include <string>

#include <stepgrad/quant/report.hpp>

#include "core/text_table.hpp"
#include "train/history.hpp"

namespace train {

/// What a program says of its run.
struct Summary {
  std::string title;
  stepgrad::detail::TextRows results = {};  ///< Each a name and a value.
  std::string sample_noun = "samples";      ///< In the plural.
};

/// A self-contained HTML page with the results, the training curves and every quanter's histogram.
std::string report_page(const Summary& summary, const History& history,
                        const stepgrad::quant::Report& report);

}  // namespace train

#pragma once

#include <stepgrad/quant/report.hpp>

#include "mnist_qat/history.hpp"

/// A self-contained HTML page with the results, the training curves and every quanter's histogram.
std::string report_page(const std::string& title,
                        const std::vector<std::pair<std::string, std::string>>& results,
                        const History& history, const stepgrad::quant::Report& report);

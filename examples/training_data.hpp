#pragma once

#include "data/dataset.hpp"

/// Reads a dataset, and says on stderr what it found. An empty `path` means all of MNIST if it has
/// been downloaded, and otherwise the sample.
datasets::Dataset training_data(const std::filesystem::path& path,
                                const datasets::Options& options);

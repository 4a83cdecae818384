#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "data/options.hpp"
#include "data/samples.hpp"

/// Labelled images from users' files, as docs/datasets.md describes. This is no part of the API.
namespace datasets {

using Metadata = std::map<std::string, std::string>;
/// Sentences for the user on what was read, left out and decided.
using Notes = std::vector<std::string>;

struct Dataset {
  Samples train;
  Samples test;
  std::vector<std::string> classes;  ///< The label in the files of each class.
  Metadata metadata;                 ///< What a model must carry for `read_test_for`.
  Notes notes;
};

/// Both splits from a file or folder. Without test images, it holds some out.
Dataset read(const std::filesystem::path& path, const Options& options = {});

/// What a model records of its classes, the value of white and the end that held a table's labels.
Metadata metadata_of(const std::vector<std::string>& classes, const Options& options,
                     std::optional<bool> labels_first);

/// The names of a model's outputs: those in its metadata, or else the numbers from 0.
std::vector<std::string> class_names(const Metadata& metadata, int64_t outputs);

}  // namespace datasets

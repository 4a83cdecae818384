#include <stepgrad/core/checkpoint.hpp>

#include <algorithm>
#include <set>

#include "core/fail.hpp"
#include "core/first_rank.hpp"
#include "core/shards.hpp"

namespace stepgrad {

using detail::fail;

namespace {

constexpr const char* kVersionKey = "stepgrad_checkpoint";
constexpr const char* kVersion = "1";
constexpr const char* kSettings = "settings";

void check_version(const StateDict& file) {
  const auto found = file.metadata.find(kVersionKey);
  if (found == file.metadata.end()) throw Error("the file is not a stepgrad checkpoint");
  if (found->second != kVersion) {
    throw Error(fmt::format("it has format version {}, and this release reads {}; upgrade stepgrad",
                            found->second, kVersion));
  }
}

void check_settings(const std::map<std::string, std::string>& saved,
                    const std::map<std::string, std::string>& wanted) {
  const auto lookup = [](const auto& settings, const std::string& name) {
    return settings.contains(name) ? settings.at(name) : "unset";
  };
  std::map<std::string, std::string> either = saved;
  either.insert(wanted.begin(), wanted.end());
  std::string differences;
  for (const auto& entry : either) {
    const std::string was = lookup(saved, entry.first);
    const std::string is = lookup(wanted, entry.first);
    if (was != is) differences += fmt::format("; {} was {} and is now {}", entry.first, was, is);
  }
  if (!differences.empty()) throw Error("it was made with other settings" + differences);
}

}  // namespace

Checkpoint::Checkpoint(std::vector<CheckpointPart> parts,
                       std::map<std::string, std::string> settings)
    : parts_(std::move(parts)), settings_(std::move(settings)) {
  std::set<std::string> names = {kSettings, ""};
  for (const CheckpointPart& part : parts_) {
    if (!names.insert(part.name).second || part.name.find('.') != std::string::npos) {
      fail("Checkpoint", "the part name \"{}\" is repeated, reserved, empty or dotted", part.name);
    }
  }
}

void Checkpoint::save(const std::filesystem::path& path) const {
  StateDict file{.metadata = {{kVersionKey, kVersion}}};
  file.merge(kSettings, {.metadata = settings_});
  for (const CheckpointPart& part : parts_) file.merge(part.name, part.object.state_dict());
  file = detail::gathered(std::move(file));
  detail::write_on_first_rank(path, [&] { save_safetensors(file, path); });
}

void Checkpoint::load(const std::filesystem::path& path) {
  const StateDict file = load_safetensors(path);
  std::vector<StateDict> before;
  std::string stage;
  try {
    check_version(file);
    check_settings(file.under(kSettings).metadata, settings_);
    for (const auto& entry : file.tensors) {
      const std::string owner = entry.first.substr(0, entry.first.find('.'));
      if (std::ranges::find(parts_, owner, &CheckpointPart::name) == parts_.end()) {
        throw Error(fmt::format("it has an unexpected part \"{}\"", owner));
      }
    }
    for (const CheckpointPart& part : parts_) {
      stage = fmt::format("part \"{}\": ", part.name);
      StateDict previous = part.object.state_dict().clone();
      part.object.load_state_dict(file.under(part.name));
      before.push_back(std::move(previous));
    }
  } catch (const std::exception& error) {
    for (size_t i = before.size(); i-- > 0;) parts_[i].object.load_state_dict(before[i]);
    fail(path.string(), "{}{}", stage, error.what());
  }
}

}  // namespace stepgrad

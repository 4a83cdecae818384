// A container has its quota at the top of the hierarchy that it sees. systemd's CPUQuota lies
// further down, on the process's own group or on any slice above it. The least one holds.
#include "runtime/cpu_quota.hpp"

#include <fstream>
#include <locale>
#include <string>

#include "core/parallel.hpp"

namespace stepgrad::detail {
namespace {

namespace fs = std::filesystem;

std::ifstream opened(const fs::path& path) {
  std::ifstream file(path);
  file.imbue(std::locale::classic());
  return file;
}

// Version 2 has both numbers in one file, and version 1 a file for each.
std::optional<int64_t> quota_of(const fs::path& group) {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(opened(group / "cpu.max") >> quota >> period)) {
    opened(group / "cpu.cfs_quota_us") >> quota;
    opened(group / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return ceil_div(quota, period);
}

}  // namespace

std::optional<int64_t> cpu_quota(const fs::path& root) {
  std::optional<int64_t> least;
  const auto take = [&](const fs::path& group) {
    const std::optional<int64_t> quota = quota_of(group);
    if (quota && (!least || *quota < *least)) least = quota;
  };
  // Each line is "number:controllers:path", and that of version 2 names no controllers.
  std::ifstream lines = opened(root / "proc/self/cgroup");
  std::string number;
  std::string controllers;
  std::string path;
  while (std::getline(lines, number, ':') && std::getline(lines, controllers, ':') &&
         std::getline(lines, path)) {
    const bool limits_cpu = ("," + controllers + ",").find(",cpu,") != std::string::npos;
    if (!controllers.empty() && !limits_cpu) continue;
    fs::path group = root / (limits_cpu ? "sys/fs/cgroup/cpu" : "sys/fs/cgroup");
    take(group);
    for (const fs::path& name : fs::path(path).relative_path()) take(group /= name);
  }
  return least;
}

}  // namespace stepgrad::detail

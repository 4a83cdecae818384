#include "runtime/cpu_quota.hpp"

#include "support/checks.hpp"

namespace stepgrad::testing {
namespace {

// The quota of a system that has just these files; 0 for none.
int64_t quota_with(const std::map<std::string, std::string>& files) {
  const Scratch root;
  for (const auto& [name, content] : files) {
    create_directories((root / name).parent_path());
    write_file(root / name, content);
  }
  return detail::cpu_quota(root / "").value_or(0);
}

TEST_CASE("the least CPU quota on the way to the process's group holds") {
  const std::string own = "proc/self/cgroup";
  const std::string slice = "sys/fs/cgroup/user.slice/";
  CHECK(quota_with({}) == 0);
  CHECK(quota_with({{own, "0::/\n"}, {"sys/fs/cgroup/cpu.max", "max 100000\n"}}) == 0);
  CHECK(quota_with({{own, "0::/\n"}, {"sys/fs/cgroup/cpu.max", "250000 100000\n"}}) == 3);
  // systemd's CPUQuota=200% on the unit, and then less on its slice.
  for (const auto& [above, expected] : {std::pair{"max 100000", 2}, {"50000 100000", 1}}) {
    CHECK(quota_with({{own, "0::/user.slice/a:b.scope\n"},
                      {slice + "cpu.max", above},
                      {slice + "a:b.scope/cpu.max", "200000 100000"},
                      {slice + "other.scope/cpu.max", "1000 100000"}}) == expected);
  }
}

TEST_CASE("the CPU quota of cgroup v1 holds too") {
  const std::string lines = "5:cpuset:/elsewhere\n4:cpu,cpuacct:/job\n1:name=systemd:/\n";
  // A container sees its own group at the top, under whatever path.
  for (const std::string group : {"sys/fs/cgroup/cpu/job/", "sys/fs/cgroup/cpu/"}) {
    for (const auto& [quota, expected] : {std::pair{"400000\n", 4}, {"-1\n", 0}}) {
      CHECK(quota_with({{"proc/self/cgroup", lines},
                        {group + "cpu.cfs_quota_us", quota},
                        {group + "cpu.cfs_period_us", "100000\n"}}) == expected);
    }
  }
}

}  // namespace
}  // namespace stepgrad::testing

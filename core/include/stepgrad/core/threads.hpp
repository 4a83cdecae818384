#pragma once

namespace stepgrad {

/// The threads that an op may use: by default the CPUs that affinity and cgroup quota allow.
int num_threads();

/// Sets the threads that an op may use, for the whole process; 0 restores the default.
void set_num_threads(int count);

}  // namespace stepgrad

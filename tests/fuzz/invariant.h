#pragma once

#include <cstdio>
#include <cstdlib>

// Prints `invariant` and aborts the fuzzer unless `condition` is true.
inline void check_invariant(bool condition, const char* invariant) {
  if (condition) return;
  std::fprintf(stderr, "invariant violated: %s\n", invariant);
  std::abort();
}

// The two ways in which a simulated launch ends early. The scheduler adds where it happened.
#pragma once

#include <cstdint>
#include <sstream>
#include <string>

namespace simulator {

// The kernel has done what the ISA forbids, or cannot finish.
struct Fault {
  std::string what;
  std::string waits = "";  // of a deadlock, a line for each group of warps
};

// The kernel may be right, and uses something that is not modelled here.
struct NotSimulated {
  std::string what;
};

// Python mirrors these two. The texts last until the thread's next launch.
struct RaceReport {
  int kind;
  char const *headline, *where, *earlier_role, *earlier, *later_role, *later, *missing;
};

struct Report {
  char const *fault, *not_simulated, *where, *waits;
  RaceReport const* races;
  int race_count;
};

struct Hex {
  uint64_t value;
};

inline std::ostream& operator<<(std::ostream& out, Hex number) {
  return out << "0x" << std::hex << number.value << std::dec;
}

template <class... Parts>
std::string text(Parts const&... parts) {
  std::ostringstream out;
  (out << ... << parts);
  return out.str();
}

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(Parts... parts) {
  throw Fault{text(parts...)};
}

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void not_simulated(Parts... parts) {
  throw NotSimulated{text(parts...)};
}

}  // namespace simulator

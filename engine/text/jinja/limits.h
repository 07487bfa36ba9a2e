#pragma once

// A template comes from a model's files and its input from a client, so neither is trusted. These
// limits bound the time, memory and stack of one render.

#include <cstddef>
#include <string_view>

#include "engine/text/traced_text.h"

namespace spillway::jinja {

inline constexpr size_t kMaxSourceBytes = size_t{1} << 20;
inline constexpr size_t kMaxSteps = 20'000'000;
inline constexpr size_t kMaxTextBytes = size_t{64} << 20;        // any string, and the output
inline constexpr size_t kMaxAllocatedBytes = size_t{512} << 20;  // summed over a render
inline constexpr int kMaxNesting = 200;                          // of syntax, and of values
inline constexpr int kMaxCallDepth = 600;                        // evaluator frames

// Counts a render's steps and allocations, and throws Error at a limit. It is found through the
// thread, so that every value's constructor can charge it. Without a Meter, nothing is counted.
class Meter {
 public:
  Meter();
  ~Meter();
  Meter(const Meter&) = delete;
  Meter& operator=(const Meter&) = delete;

  static void Step(size_t steps = 1);
  static void Scan(size_t bytes) { Step(1 + (bytes / 16)); }
  static void Allocate(size_t bytes);

 private:
  size_t steps_ = 0;
  size_t allocated_ = 0;
};

// Counts one level of recursion for as long as it lives.
class DepthGuard {
 public:
  DepthGuard(int& depth, int limit);
  ~DepthGuard() { --depth_; }
  DepthGuard(const DepthGuard&) = delete;
  DepthGuard& operator=(const DepthGuard&) = delete;

 private:
  int& depth_;
};

void CheckDepth(int depth, int limit);
void CheckTextSize(size_t bytes);

// Both append within kMaxTextBytes. `part` is a view into `source`.
void AppendText(TracedText& text, std::string_view more, Origin origin = Origin::kTemplate);
void AppendPart(TracedText& text, const TracedText& source, std::string_view part);

}  // namespace spillway::jinja

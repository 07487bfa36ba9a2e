#include "engine/text/jinja/limits.h"

#include "engine/text/interruption.h"
#include "engine/text/jinja/error.h"

namespace spillway::jinja {
namespace {

thread_local Meter* active_meter = nullptr;

}  // namespace

Meter::Meter() { active_meter = this; }

Meter::~Meter() { active_meter = nullptr; }

void Meter::Step(size_t steps) {
  if (active_meter == nullptr) return;
  AllowInterruption(steps);
  active_meter->steps_ += steps;
  if (active_meter->steps_ > kMaxSteps) Fail("over the limit of {} steps", kMaxSteps);
}

void Meter::Allocate(size_t bytes) {
  if (active_meter == nullptr) return;
  AllowInterruption();
  active_meter->allocated_ += bytes;
  if (active_meter->allocated_ > kMaxAllocatedBytes) {
    Fail("over the limit of {} MiB of memory", kMaxAllocatedBytes >> 20);
  }
}

DepthGuard::DepthGuard(int& depth, int limit) : depth_(depth) {
  CheckDepth(depth_ + 1, limit);
  ++depth_;
}

void CheckDepth(int depth, int limit) {
  if (depth > limit) Fail("over the limit of {} levels of depth", limit);
}

void CheckTextSize(size_t bytes) {
  if (bytes > kMaxTextBytes) Fail("over the limit of {} MiB of output", kMaxTextBytes >> 20);
}

void AppendText(TracedText& text, std::string_view more, Origin origin) {
  CheckTextSize(text.size() + more.size());
  const size_t before = text.bytes();
  text.Append(more, origin);
  Meter::Allocate(text.bytes() - before);
}

void AppendPart(TracedText& text, const TracedText& source, std::string_view part) {
  CheckTextSize(text.size() + part.size());
  const size_t before = text.bytes();
  text.Append(source, part);
  Meter::Allocate(text.bytes() - before);
}

}  // namespace spillway::jinja

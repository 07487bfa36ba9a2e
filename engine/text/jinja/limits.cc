#include "engine/text/jinja/limits.h"

#include "engine/text/jinja/error.h"

namespace spillway::jinja {
namespace {

thread_local Meter* active_meter = nullptr;

}  // namespace

Meter::Meter() { active_meter = this; }

Meter::~Meter() { active_meter = nullptr; }

void Meter::Step(size_t steps) {
  if (active_meter == nullptr) return;
  active_meter->steps_ += steps;
  if (active_meter->steps_ > kMaxSteps) Fail("over the limit of {} steps", kMaxSteps);
}

void Meter::Allocate(size_t bytes) {
  if (active_meter == nullptr) return;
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

void AppendText(std::string& text, std::string_view more) {
  CheckTextSize(text.size() + more.size());
  Meter::Allocate(more.size());
  text += more;
}

}  // namespace spillway::jinja

#include "engine/grammar/spare_memory.h"

#include <malloc.h>

#include <atomic>

namespace spillway {
namespace {

constexpr int64_t kHeavyWorkBytes = int64_t{16} << 20;

// The work's owner may free it a little after the note, so two calls act on each.
std::atomic<int> trims_due = 0;

}  // namespace

void NoteGrammarWork(int64_t peak_bytes) {
  if (peak_bytes > kHeavyWorkBytes) trims_due = 2;
}

void ReturnGrammarMemory() {
  int due = trims_due;
  if (due > 0 && trims_due.compare_exchange_strong(due, due - 1)) malloc_trim(0);
}

}  // namespace spillway

#include "engine/kv/kv_cache.h"

#include <algorithm>

#include "kernels/api/sizes.h"

namespace spillway {

size_t KvCache::MissingPages(int slot, int tokens) const {
  const size_t needed = CeilDiv(tokens, kPageTokens);
  return needed - std::min(needed, tables_[slot].size());
}

bool KvCache::Reserve(size_t pages) {
  return region_.GrowTo((used_pages() + pages) * shape_.page_bytes());
}

void KvCache::Extend(int slot, int tokens) {
  for (size_t missing = MissingPages(slot, tokens); missing > 0; --missing) {
    tables_[slot].push_back(TakePage());
  }
}

void KvCache::Release(int slot) {
  for (const int32_t page : tables_[slot]) holes_.push(page);
  tables_[slot].clear();
}

absl::Status KvCache::Compact(Device& device, size_t spare_pages) {
  const size_t used = used_pages();
  const size_t bytes = shape_.page_bytes();
  for (std::vector<int32_t>& table : tables_) {
    for (int32_t& page : table) {
      if (static_cast<size_t>(page) < used) continue;
      const int32_t hole = TakePage();
      device.Copy(region_.base() + hole * bytes, region_.base() + page * bytes, bytes);
      page = hole;
    }
  }
  holes_ = {};
  end_page_ = used;
  SPILLWAY_RETURN_IF_ERROR(device.InsertFence()->Wait());
  region_.ShrinkTo((used + spare_pages) * bytes);
  return absl::OkStatus();
}

int32_t KvCache::TakePage() {
  if (holes_.empty()) {
    SPILLWAY_CHECK((end_page_ + 1) * shape_.page_bytes() <= region_.size());
    return static_cast<int32_t>(end_page_++);
  }
  const int32_t page = holes_.top();
  holes_.pop();
  return page;
}

}  // namespace spillway

#include "engine/text/grammar/grammar_cache.h"

#include <algorithm>
#include <map>
#include <utility>

#include "engine/text/grammar/grammar.h"

namespace spillway {

std::shared_ptr<const Grammar> GrammarCache::Find(std::string key) {
  std::unique_lock lock(mutex_);
  const auto entry = std::ranges::find(entries_, key, &Entry::key);
  if (entry == entries_.end()) return nullptr;
  std::shared_ptr<const Grammar> grammar = entry->grammar;
  lock.unlock();
  Touch(std::move(key), grammar);
  return grammar;
}

// Every entry is measured again, since one that has grown may never be looked up again.
void GrammarCache::Insert(std::string key, std::shared_ptr<const Grammar> grammar) {
  std::map<std::shared_ptr<const Grammar>, size_t> sizes;
  std::unique_lock lock(mutex_);
  for (const Entry& entry : entries_) sizes[entry.grammar] = entry.key.size();
  lock.unlock();
  for (auto& [cached, bytes] : sizes) bytes += cached->compiled.MemorySizeBytes();
  lock.lock();
  for (Entry& entry : entries_) {
    if (const auto size = sizes.find(entry.grammar); size != sizes.end())
      entry.bytes = size->second;
  }
  lock.unlock();
  Touch(std::move(key), std::move(grammar));
}

void GrammarCache::Touch(std::string key, std::shared_ptr<const Grammar> grammar) {
  const size_t bytes = key.size() + grammar->compiled.MemorySizeBytes();
  std::list<Entry> evicted;  // destroyed after the lock is released
  const std::scoped_lock lock(mutex_);
  entries_.remove_if([&](const Entry& entry) { return entry.key == key; });
  if (bytes > max_bytes_) return;
  entries_.push_front({.key = std::move(key), .grammar = std::move(grammar), .bytes = bytes});
  auto end = entries_.begin();
  for (size_t count = 0, total = 0; end != entries_.end(); ++end) {
    total += end->bytes;
    if (++count > max_grammars_ || total > max_bytes_) break;
  }
  evicted.splice(evicted.end(), entries_, end, entries_.end());
}

}  // namespace spillway

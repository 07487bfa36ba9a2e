#include "engine/text/grammar/schema/prune.h"

#include <algorithm>

namespace spillway {
namespace {

class Pruner {
 public:
  Pruner(std::vector<ValueSet>& sets, RegexPool& pool) : sets_(sets), pool_(pool) {}

  absl::Status Run(const WorkBudget& budget) {
    // A set mostly refers to later ones, so few rounds are needed.
    for (bool changed = true; changed;) {
      changed = false;
      for (size_t i = sets_.size(); i-- > 0;) {
        if (sets_[i].has_value || !HasValue(sets_[i])) continue;
        sets_[i].has_value = changed = true;
      }
      SPILLWAY_RETURN_IF_ERROR(budget.status());
    }
    if (!sets_[0].has_value) sets_[0].keywords = sets_[Culprit()].keywords;
    for (ValueSet& set : sets_) Prune(set);
    return absl::OkStatus();
  }

 private:
  [[nodiscard]] int32_t MostItems(const ArraySet& arrays) const {
    const auto end = std::ranges::find_if(arrays.prefix, [&](size_t i) { return Lacks(i); });
    if (end == arrays.prefix.end() && !Lacks(arrays.rest)) return arrays.count.most;
    return std::min<int32_t>(arrays.count.most, end - arrays.prefix.begin());
  }

  [[nodiscard]] bool Lacks(size_t set) const { return !sets_[set].has_value; }

  [[nodiscard]] bool HasValue(const ArraySet& arrays) const {
    return arrays.count.least <= MostItems(arrays);
  }

  bool HasValue(const ObjectSet& objects) {
    const auto lacks = [&](const auto& property) { return Lacks(property.value); };
    if (std::ranges::any_of(objects.required, lacks)) return false;
    int64_t missing = objects.count.least - std::ssize(objects.required) -
                      std::ssize(objects.optional) + std::ranges::count_if(objects.optional, lacks);
    for (const auto& [keys, value] : objects.unnamed) {
      if (missing > 0 && !Lacks(value)) missing -= pool_.CountTexts(keys, missing);
    }
    return missing <= 0;
  }

  bool HasValue(const ValueSet& set) {
    const auto has_value = [&](const auto& some) { return HasValue(some); };
    return std::ranges::any_of(set.scalars, [](const auto& texts) { return !texts.empty(); }) ||
           std::ranges::any_of(set.arrays, has_value) ||
           std::ranges::any_of(set.objects, has_value);
  }

  void Prune(ValueSet& set) {
    const auto has_none = [&](const auto& some) { return !HasValue(some); };
    const auto lacks = [&](const auto& property) { return Lacks(property.value); };
    std::erase_if(set.arrays, has_none);
    std::erase_if(set.objects, has_none);
    for (ArraySet& arrays : set.arrays) arrays.count.most = MostItems(arrays);
    for (ObjectSet& objects : set.objects) {
      std::erase_if(objects.optional, lacks);
      std::erase_if(objects.unnamed, lacks);
    }
  }

  // Follows required properties and items without a value, as far down as they go.
  [[nodiscard]] size_t Culprit() const {
    size_t culprit = 0;
    for (size_t outer = sets_.size(); culprit != outer;) {
      outer = culprit;
      const auto suspect = [&](size_t set) {
        if (set > outer && Lacks(set) && sets_[set].keywords != "'false'") culprit = set;
      };
      for (const ObjectSet& objects : sets_[outer].objects) {
        for (const auto& [key, value] : objects.required) suspect(value);
      }
      for (const ArraySet& arrays : sets_[outer].arrays) suspect(arrays.rest);
    }
    return culprit;
  }

  std::vector<ValueSet>& sets_;
  RegexPool& pool_;
};

}  // namespace

absl::Status PruneValueSets(std::vector<ValueSet>& sets, RegexPool& pool,
                            const WorkBudget& budget) {
  return Pruner(sets, pool).Run(budget);
}

}  // namespace spillway

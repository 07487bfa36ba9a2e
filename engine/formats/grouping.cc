#include "engine/formats/grouping.h"

#include <algorithm>
#include <bit>
#include <span>

#include "base/sizes.h"
#include "engine/checkpoint/digest.h"

namespace spillway {
namespace {

// This is the usual case, and far quicker to check than to sort.
bool HasConsecutiveGroups(std::span<const uint32_t> group_of_input, size_t size) {
  uint32_t differences = 0;
  for (uint32_t group = 0; !group_of_input.empty(); ++group) {
    const auto run = group_of_input.first(std::min(size, group_of_input.size()));
    for (const uint32_t stated : run) differences |= stated ^ group;
    group_of_input = group_of_input.subspan(run.size());
  }
  return differences == 0;
}

// `name` is that of the tensor, for messages.
absl::StatusOr<Grouping> GroupByIndex(std::span<const uint32_t> group_of_input, int groups,
                                      std::string_view name) {
  const auto inputs = static_cast<int>(group_of_input.size());
  const auto size = static_cast<int>(std::ranges::count(group_of_input, 0U));
  const bool fills_groups = size > 0 && CeilDiv(inputs, size) == groups;
  if (fills_groups && HasConsecutiveGroups(group_of_input, size)) return Grouping{.size = size};
  // The index may lie in a mapped file, which could change between the check and the use.
  const std::vector<uint32_t> copy(group_of_input.begin(), group_of_input.end());
  for (const uint32_t group : copy) {
    if (group < static_cast<uint32_t>(groups)) continue;
    return InvalidArgument("{} names group {} of {}; download or quantize the model again", name,
                           static_cast<int32_t>(group), groups);
  }
  absl::Status uneven = InvalidArgument(
      "{} makes groups of unequal sizes; download or quantize the model again", name);
  if (!fills_groups) return uneven;

  Grouping grouping{.size = size, .input_order = std::vector<int32_t>(inputs)};
  std::vector<int> filled(groups);
  for (int input = 0; input < inputs; ++input) {
    const auto group = static_cast<int>(copy[input]);
    const int place = group * size + filled[group];
    if (++filled[group] > size || place >= inputs) return uneven;
    grouping.input_order[place] = input;
  }
  return grouping;
}

uint64_t DigestOrder(const std::vector<int32_t>& order) {
  Digest digest;
  digest.AddBytes({reinterpret_cast<const char*>(order.data()), order.size() * sizeof(int32_t)});
  return order.empty() ? 0 : digest.value();
}

std::optional<Grouping> ConsecutiveGroups(const ImportSite& site, int groups) {
  const std::optional<int> size = FindGroupSize(site, groups);
  if (!size) return std::nullopt;
  return Grouping{.size = *size};
}

std::optional<Grouping> IndexedGroups(const ImportSite& site, const GroupIndex& index, int groups) {
  const std::string name = site.Name(index.suffix);
  const Tensor* stored = site.lookup.Words(name, {site.slot.inputs});
  if (stored == nullptr) return std::nullopt;
  const absl::StatusOr<Tensor> tensor = stored->CopiedInto(site.slot.buffers.get());
  if (!tensor.ok()) return site.Refuse(tensor.status());
  const std::shared_ptr<const uint32_t> words = tensor->Words();
  const std::span entries(words.get(), static_cast<size_t>(site.slot.inputs));
  if (index.may_be_unset && std::ranges::count(entries, ~0U) > 0) {
    return ConsecutiveGroups(site, groups);
  }
  absl::StatusOr<Grouping> grouping = GroupByIndex(entries, groups, name);
  if (grouping.ok()) return *std::move(grouping);
  return site.Refuse(grouping.status());
}

}  // namespace

absl::StatusOr<Grouping> StoredGrouping::Read(BufferPool* pool) const {
  if (!index) return Grouping{.size = size};
  SPILLWAY_ASSIGN_OR_RETURN(const Tensor tensor, index->CopiedInto(pool));
  const std::shared_ptr<const uint32_t> words = tensor.Words();
  absl::StatusOr<Grouping> grouping =
      GroupByIndex({words.get(), tensor.bytes / sizeof(uint32_t)}, groups, /*name=*/"");
  if (grouping.ok() && grouping->size == size) return grouping;
  return InvalidArgument("the weights changed while they were loading; start again");
}

std::optional<StoredGrouping> FindGrouping(const ImportSite& site, const GroupIndex& index,
                                           int groups, MatrixFormat& format) {
  const Tensor* tensor = site.Peek(index.suffix);
  const bool indexed =
      (tensor != nullptr && tensor->bytes > 0) || (site.config.scattered_groups && groups > 1);
  const std::optional<Grouping> grouping =
      indexed ? IndexedGroups(site, index, groups) : ConsecutiveGroups(site, groups);
  if (!grouping) return std::nullopt;
  format.group_size = groups == 1 ? -1 : grouping->size;
  format.act_order = !grouping->input_order.empty();
  format.order_digest = DigestOrder(grouping->input_order);
  StoredGrouping stored{.groups = groups, .size = grouping->size};
  if (format.act_order && tensor != nullptr) stored.index = *tensor;
  return stored;
}

int CountGroups(const ImportSite& site, int64_t stored) {
  if (stored >= 1 && stored <= site.slot.inputs) return static_cast<int>(stored);
  const int64_t size = site.config.group_size.value_or(-1);
  return size < 1 ? 1 : static_cast<int>(CeilDiv<int64_t>(site.slot.inputs, size));
}

std::optional<int> FindGroupSize(const ImportSite& site, int groups) {
  const int inputs = site.slot.inputs;
  if (groups == 1) return inputs;
  const auto fits = [&](int size) {
    return size >= 1 && size < inputs && CeilDiv(inputs, size) == groups;
  };
  const int stated = site.config.group_size.value_or(-1);
  if (fits(stated)) return stated;

  // Producers use a divisor of the width or a power of two.
  const int least = CeilDiv(inputs, groups);
  const auto power = static_cast<int>(std::bit_ceil(static_cast<unsigned>(least)));
  const bool divides = inputs % groups == 0;
  if (divides && (power == least || !fits(power))) return least;
  if (!divides && fits(power)) return power;
  return site.Refuse(
      "cannot tell the size of the {} groups over the {} inputs of {}; set group_size in the "
      "quantization settings",
      groups, inputs, site.slot.module);
}

}  // namespace spillway

#include "tests/unit/engine/experts/toy_experts.h"

#include <cstdlib>
#include <cstring>

#include "engine/experts/expert_packer.h"

namespace spillway {

ToyExperts::ToyExperts(int layers, int experts, int slices, int seed, int sizes) : seed_(seed) {
  spec_.hidden_size = 32;
  spec_.experts = {.count = experts, .top_k = 2, .width = 128 * slices};
  layout_ = {.experts = experts, .slices = slices};
  for (int layer = 0; layer < layers; ++layer) {
    spec_.layers.push_back({.has_experts = false});
    spec_.layers.push_back({.has_experts = true});
    layout_.model_layers.push_back(2 * layer + 1);
    layout_.formats.push_back({spec_.hidden_size,
                               layer % sizes == 2 ? 256 : 128,
                               slices,
                               {16},
                               {16},
                               layer % sizes == 1});
    for (int expert = 0; expert < experts; ++expert) {
      std::vector<std::byte*> targets(slices);
      for (std::byte*& target : targets) {
        target = records_.emplace_back(layout_.formats[layer].record_bytes()).data();
      }
      PackExpert(Weights(2 * layer + 1, expert), layout_.formats[layer], targets);
    }
  }
}

bool ToyExperts::Matches(RecordId record, const std::byte* bytes) const {
  return std::memcmp(records_[record].data(), bytes, records_[record].size()) == 0;
}

RecordId ToyExperts::Identify(const std::byte* bytes) const {
  for (RecordId record = 0; record < layout_.records(); ++record) {
    if (std::memcmp(records_[record].data(), bytes, 16) == 0 && Matches(record, bytes))
      return record;
  }
  return -1;
}

absl::StatusOr<ExpertWeights> ToyExperts::ReadExpert(int layer, int expert) const {
  SPILLWAY_RETURN_IF_ERROR(before_read(reads_++));
  return Weights(layer, expert);
}

ExpertWeights ToyExperts::Weights(int model_layer, int expert) const {
  Random random((seed_ * 100 + model_layer) * 10000 + expert);
  const auto draw = [&](int outputs, int inputs) {
    return MakeDense(outputs, inputs, DType::kF32, random.Normals(outputs * inputs));
  };
  const int width = layout_.slices * layout_.formats[model_layer / 2].width;
  const int hidden = spec_.hidden_size;
  return {draw(width, hidden), draw(width, hidden), draw(hidden, width)};
}

ToyRouter::ToyRouter(int layers, int experts, int top_k, float skew, uint64_t seed)
    : experts_(experts),
      top_k_(top_k),
      random_(seed),
      biases_(random_.Normals(layers * experts, skew)) {}

std::vector<int> ToyRouter::Choose(int layer, int rows) {
  std::vector<int> chosen;
  std::vector<int> order(experts_);
  for (int row = 0; row < rows; ++row) {
    const std::vector<float> noise = random_.Normals(experts_);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::partial_sort(order, order.begin() + top_k_, {}, [&](int expert) {
      return -noise[expert] - biases_[layer * experts_ + expert];
    });
    chosen.insert(chosen.end(), order.begin(), order.begin() + top_k_);
  }
  return chosen;
}

std::vector<int> ToyRouter::Count(int layer, int rows) {
  std::vector<int> counts(experts_);
  for (const int expert : Choose(layer, rows)) ++counts[expert];
  return counts;
}

ScratchFolder::ScratchFolder() {
  std::string name = std::filesystem::temp_directory_path() / "spillway-experts-XXXXXX";
  SPILLWAY_CHECK(mkdtemp(name.data()) != nullptr);
  path_ = name;
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::vector<std::string> ScratchFolder::Names() const {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(path_)) {
    names.push_back(entry.path().filename());
  }
  return names;
}

}  // namespace spillway

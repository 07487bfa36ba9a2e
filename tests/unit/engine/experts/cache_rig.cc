#include "tests/unit/engine/experts/cache_rig.h"

#include <cmath>
#include <cstring>
#include <set>

namespace spillway {

CacheRig::CacheRig(const ToyExperts& model, const Settings& settings)
    : layout_(model.layout()),
      hidden_size_(model.spec().hidden_size),
      random_(settings.seed),
      tally_(model),
      device_(tally_, random_.Bits()),
      budget_(RoundUp((settings.slots + 4) * layout_.max_record_bytes(), kExtent)),
      kv_(device_.ReserveAddresses(budget_.limit()).value(), kExtent, budget_, Pool::kKv) {
  ExpertCache::Parts parts = {
      device_, layout_, kTopK, settings.options,
      SlotPools(layout_, ExpertCache::kMinSlots, settings.slots * layout_.max_record_bytes())};
  parts.region = std::make_unique<Region>(device_.ReserveAddresses(budget_.limit()).value(),
                                          kExtent, budget_, Pool::kExperts);
  parts.policy = std::make_unique<ExpertPolicy>(layout_.layers(), layout_.experts);
  auto tier = LoadHostTier(model, layout_, *parts.policy, device_,
                           settings.host_slots * layout_.max_record_bytes(), settings.options, 1);
  auto host = std::make_unique<WatchedHostTier>(std::move(tier).value(), device_, layout_);
  auto host_device = std::make_unique<SlowHostDevice>(model, tally_, *host, random_.Bits());
  host_device_ = host_device.get();
  parts.host = std::move(host);
  parts.host_device = std::move(host_device);
  cache_ = std::make_unique<ExpertCache>(std::move(parts));
}

bool CacheRig::ResizeKv(size_t bytes) {
  kv_.ShrinkTo(bytes);
  while (!kv_.GrowTo(bytes)) {
    if (!cache_->Shrink(bytes - kv_.size())) return false;
  }
  cache_->Refill(budget_.spare());
  return true;
}

absl::Status CacheRig::Step(ToyRouter& router, int rows) {
  // The fake devices refuse memory at random, so a retry succeeds in the end.
  for (int tries = 0; !cache_->Prepare(rows); ++tries) {
    if (tries == 100) return absl::ResourceExhaustedError("the step was never prepared");
  }
  layers_.clear();
  for (int layer = 0; layer < layout_.layers(); ++layer)
    layers_.push_back(Route(router, layer, rows));
  input_.assign(rows * hidden_size_, 0);
  for (int row = 0; row < rows; ++row) input_[row * hidden_size_] = row;
  residual_.assign(rows * hidden_size_, 0);

  for (int layer = 0; layer < layout_.layers(); ++layer) {
    SPILLWAY_RETURN_IF_ERROR(RunLayer(layer, rows));
  }
  SPILLWAY_RETURN_IF_ERROR(device_.InsertFence()->Wait());
  CheckStep(rows);
  return absl::OkStatus();
}

CacheRig::Layer CacheRig::Route(ToyRouter& router, int layer, int rows) const {
  const std::vector<int> chosen = router.Choose(layer, rows);
  Layer result;
  for (const int expert : chosen) {
    result.choices.push_back({expert, 1.0F + result.choices.size() % 3});
  }
  result.places.resize(chosen.size());
  for (int expert = 0; expert < layout_.experts; ++expert) {
    // Backwards, since places may be in any order within an expert.
    for (int index = rows * kTopK - 1; index >= 0; --index) {
      if (chosen[index] != expert) continue;
      result.places[index] = static_cast<int>(result.place_rows.size());
      result.place_rows.push_back(index / kTopK);
    }
  }
  result.outputs.assign(layout_.slices * chosen.size() * hidden_size_, NAN);
  return result;
}

std::unique_ptr<Fence> CacheRig::QueuePrediction(const Layer& next) {
  std::vector<Choice> guesses = next.choices;
  for (Choice& guess : guesses) {
    if (random_.Below(3) == 0) guess.expert = random_.Below(layout_.experts);
  }
  RouteOp route;
  cache_->AddPrediction(route);
  device_.Enqueue([=] { std::ranges::copy(guesses, route.host_choices); });
  return device_.InsertFence();
}

absl::Status CacheRig::RunLayer(int index, int rows) {
  Layer& layer = layers_[index];
  RouteOp route;
  cache_->AddHostCopies(route);
  device_.Enqueue([this, route, &layer] {
    std::ranges::copy(layer.choices, route.host_choices);
    if (route.host_input == nullptr) return;
    std::memcpy(route.host_input, input_.data(), std::span(input_).size_bytes());
  });
  const std::unique_ptr<Fence> routed = device_.InsertFence();
  const std::unique_ptr<Fence> predicted =
      cache_->WantsPrediction(index) ? QueuePrediction(layers_[index + 1]) : nullptr;

  const ExpertsOp experts = {.format = layout_.formats[index],
                             .choices = rows * kTopK,
                             .job_rows = JobRows(rows * kTopK, layout_.experts),
                             .input = {input_.data(), DType::kF16, hidden_size_},
                             .place_rows = layer.place_rows.data(),
                             .outputs = layer.outputs.data()};
  CombineOp combine = {.rows = rows,
                       .width = hidden_size_,
                       .top_k = kTopK,
                       .slices = layout_.slices,
                       .choices = layer.choices.data(),
                       .places = layer.places.data(),
                       .outputs = layer.outputs.data(),
                       .residual = residual_.data()};
  SPILLWAY_RETURN_IF_ERROR(cache_->Compute(index, experts, *routed, predicted.get(), combine));
  device_.Run(combine);
  return absl::OkStatus();
}

void CacheRig::CheckStep(int rows) {
  ExpertTally::Counts counts;
  std::set<RecordId> needed;
  for (int row = 0; row < rows; ++row) {
    float sum = 0;  // of small whole numbers, so it is exact
    for (int layer = 0; layer < layout_.layers(); ++layer) {
      for (const Choice& choice : std::span(layers_[layer].choices).subspan(row * kTopK, kTopK)) {
        const RecordId first = (layer * layout_.experts + choice.expert) * layout_.slices;
        for (RecordId record = first; record < first + layout_.slices; ++record) {
          counts[{record, row}] = 1;
          needed.insert(record);
          sum += choice.weight * (record + 1);
        }
      }
    }
    ASSERT_EQ(residual_[row * hidden_size_], sum) << "row " << row;
  }
  EXPECT_TRUE(tally_.Take() == counts) << "a record was not computed exactly once";
  needs_ += needed.size();
}

}  // namespace spillway

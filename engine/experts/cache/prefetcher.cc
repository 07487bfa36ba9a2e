#include "engine/experts/cache/prefetcher.h"

#include <algorithm>

namespace spillway {
namespace {

// About the time from one layer's experts to the next one's routing.
constexpr double kSecondsBetweenLayers = 50e-6;

}  // namespace

void Prefetcher::CheckPrediction(int layer, const StepStaging& step) {
  if (predicted_layer_ != layer) return;
  stats_.predictions += prediction_.size();
  for (size_t i = 0; i < prediction_.size(); ++i) {
    const auto row = step.choices.subspan(i / step.top_k * step.top_k, step.top_k);
    stats_.correct_predictions += std::ranges::count(row, prediction_[i].expert, &Choice::expert);
  }
}

absl::Status Prefetcher::Prefetch(int layer, const LayerPlan& plan, const StepStaging& step,
                                  double host_seconds, Fence* predicted) {
  const double idle = std::max(0.0, host_seconds - slots_.BacklogSeconds()) + kSecondsBetweenLayers;
  const double record_seconds = transfer_cost_.Seconds(TransferAmounts(plan.record_bytes));
  const auto fitting = static_cast<int>(std::min(idle / record_seconds, 1e3));

  wanted_.clear();
  if (predicted != nullptr) {
    SPILLWAY_RETURN_IF_ERROR(predicted->Wait());
    predicted_layer_ = layer + 1;
    prediction_.assign(step.predicted.begin(), step.predicted.end());
    ListPredictedMisses(step);
    wanted_.resize(std::min<size_t>(wanted_.size(), std::min(fitting + 1, room(predicted_layer_))));
    stats_.prefetches += wanted_.size();
    if (!wanted_.empty()) SPILLWAY_RETURN_IF_ERROR(slots_.Fetch(wanted_, /*may_keep=*/false));
  }
  // One record may run over into the next layer, but only if nothing else is being transferred.
  int left = slots_.fetching() ? fitting - static_cast<int>(wanted_.size()) : std::max(fitting, 1);
  for (const RecordId record : plan.misses) {
    if (left <= 0 || room(layer) == 0 || !plan.may_keep) break;
    if (!IsFetchable(record) || !slots_.tables().OfLayer(layer).WouldKeep(record)) continue;
    SPILLWAY_RETURN_IF_ERROR(slots_.Fetch({&record, 1}, /*may_keep=*/true));
    --left;
  }
  return absl::OkStatus();
}

int Prefetcher::room(int layer) const {
  return std::min(slots_.tables().OfLayer(layer).unheld(), host_.room(layer));
}

bool Prefetcher::IsFetchable(RecordId record) const {
  return !slots_.tables().Has(record) && host_.Has(record);
}

// Every row's first choice comes before any second choice, since it is likelier to be right.
void Prefetcher::ListPredictedMisses(const StepStaging& step) {
  for (int rank = 0; rank < step.top_k; ++rank) {
    for (int row = 0; row < step.rows; ++row) {
      const int expert = prediction_[row * step.top_k + rank].expert;
      for (int slice = 0; slice < layout_.slices; ++slice) {
        const RecordId record = layout_.RecordOf(predicted_layer_, expert, slice);
        if (IsFetchable(record) && std::ranges::count(wanted_, record) == 0) {
          wanted_.push_back(record);
        }
      }
    }
  }
}

}  // namespace spillway

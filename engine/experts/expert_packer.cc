#include "engine/experts/expert_packer.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <new>
#include <numeric>
#include <utility>
#include <vector>

#include "base/parallel_for.h"
#include "engine/weights/expert_encoding.h"
#include "kernels/api/blocks/block_tiles.h"
#include "kernels/api/expert_ops.h"
#include "kernels/cpu/experts/tile_writer.h"

namespace spillway {
namespace {

// Slices are multiples of the widest strip of a TiledMatrix, so that no strip spans two of them.
constexpr int kSliceStep = 128;

absl::Status CheckExpertShape(const ModelSpec& spec) {
  const ExpertSpec& experts = spec.experts;
  if (experts.count < 1 || experts.count > kMaxLayerRecords) {
    return InvalidArgument("a layer has {} experts; use a model with 1 to {}", experts.count,
                           kMaxLayerRecords);
  }
  if (const int max_top_k = std::min(experts.count, kMaxTopK);
      experts.top_k < 1 || experts.top_k > max_top_k) {
    return InvalidArgument("a token chooses {} experts; use a model that chooses 1 to {}",
                           experts.top_k, max_top_k);
  }
  if (spec.hidden_size < 1 || spec.hidden_size % 8 != 0) {
    return InvalidArgument(
        "experts cannot have a hidden size of {}; use a model with a multiple of 8",
        spec.hidden_size);
  }
  if (experts.width < 1) {
    return InvalidArgument("experts cannot be {} wide; check the model's config.json",
                           experts.width);
  }
  return absl::OkStatus();
}

TileEncoding ContainerOf(const PackedEncoding& encoding) {
  if (encoding.block) return TileEncodingOf(*encoding.block);
  if (encoding.bits > 8) return {16, kChunkInputs};
  const int bits = encoding.bits <= 4 ? encoding.bits : 8;
  if (encoding.output_group != 0) return {bits, kStepInputs, encoding.output_group};
  return {bits, std::min(encoding.group_inputs, TiledMatrix{.encoding = {bits}}.strip_inputs())};
}

// Where gate and up are grouped across outputs, a slice is runs of consecutive channels, each with
// one channel from each of the slice's groups. A run must cover whole scale sets of down.
bool KeepsGroupsWhole(const ExpertFormat& format, int slice_width) {
  const int group = format.gate_up_encoding.output_group;
  if (group == 0) return true;
  const TileEncoding& down = format.down_encoding;
  if (down.is_block()) return false;  // its inputs cannot be reordered
  const int min_run = down.bits == 16 || down.output_group != 0 ? 1 : down.set_inputs;
  return slice_width % (group * min_run) == 0;
}

void CutIntoSlices(ExpertLayout& layout, int width, int slices) {
  layout.slices = slices;
  for (ExpertFormat& format : layout.formats) {
    format.slices = slices;
    format.width = RoundUp(width / slices, kChunkInputs);
  }
}

// The matrix's inputs sorted by group, and then padding up to `size`.
std::vector<int32_t> PaddedOrder(const Matrix& matrix, bool sorted, int size) {
  SPILLWAY_CHECK(InputsOf(matrix) <= size);
  std::vector<int32_t> order(size, kPaddingIndex);
  std::iota(order.begin(), order.begin() + InputsOf(matrix), 0);
  if (sorted) std::ranges::copy(InputOrderOf(matrix), order.begin());
  return order;
}

// The channels of each slice in turn.
std::vector<int32_t> ChannelOrder(const ExpertWeights& weights, const ExpertFormat& format) {
  const int size = format.slices * format.width;
  const int group = format.gate_up_encoding.output_group;
  if (group == 0) return PaddedOrder(weights.down, true, size);
  SPILLWAY_CHECK(InputsOf(weights.down) == size);
  SPILLWAY_CHECK(format.down_encoding.bits == 16 || InputOrderOf(weights.down).empty());
  const int slice_groups = format.width / group;
  std::vector<int32_t> channels;
  channels.reserve(size);
  for (int slice = 0; slice < format.slices; ++slice) {
    for (int i = 0; i < format.width; ++i) {
      channels.push_back((i / slice_groups * format.slices + slice) * slice_groups +
                         i % slice_groups);
    }
  }
  return channels;
}

std::vector<std::byte*> PlacesIn(std::span<std::byte* const> records, size_t offset) {
  std::vector<std::byte*> places(records.begin(), records.end());
  for (std::byte*& place : places) place += offset;
  return places;
}

// Writes the gate, the up, or both interleaved. Each target gets the channels of one slice.
void WriteChannelRows(const TileSource& source, const TiledMatrix& shape,
                      std::span<std::byte* const> targets) {
  if (!shape.encoding.is_block()) return WriteTiles(source, shape, targets);
  std::vector<BlockMatrix> parts;
  parts.reserve(source.parts.size());
  for (const Matrix* part : source.parts) parts.push_back(std::get<BlockMatrix>(*part));
  std::vector<int32_t> picks;
  for (const int32_t channel : source.rows) {
    for (int part = 0; part < std::ssize(parts); ++part) {
      picks.push_back(channel == kPaddingIndex ? channel : part * parts[0].outputs + channel);
    }
  }
  const BlockMatrix rows = SelectBlockRows(std::move(parts), std::move(picks));
  for (int slice = 0; slice < std::ssize(targets); ++slice) {
    WriteBlockTiles(rows, slice * shape.outputs, shape, targets.subspan(slice, 1));
  }
}

}  // namespace

absl::StatusOr<ExpertLayout> LayOutExperts(const ModelSource& model, size_t max_record_bytes) {
  const ModelSpec& spec = model.spec();
  ExpertLayout layout{.experts = spec.experts.count};
  for (int layer = 0; layer < std::ssize(spec.layers); ++layer) {
    if (!spec.layers[layer].has_experts) continue;
    const ExpertEncoding encoding = FitToShape(model.EncodingOfExperts(layer), spec);
    layout.model_layers.push_back(layer);
    layout.formats.push_back(
        {.hidden_size = spec.hidden_size,
         .gate_up_encoding = ContainerOf(encoding.gate_and_up),
         .down_encoding = ContainerOf(encoding.down),
         .has_input_order = encoding.has_input_order && encoding.gate_and_up.bits <= 8});
    if (encoding.up) layout.formats.back().up_encoding = ContainerOf(*encoding.up);
  }
  if (layout.formats.empty()) return layout;
  SPILLWAY_RETURN_IF_ERROR(CheckExpertShape(spec));

  const int width = spec.experts.width;
  CutIntoSlices(layout, width, 1);
  const int max_slices = std::min(kMaxLayerRecords / layout.experts, width / kSliceStep);
  for (int slices = 2; slices <= max_slices && layout.max_record_bytes() > max_record_bytes;
       ++slices) {
    const auto fits = [&](const ExpertFormat& format) {
      return KeepsGroupsWhole(format, width / slices);
    };
    if (width % (slices * kSliceStep) == 0 && std::ranges::all_of(layout.formats, fits)) {
      CutIntoSlices(layout, width, slices);
    }
  }
  return layout;
}

void PackExpert(const ExpertWeights& weights, const ExpertFormat& format,
                std::span<std::byte* const> records) {
  SPILLWAY_CHECK(std::ssize(records) == format.slices);
  const int hidden = format.hidden_size;
  const auto channels = ChannelOrder(weights, format);
  const auto inputs = PaddedOrder(weights.gate, format.has_input_order, hidden);
  const std::array gate_and_up = {&weights.gate, &weights.up};
  const auto parts = std::span(gate_and_up);
  WriteChannelRows({parts.first(format.up_encoding ? 1 : 2), channels, inputs}, format.gate_up(),
                   records);
  if (format.up_encoding) {
    WriteChannelRows({parts.last(1), channels, inputs}, format.up(),
                     PlacesIn(records, format.up_offset()));
  }

  const std::vector<std::byte*> downs = PlacesIn(records, format.down_offset());
  if (format.down_encoding.is_block()) {
    WriteBlockTiles(std::get<BlockMatrix>(weights.down), 0, format.down(), downs);
  } else {
    const std::array down = {&weights.down};
    WriteTiles({down, PaddedOrder(weights.gate, false, hidden), channels}, format.down(), downs);
  }

  const size_t order_bytes = format.has_input_order ? hidden * sizeof(int32_t) : 0;
  for (std::byte* record : records) {
    std::memcpy(record + format.order_offset(), inputs.data(), order_bytes);
    std::fill(record + format.order_offset() + order_bytes, record + format.record_bytes(),
              std::byte{0});
  }
}

absl::Status ReadAndPackExpert(const ModelSource& model, const ExpertLayout& layout, RecordId first,
                               std::byte* target) {
  const int layer = layout.LayerOf(first);
  SPILLWAY_ASSIGN_OR_RETURN(const ExpertWeights weights,
                            model.ReadExpert(layout.model_layers[layer], layout.ExpertOf(first)));
  std::vector<std::byte*> records(layout.slices);
  for (int slice = 0; slice < layout.slices; ++slice) {
    records[slice] = target + slice * layout.BytesOf(first);
  }
  PackExpert(weights, layout.formats[layer], records);
  return absl::OkStatus();
}

absl::Status PackAllExperts(const ModelSource& model, const ExpertLayout& layout, int threads,
                            PackTargets targets) try {
  return ParallelFor(layout.layers() * layout.experts, threads, [&](int expert, int thread) {
    const RecordId first = expert * layout.slices;
    SPILLWAY_RETURN_IF_ERROR(ReadAndPackExpert(model, layout, first, targets.place(first, thread)));
    return targets.packed(first, thread);
  });
} catch (const std::bad_alloc&) {
  return absl::ResourceExhaustedError("ran out of RAM while loading experts; lower --host-memory");
}

}  // namespace spillway

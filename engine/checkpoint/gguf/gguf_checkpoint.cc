#include "engine/checkpoint/gguf/gguf_checkpoint.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "base/message_text.h"
#include "engine/checkpoint/gguf/gguf_names.h"

namespace spillway {
namespace {

constexpr std::string_view kGgufTypePrefix = "GGUF ";

absl::Status GgufCutShort(const std::string& name, size_t bytes) {
  return InvalidArgument("{} is cut short at {} bytes; download it again", name, bytes);
}

Tensor TensorOfGguf(const GgufTensor& stored, const MappedFile& file) {
  Tensor tensor{.type = std::string(stored.type->name),
                .shape = stored.shape,
                .bytes = stored.bytes,
                .file = file.source,
                .file_offset = stored.offset,
                .mapped = file.data != nullptr};
  if (tensor.mapped) tensor.data = {file.data, file.data.get() + stored.offset};
  if (!tensor.FloatType()) tensor.type.insert(0, kGgufTypePrefix);
  return tensor;
}

int64_t GgufIntegerOr(const GgufHeader& header, std::string_view key, int64_t fallback) {
  const auto* value = header.Find<int64_t>(key);
  return value == nullptr ? fallback : *value;
}

absl::Status CheckPlaceOfPart(const std::string& name, const GgufHeader& header, int64_t index,
                              int64_t count) {
  // Merging parts leaves a count of 0.
  const int64_t stated_count = std::max<int64_t>(GgufIntegerOr(header, "split.count", 1), 1);
  const int64_t stated_index = GgufIntegerOr(header, "split.no", 0);
  if (stated_count == count && stated_index == index) return absl::OkStatus();
  return InvalidArgument(
      "{} says that it is part {} of {}; download the model again, and keep the parts' names", name,
      static_cast<uint64_t>(stated_index) + 1, stated_count);
}

}  // namespace

absl::StatusOr<GgufPart> MapGgufPart(const std::filesystem::path& path) {
  SPILLWAY_ASSIGN_OR_RETURN(MappedFile file, MapFile(path));
  absl::StatusOr<std::optional<GgufHeader>> parsed = ParseGgufHeader({file.data.get(), file.size});
  SPILLWAY_RETURN_IF_ERROR(file.source->CheckUnchanged());
  if (!parsed.ok()) return InvalidArgument("{} {}", path.string(), MessageOf(parsed.status()));
  if (!*parsed) return GgufCutShort(path, file.size);
  return GgufPart{**std::move(parsed), std::move(file)};
}

absl::StatusOr<GgufCheckpoint> JoinGgufParts(
    std::string_view any_part,
    absl::FunctionRef<absl::StatusOr<GgufPart>(const std::string& name)> read_part) {
  const std::vector<std::string> names = GgufPartNames(any_part);
  GgufCheckpoint checkpoint{.name = names.front()};
  for (int index = 0; const std::string& name : names) {
    SPILLWAY_ASSIGN_OR_RETURN(GgufPart part, read_part(name));
    if (const std::optional<std::string> companion = DescribeGgufCompanion(part.header)) {
      return InvalidArgument("{} {}", name, *companion);
    }
    if (part.header.least_file_bytes > part.file.size) return GgufCutShort(name, part.file.size);
    SPILLWAY_RETURN_IF_ERROR(CheckPlaceOfPart(name, part.header, index, std::ssize(names)));
    for (const GgufTensor& tensor : part.header.tensors) {
      if (checkpoint.tensors.emplace(tensor.name, TensorOfGguf(tensor, part.file)).second) continue;
      return InvalidArgument("{} repeats {} from another part; download the model again", name,
                             Excerpt(tensor.name));
    }
    if (checkpoint.tensors.size() > kMaxGgufTensors) {
      return InvalidArgument("{} has more tensors than any model; download it again", name);
    }
    if (part.file.source) checkpoint.files.push_back(part.file.source);
    if (index++ == 0) checkpoint.header = std::move(part.header);
  }
  const int64_t found = std::ssize(checkpoint.tensors);
  const int64_t stated = GgufIntegerOr(checkpoint.header, "split.tensors.count", found);
  if (names.size() > 1 && stated != found) {
    return InvalidArgument(
        "{} says that the parts have {} tensors, but they have {}; download them all again",
        checkpoint.name, stated, found);
  }
  return checkpoint;
}

absl::StatusOr<GgufCheckpoint> ReadGgufCheckpoint(const std::filesystem::path& path) {
  const std::vector<std::string> names = GgufPartNames(path.string());
  std::vector<std::string> missing;
  for (const std::filesystem::path part : names) {
    std::error_code error;
    if (!std::filesystem::exists(part, error) && !error) missing.push_back(part.filename());
  }
  if (names.size() > 1 && !missing.empty()) {
    return absl::NotFoundError(
        fmt::format("{} lacks {} of its {} parts ({}); download them into the same folder",
                    path.string(), missing.size(), names.size(), ListExamples(missing)));
  }
  return JoinGgufParts(path.string(), [](const std::string& name) { return MapGgufPart(name); });
}

std::optional<std::string> DescribeGgufCompanion(const GgufHeader& header) {
  const auto says = [&](std::string_view key, std::string_view value) {
    const auto* stated = header.Find<std::string>(key);
    return stated != nullptr && *stated == value;
  };
  const auto instead_of_model = [](std::string_view what) {
    return fmt::format("is {}, not a model; give the model's own GGUF file", what);
  };
  if (says("general.type", "adapter") || header.Has("adapter.type")) {
    return "is a LoRA adapter; merge it into its model with llama.cpp's llama-export-lora";
  }
  if (says("general.type", "imatrix")) return instead_of_model("an importance matrix");
  if (says("general.type", "mmproj") || says("general.architecture", "clip")) {
    return instead_of_model("a vision or audio projector");
  }
  if (says("general.architecture", "controlvector")) return instead_of_model("a control vector");
  const auto has_tensor = [&](std::string_view piece) {
    return std::ranges::any_of(header.tensors, [&](const GgufTensor& tensor) {
      return tensor.name.find(piece) != std::string::npos;
    });
  };
  if (GgufIntegerOr(header, "split.count", 1) <= 1 && has_tensor(".nextn.") &&
      !has_tensor("blk.0.")) {
    return instead_of_model("a draft head");
  }
  return std::nullopt;
}

const GgmlType* GgmlTypeOf(const Tensor& tensor) {
  if (!tensor.type.starts_with(kGgufTypePrefix)) return nullptr;
  return FindGgmlType(std::string_view(tensor.type).substr(kGgufTypePrefix.size()));
}

Tensor GgufRows(const Tensor& tensor, int64_t first, int64_t count) {
  const GgmlType* type = tensor.FloatType() ? FindGgmlType(tensor.type) : GgmlTypeOf(tensor);
  const size_t row_bytes = tensor.shape.back() / type->block_values * type->block_bytes;
  SPILLWAY_CHECK((first + count) * row_bytes <= tensor.bytes);
  Tensor rows = tensor;
  rows.shape = {count, tensor.shape.back()};
  rows.bytes = count * row_bytes;
  rows.file_offset += first * row_bytes;
  if (tensor.data) rows.data = {tensor.data, tensor.data.get() + first * row_bytes};
  return rows;
}

}  // namespace spillway

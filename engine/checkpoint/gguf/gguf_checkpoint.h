#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "base/status.h"
#include "engine/checkpoint/gguf/gguf_header.h"
#include "engine/checkpoint/io/watched_file.h"
#include "engine/checkpoint/tensor.h"

namespace spillway {

struct GgufPart {
  GgufHeader header;
  MappedFile file;  // for a file that is not on this machine, only `size` is set
};

// A model's parts, joined. If they are not on this machine, the tensors have no data and no file.
struct GgufCheckpoint {
  std::string name;   // of the first part, for messages
  GgufHeader header;  // of the first part, which has the model's keys
  // Under their GGUF names. Types other than F32, F16 and BF16 are spelled "GGUF Q4_K".
  TensorMap tensors;
  WatchedFiles files;
};

// Maps one file and parses its header.
absl::StatusOr<GgufPart> MapGgufPart(const std::filesystem::path& path);

// Calls `read_part` with the name of each part of the model, and checks that they are whole and
// belong together. `any_part` may begin with folders.
absl::StatusOr<GgufCheckpoint> JoinGgufParts(
    std::string_view any_part,
    absl::FunctionRef<absl::StatusOr<GgufPart>(const std::string& name)> read_part);

// Maps the model that `path` is the whole of, or any part of.
absl::StatusOr<GgufCheckpoint> ReadGgufCheckpoint(const std::filesystem::path& path);

// If the file is something that comes with a model, such as a vision projector, returns a sentence
// that follows its name and says so.
std::optional<std::string> DescribeGgufCompanion(const GgufHeader& header);

// Returns null unless the tensor is from a GGUF file and has no FloatType().
const GgmlType* GgmlTypeOf(const Tensor& tensor);

// Rows `first` to `first + count - 1` of a tensor from a GGUF file, as a matrix. All but its last
// axis count as rows.
Tensor GgufRows(const Tensor& tensor, int64_t first, int64_t count);

}  // namespace spillway

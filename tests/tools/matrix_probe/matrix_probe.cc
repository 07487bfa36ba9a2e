// Lets the parity tests decode matrices. For each, it prints a line that names the format, and then
// the weights as float32. A refusal goes to stderr, with exit status 1.
//
//   matrix_probe ggml FILE OUTPUTS INPUTS TYPE_ID           blocks that start at the second byte
//   matrix_probe module FOLDER OUTPUTS INPUTS BUFFERED      the checkpoint's module "m"
//   matrix_probe stack FOLDER OUTPUTS INPUTS EXPERTS        its stack "m" of two matrices an expert

#include <cstdio>
#include <memory>
#include <string>
#include <vector>

#include "engine/checkpoint/checkpoint.h"
#include "engine/formats/gguf/ggml_blocks.h"
#include "engine/formats/scaled/scaled_weight.h"

namespace spillway {
namespace {

void PrintMatrix(const std::string& format, const Matrix& matrix) {
  std::puts(format.c_str());
  std::vector<float> row(InputsOf(matrix));
  for (int output = 0; output < OutputsOf(matrix); ++output) {
    DecodeRow(matrix, output, row.data());
    std::fwrite(row.data(), sizeof(float), row.size(), stdout);
  }
}

absl::Status PrintGgml(const std::string& path, const MatrixSlot& slot, uint32_t id) {
  if (!EncodingOfGgmlType(id)) return InvalidArgument("type {} has no encoding", id);
  SPILLWAY_ASSIGN_OR_RETURN(const MappedFile file, MapFile(path));
  if (!GgmlBlocksAreFinite(id, {file.data.get() + 1, file.size - 1})) {
    return InvalidArgument("a number is not finite");
  }
  PrintMatrix("ggml", GgmlMatrix(id, {file.data, file.data.get() + 1}, slot.outputs, slot.inputs));
  return absl::OkStatus();
}

absl::Status PrintImported(const std::filesystem::path& folder, const MatrixSlot& slot,
                           int experts) {
  SPILLWAY_ASSIGN_OR_RETURN(const ConfigFile config, ConfigFile::Read(folder / "config.json"));
  SPILLWAY_ASSIGN_OR_RETURN(const auto settings, ReadQuantizationConfig(folder, config));
  SPILLWAY_ASSIGN_OR_RETURN(const TensorMap tensors, ReadCheckpoint(folder));
  TensorLookup lookup(tensors);
  const std::vector<StoredMatrix> found =
      experts > 0 ? FindScaledStack({slot, experts, 2}, settings, lookup)
                  : std::vector{FindMatrix(slot, settings, lookup).value_or(StoredMatrix())};
  SPILLWAY_RETURN_IF_ERROR(lookup.status());
  if (!lookup.Unused().empty()) return InvalidArgument("{} is unused", lookup.Unused().front());
  for (const StoredMatrix& stored : found) {
    SPILLWAY_ASSIGN_OR_RETURN(const Matrix matrix, stored.read());
    const auto* blocks = std::get_if<BlockMatrix>(&matrix);
    SPILLWAY_CHECK(blocks != nullptr ? stored.format.block == blocks->encoding
                                     : !stored.format.block);
    PrintMatrix(stored.format.Description() + (blocks != nullptr ? " in blocks" : ""), matrix);
  }
  return absl::OkStatus();
}

absl::Status RunProbe(const std::vector<std::string>& words) {
  if (words.size() != 5) return InvalidArgument("five arguments are needed");
  MatrixSlot slot{"m", std::stoi(words[2]), std::stoi(words[3])};
  const int last = std::stoi(words[4]);
  if (words[0] == "ggml") return PrintGgml(words[1], slot, last);
  if (last > 0) slot.buffers = std::make_shared<BufferPool>();
  return PrintImported(words[1], slot, words[0] == "stack" ? last : 0);
}

}  // namespace
}  // namespace spillway

int main(int argc, char** argv) {
  const absl::Status status = spillway::RunProbe({argv + 1, argv + argc});
  if (!status.ok()) std::fputs(std::string(status.message()).c_str(), stderr);
  return status.ok() ? 0 : 1;
}

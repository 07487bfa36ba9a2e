#include "tests/unit/support/import_module.h"

#include "engine/checkpoint/checkpoint.h"
#include "engine/formats/stored_matrix.h"

namespace spillway {

absl::StatusOr<Matrix> Import(const RawTensors& raw, const PlainQuantized& size,
                              const JsonMembers& settings, size_t misalignment) {
  const TempFolder folder;
  folder.Write("model.safetensors", SafetensorsBytes(raw, misalignment));
  const auto config = ConfigFile::Read(
      folder.Write("config.json", JsonObject({{"quantization_config", JsonObject(settings)}})));
  SPILLWAY_ASSIGN_OR_RETURN(const auto quantization,
                            ReadQuantizationConfig(folder.path(), config.value()));
  const TensorMap tensors = ReadCheckpoint(folder.path()).value();
  TensorLookup lookup(tensors);
  MatrixSlot slot{"m", size.outputs, size.inputs};
  if (misalignment % 2 == 1) slot.buffers = std::make_shared<BufferPool>();  // as experts are read
  const auto stored = FindMatrix(slot, quantization, lookup);
  SPILLWAY_RETURN_IF_ERROR(lookup.status());
  if (!lookup.Unused().empty()) return InvalidArgument("{} is unused", lookup.Unused().front());
  return stored.value().read();
}

}  // namespace spillway

// The libFuzzer targets for a model's files. --reader=NAME chooses one; other flags are
// libFuzzer's.

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <span>

#include "engine/checkpoint/safetensors/safetensors.h"
#include "engine/checkpoint/torch/state_dict.h"
#include "engine/checkpoint/torch/torch_file.h"
#include "engine/checkpoint/weights_files.h"
#include "engine/formats/quantization_config.h"
#include "engine/models/families/families.h"
#include "engine/models/generation_defaults.h"
#include "engine/text/tokenizer/tokenizer.h"
#include "engine/text/utf8.h"
#include "engine/weights/architecture.h"
#include "tests/unit/support/toy_tokenizers.h"

namespace spillway {
namespace {

// Writes an input as files, and returns their folder. The input is split at each "<FILE>", and the
// parts take `names` in order. An empty part leaves its file absent.
const std::filesystem::path& WriteInputFolder(std::string_view input,
                                              std::initializer_list<const char*> names) {
  constexpr std::string_view kSeparator = "<FILE>";
  static const ToyFolder kFolder;
  for (const char* name : names) {
    const std::string_view part = input.substr(0, input.find(kSeparator));
    input.remove_prefix(std::min(input.size(), part.size() + kSeparator.size()));
    std::filesystem::remove(kFolder.path() / name);
    if (!part.empty()) kFolder.Write(name, part);
  }
  return kFolder.path();
}

// ASan does not watch mapped files, so the bounds are checked here.
void CheckTensors(const absl::StatusOr<TensorMap>& tensors, size_t file_bytes) {
  if (!tensors.ok()) return;
  for (const auto& [name, tensor] : *tensors) {
    const size_t width = ElementBytes(tensor.type).value_or(1);
    const size_t span = tensor.strided ? tensor.strided->SpannedElements() * width : tensor.bytes;
    SPILLWAY_CHECK(tensor.file_offset <= file_bytes && span <= file_bytes - tensor.file_offset);
    if (tensor.FloatType()) SPILLWAY_CHECK(tensor.Floats().size() * width == tensor.bytes);
  }
}

void FuzzSafetensors(std::string_view input) {
  const auto& folder = WriteInputFolder(input, {"model.safetensors"});
  CheckTensors(ReadSafetensors(folder / "model.safetensors"), input.size());
}

void FuzzTorch(std::string_view input) {
  if (!input.starts_with("PK")) {
    ReadPickledTensors(input).IgnoreError();
  } else if (ListTorchTensors(input).ok()) {
    CheckTensors(ReadTorchFile(WriteInputFolder(input, {"model.pt"}) / "model.pt"), input.size());
  }
}

void FuzzConfig(std::string_view input) {
  const auto& folder =
      WriteInputFolder(input, {"config.json", "quantize_config.json", "generation_config.json",
                               "model.safetensors.index.json"});
  ListWeightsFiles(folder).IgnoreError();
  const absl::StatusOr<ConfigFile> config = ConfigFile::Read(folder / "config.json");
  if (!config.ok()) return;
  constexpr int kVocabulary = 1000;
  std::vector<std::string> warnings;
  if (const auto own = ConfigFile::ReadIfPresent(folder / "generation_config.json"); own.ok()) {
    ReadGenerationDefaults(*own, *config, kVocabulary, warnings).IgnoreError();
  }
  ReadQuantizationConfig(folder, *config).IgnoreError();
  // A config keeps its first fault, so this reader gets a clean one.
  ReadArchitecture(ConfigFile::Read(folder / "config.json").value()).IgnoreError();
}

void FuzzTokenizer(std::string_view input) {
  const auto tokenizer = Tokenizer::Load(WriteInputFolder(
      input, {"tokenizer.json", "tokenizer.model", "vocab.json", "merges.txt",
              "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"}));
  if (!tokenizer.ok()) return;
  for (const std::string_view text :
       {std::string_view("<s> It's the  ﬁrst 12 e\u0301 中😀\r\n</s>a_b <|endoftext|> "),
        input.substr(input.size() - std::min<size_t>(input.size(), 48))}) {
    const auto ids = (*tokenizer)->Encode(text, /*add_special_tokens=*/true);
    if (ids.ok()) SPILLWAY_CHECK(IsValidUtf8((*tokenizer)->Decode(*ids, false)));
  }
}

void (*fuzz_reader)(std::string_view) = nullptr;

}  // namespace
}  // namespace spillway

// NOLINTNEXTLINE(readability-non-const-parameter): libFuzzer sets the signature
extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  using spillway::fuzz_reader;
  for (const std::string_view flag : std::span(*argv, *argc)) {
    if (flag == "--reader=safetensors") fuzz_reader = spillway::FuzzSafetensors;
    if (flag == "--reader=torch") fuzz_reader = spillway::FuzzTorch;
    if (flag == "--reader=config") fuzz_reader = spillway::FuzzConfig;
    if (flag == "--reader=tokenizer") fuzz_reader = spillway::FuzzTokenizer;
  }
  if (fuzz_reader != nullptr) return 0;
  std::fputs("no reader is named; pass --reader=safetensors, torch, config or tokenizer\n", stderr);
  std::_Exit(2);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  spillway::fuzz_reader({reinterpret_cast<const char*>(data), size});
  return 0;
}

// The libFuzzer target for GGUF: the header, its translation, the tokenizer, and reading weights.
// "<FILE>" separates two parts.

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/checkpoint/gguf/gguf_checkpoint.h"
#include "engine/models/open_model.h"
#include "engine/text/tokenizer/gguf_tokenizer.h"

namespace spillway {
namespace {

// Weights would waste mutations, so a header that calls for few enough of them is given some.
// Positive and negative numbers each pass a different check.
absl::StatusOr<GgufPart> MapWithWeights(std::string bytes, int descriptor) {
  constexpr uint64_t kMostBytes = 256 << 10;
  const auto parsed = ParseGgufHeader(std::as_bytes(std::span(bytes)));
  if (parsed.ok() && *parsed && (*parsed)->least_file_bytes <= kMostBytes) {
    bytes.resize(std::max<size_t>(bytes.size(), (*parsed)->least_file_bytes),
                 bytes.size() % 2 == 0 ? '\x3C' : '\xBC');
  }
  SPILLWAY_CHECK(ftruncate(descriptor, 0) == 0);
  SPILLWAY_CHECK(pwrite(descriptor, bytes.data(), bytes.size(), 0) == std::ssize(bytes));
  return MapGgufPart(fmt::format("/proc/self/fd/{}", descriptor));
}

// As the hub sees a file before it fetches it.
absl::StatusOr<GgufPart> HeaderAlone(std::string_view bytes) {
  SPILLWAY_ASSIGN_OR_RETURN(auto header, ParseGgufHeader(std::as_bytes(std::span(bytes))));
  if (!header) return absl::OutOfRangeError("more is needed");
  return GgufPart{*std::move(header), {.size = SIZE_MAX}};
}

// ASan does not watch mapped files.
void MoveToHeap(Tensor& tensor) {
  SPILLWAY_CHECK(tensor.file_offset + tensor.bytes <= tensor.file->size());
  const std::shared_ptr<std::byte> copy = AllocateShared<std::byte>(tensor.bytes);
  std::copy_n(tensor.data.get(), tensor.bytes, copy.get());
  tensor.data = copy;
  tensor.mapped = false;
}

void DecodeEnds(const Matrix& matrix) {
  std::vector<float> row(InputsOf(matrix));
  for (const int output : {0, OutputsOf(matrix) - 1}) DecodeRow(matrix, output, row.data());
}

void ReadWeights(const ModelSource& source) {
  if (const auto outer = source.ReadOuter(); outer.ok()) DecodeEnds(outer->embedding);
  const ModelSpec& spec = source.spec();
  for (int index = 0; index < std::ssize(spec.layers); ++index) {
    if (const auto layer = source.ReadLayer(index); layer.ok()) {
      for (const LinearWeights* linear : LinearsOf(*layer)) DecodeEnds(linear->matrix);
    }
    if (!spec.layers[index].has_experts) continue;
    if (const auto expert = source.ReadExpert(index, spec.experts.count - 1); expert.ok()) {
      for (const Matrix* matrix : {&expert->gate, &expert->up, &expert->down}) DecodeEnds(*matrix);
    }
  }
}

void ReadText(const GgufHeader& header) {
  const auto tokenizer = LoadGgufTokenizer(header);
  if (!tokenizer.ok()) return;
  const auto ids = (*tokenizer)->Encode("ab <|end|> 12 e\u0301 中\n", /*add_special_tokens=*/true);
  if (ids.ok()) static_cast<void>((*tokenizer)->Decode(*ids, false));
}

void FuzzGguf(std::string_view input) {
  static const std::array kFiles = {memfd_create("first", 0), memfd_create("second", 0)};
  constexpr std::string_view kSeparator = "<FILE>";
  const size_t end = input.find(kSeparator);
  const bool is_split = end != input.npos;
  const std::array parts = {input.substr(0, end),
                            is_split ? input.substr(end + kSeparator.size()) : ""};
  const char* name = is_split ? "m-00001-of-00002.gguf" : "m.gguf";

  const auto remote = JoinGgufParts(
      name, [&](const std::string& part) { return HeaderAlone(parts[part == name ? 0 : 1]); });
  if (!remote.ok()) return;
  ReadText(remote->header);
  const bool is_described = OpenGgufModel(*remote).ok();

  auto local = JoinGgufParts(name, [&](const std::string& part) {
    const size_t index = part == name ? 0 : 1;
    return MapWithWeights(std::string(parts[index]), kFiles[index]);
  });
  if (!local.ok()) return;
  for (auto& [key, tensor] : local->tensors) MoveToHeap(tensor);
  const absl::StatusOr<OpenedModel> model = OpenGgufModel(*local);
  if (!model.ok()) return;
  SPILLWAY_CHECK(is_described);
  ReadWeights(*model->source);
}

}  // namespace
}  // namespace spillway

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  spillway::FuzzGguf({reinterpret_cast<const char*>(data), size});
  return 0;
}

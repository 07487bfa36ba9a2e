#include "server/grpc/kserve/request.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <map>
#include <optional>

#include "engine/text/utf8.h"
#include "server/service/errors.h"

namespace spillway {
namespace {

static_assert(std::endian::native == std::endian::little, "raw tensors are little-endian");

using InputTensor = inference::ModelInferRequest::InferInputTensor;
// The one element of each input, as a view into the request. A BOOL is one byte.
using InputValues = std::map<std::string_view, std::string_view, std::less<>>;

absl::StatusOr<std::string_view> RawElement(const InputTensor& input, std::string_view raw) {
  if (input.has_contents()) {
    return BadField(input.name(), "has contents besides raw_input_contents; send one of them");
  }
  if (input.datatype() == "BOOL") {
    if (raw.size() == 1) return raw;
    return BadField(input.name(), "has {} raw bytes; send one", raw.size());
  }
  uint32_t length = 0;
  if (raw.size() >= sizeof length) std::memcpy(&length, raw.data(), sizeof length);
  if (raw.size() == sizeof length + length) return raw.substr(sizeof length);
  return BadField(input.name(), "is not one raw string; send a 4-byte length, then the bytes");
}

absl::StatusOr<std::string_view> TypedElement(const InputTensor& input) {
  const inference::InferTensorContents& contents = input.contents();
  const bool is_bool = input.datatype() == "BOOL";
  const int count = is_bool ? contents.bool_contents_size() : contents.bytes_contents_size();
  if (count != 1) {
    return BadField(input.name(), "has {} values in {}; send one", count,
                    is_bool ? "bool_contents" : "bytes_contents");
  }
  if (is_bool) return std::string_view(contents.bool_contents(0) ? "\1" : "\0", 1);
  return std::string_view(contents.bytes_contents(0));
}

absl::Status CheckInputTensor(const InputTensor& input) {
  const auto* known = std::ranges::find(kKserveInputs, input.name(), &KserveTensor::name);
  if (known == kKserveInputs.end()) {
    return InvalidArgument(
        "the input {} is not supported; this server takes text only, in the inputs that "
        "ModelMetadata lists",
        Printable(input.name()));
  }
  if (input.datatype() != known->datatype) {
    return BadField(input.name(), "has the datatype {}; send {}", Printable(input.datatype()),
                    known->datatype);
  }
  if (!std::ranges::all_of(input.shape(), [](int64_t size) { return size == 1; })) {
    return BadField(input.name(), "must have the shape [1]; send a request for each prompt");
  }
  return absl::OkStatus();
}

absl::StatusOr<InputValues> ReadInputValues(const inference::ModelInferRequest& proto) {
  const int raw_count = proto.raw_input_contents_size();
  if (raw_count != 0 && raw_count != proto.inputs_size()) {
    return BadField("raw_input_contents", "has {} entries for {} inputs; send one for each",
                    raw_count, proto.inputs_size());
  }
  InputValues values;
  for (int i = 0; i < proto.inputs_size(); ++i) {
    const InputTensor& input = proto.inputs(i);
    SPILLWAY_RETURN_IF_ERROR(CheckInputTensor(input));
    SPILLWAY_ASSIGN_OR_RETURN(
        const std::string_view value,
        raw_count != 0 ? RawElement(input, proto.raw_input_contents(i)) : TypedElement(input));
    if (input.datatype() == "BYTES" && !IsValidUtf8(value)) {
      return BadField(input.name(), "is not valid UTF-8; encode it as that");
    }
    if (!values.emplace(input.name(), value).second) {
      return BadField(input.name(), "is given twice; send it once");
    }
  }
  if (!values.contains("text_input")) return BadField("text_input", "is missing; send the prompt");
  return values;
}

std::optional<bool> InputFlag(const InputValues& values, std::string_view name) {
  const auto found = values.find(name);
  return found == values.end() ? std::nullopt : std::optional(found->second[0] != 0);
}

absl::StatusOr<std::vector<KserveTensor>> ChooseOutputs(const inference::ModelInferRequest& proto,
                                                        const InputValues& values) {
  for (const auto& asked : proto.outputs()) {
    if (std::ranges::count(kKserveOutputs, asked.name(), &KserveTensor::name) == 0) {
      return InvalidArgument("the output {} does not exist; ModelMetadata lists those that do",
                             Printable(asked.name()));
    }
  }
  std::vector<KserveTensor> outputs;
  for (const KserveTensor& output : kKserveOutputs) {
    const auto names_it = [&](const auto& asked) { return asked.name() == output.name; };
    const bool made = output.name == "text_output" ||
                      InputFlag(values, fmt::format("return_{}", output.name)).value_or(false);
    if (made && (proto.outputs().empty() || std::ranges::any_of(proto.outputs(), names_it))) {
      outputs.push_back(output);
    }
  }
  return outputs;
}

}  // namespace

absl::StatusOr<KserveRequest> ReadKserveRequest(const inference::ModelInferRequest& proto) {
  SPILLWAY_ASSIGN_OR_RETURN(const InputValues values, ReadInputValues(proto));
  KserveRequest request;
  auto& [generation, style] = request;
  const auto settings = values.find("sampling_parameters");
  SPILLWAY_ASSIGN_OR_RETURN(generation, settings != values.end()
                                            ? ReadKserveSettings(settings->second)
                                            : ReadKserveSettings(proto.parameters()));
  SPILLWAY_ASSIGN_OR_RETURN(style.outputs, ChooseOutputs(proto, values));
  const std::string_view prompt = values.at("text_input");
  generation.model = proto.model_name();
  generation.prompts.emplace_back(std::string(prompt));
  generation.stream = InputFlag(values, "stream").value_or(false);
  if (!InputFlag(values, "exclude_input_in_output").value_or(generation.stream)) {
    if (generation.stream) {
      return BadField("exclude_input_in_output", "cannot be false when streaming; leave it out");
    }
    style.prefix = prompt;
  }
  style.with_logprobs = generation.output.logprobs.has_value();
  if (!style.with_logprobs && InputFlag(values, "return_cumulative_logprob").value_or(false)) {
    generation.output.logprobs = 0;
  }
  return request;
}

}  // namespace spillway

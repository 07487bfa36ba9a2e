#include "server/api/read_defaults.h"

#include <algorithm>
#include <array>
#include <limits>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <utility>

#include "server/api/fields.h"
#include "server/api/openai/read_conversation.h"
#include "server/api/read_settings.h"
#include "server/api/unsupported_fields.h"
#include "server/service/errors.h"
#include "server/service/settings.h"

namespace spillway {
namespace {

constexpr auto kDefaultableFields = std::to_array<std::string_view>({"temperature",
                                                                     "top_p",
                                                                     "top_k",
                                                                     "min_p",
                                                                     "repetition_penalty",
                                                                     "repeat_penalty",
                                                                     "presence_penalty",
                                                                     "frequency_penalty",
                                                                     "seed",
                                                                     "logit_bias",
                                                                     "max_tokens",
                                                                     "max_completion_tokens",
                                                                     "max_output_tokens",
                                                                     "min_tokens",
                                                                     "stop",
                                                                     "stop_token_ids",
                                                                     "chat_template_kwargs",
                                                                     "reasoning_effort",
                                                                     "reasoning",
                                                                     "thinking",
                                                                     "enable_thinking"});

}  // namespace

absl::StatusOr<ServerDefaults> ReadServerDefaults(std::string_view json) {
  const OrderedJson object = ParseOrDiscard(json);
  if (!object.is_object()) {
    return InvalidArgument("{} is not a JSON object; write it as '{{\"temperature\": 0.7}}'",
                           Printable(json));
  }
  std::optional<Fields::Fault> fault;
  const Fields fields(object, &fault);
  // A request's unknown field is ignored, but here it is more likely a slip.
  for (const std::string& key : fields.Keys()) {
    const auto is_key = [&](std::string_view name) { return name == key; };
    if (std::ranges::none_of(kDefaultableFields, is_key) &&
        std::ranges::none_of(kReasoningBudgetNames, is_key)) {
      return InvalidArgument(
          "{} cannot have a default; give fields for sampling, stopping or reasoning, or "
          "chat_template_kwargs",
          Printable(key));
    }
  }
  GenerationRequest request = ReadSettings(fields, /*fallback_max_tokens=*/std::nullopt);
  ServerDefaults defaults{.sampling = std::move(request.sampling),
                          .stopping = std::move(request.stopping),
                          .template_kwargs = ReadTemplateKwargs(fields),
                          .reasoning_budget = request.reasoning_budget};
  SPILLWAY_RETURN_IF_ERROR(Fields::ToStatus(fault));
  SPILLWAY_RETURN_IF_ERROR(CheckServerDefaults(defaults, std::numeric_limits<int>::max()));
  return defaults;
}

}  // namespace spillway

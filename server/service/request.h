#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

// Requests as a client stated them. Nothing here has been validated, so the number types are wide.
// Unset fields take the model's defaults. The API reference says what each field means.

namespace spillway {

struct PastToolCall {
  std::string id;
  std::string name;
  std::string arguments;  // JSON text
};

struct ChatMessage {
  std::string role;
  std::string content;
  std::string name;
  std::string reasoning_content;
  std::string tool_call_id;
  std::vector<PastToolCall> tool_calls;
  std::vector<size_t> part_breaks;  // offsets in `content` of the newlines that join text parts
};

// A function that the model may call.
struct Tool {
  std::string name;
  std::optional<std::string> description;
  std::string parameters;  // the text of a JSON Schema, in the client's key order, or empty
  std::optional<bool> strict;
  // Other names that the model may call this tool by, and under which the call is then reported.
  // The model is not shown them.
  std::vector<std::string> aliases;
  bool deferred = false;  // the template does not list it, since a message describes it
};

struct ToolChoice {
  enum class Mode : uint8_t { kAuto, kNone, kRequired };

  Mode mode = Mode::kAuto;
  // If this is not empty, only these tools may be called. A request for one named function is
  // kRequired, with that name and without `parallel`.
  std::vector<std::string> names;
  bool parallel = true;
};

struct Conversation {
  std::vector<ChatMessage> messages;
  std::vector<Tool> tools;
  ToolChoice tool_choice;
  std::string template_kwargs;  // the text of a JSON object, or empty
  bool add_generation_prompt = true;
  // The reply continues the last message's content, and holds only the new text. This needs
  // `add_generation_prompt` to be false.
  bool continue_final_message = false;
  bool continues_reasoning = false;  // it is that message's reasoning_content that is continued
};

using TokenIds = std::vector<int32_t>;
using Prompt = std::variant<std::string, TokenIds, Conversation>;

struct SamplingOptions {
  std::optional<double> temperature;
  std::optional<double> top_p;
  std::optional<int64_t> top_k;
  std::optional<double> min_p;
  std::optional<double> repetition_penalty;
  std::optional<double> presence_penalty;
  std::optional<double> frequency_penalty;
  std::optional<int64_t> seed;
  std::map<int64_t, double> logit_bias;
  bool states_logit_bias = false;  // it was sent, so it replaces the default even if it is empty
};

struct StoppingOptions {
  std::optional<int64_t> max_tokens;
  // Applies if neither the request nor the model sets max_tokens.
  std::optional<int64_t> fallback_max_tokens;
  std::optional<int64_t> min_tokens;
  std::vector<std::string> stop;
  TokenIds stop_token_ids;
  bool ignore_eos = false;
  bool lifts_default_limit = false;  // no default takes the place of an unset max_tokens
  // The list was sent, so it replaces the default even if it is empty.
  bool states_stop = false;
  bool states_stop_token_ids = false;
};

struct OutputOptions {
  std::optional<int64_t> logprobs;  // alternatives for each token; unset skips log-probabilities
  bool echo = false;
  bool skip_special_tokens = true;
  bool include_stop_str_in_output = false;
};

// What the answer has to look like.
struct AnswerFormat {
  enum class Kind : uint8_t { kText, kJsonObject, kJsonSchema, kRegex, kChoice };

  Kind kind = Kind::kText;
  std::string source;  // the schema, in the client's key order, or the pattern
  std::vector<std::string> choices;
  std::string param;  // the field that asked for it, for errors to name
};

struct GenerationRequest {
  std::string model;            // may be empty
  std::vector<Prompt> prompts;  // prompt i gets the choices i * n to i * n + n - 1
  std::string suffix;           // if not empty, the model writes what goes between prompt and this
  // Defaults to true for text and to false for a conversation. It does not apply to token ids.
  std::optional<bool> add_special_tokens;
  int64_t n = 1;
  SamplingOptions sampling;
  StoppingOptions stopping;
  OutputOptions output;
  AnswerFormat format;
  // A reply that is still reasoning after this many tokens is made to answer. A negative number
  // means no limit.
  std::optional<int64_t> reasoning_budget;
  std::string cache_salt;  // only requests with the same salt share cached prefixes
  bool stream = false;     // if false, there is one update, which holds whole choices
};

struct TokenizeRequest {
  std::string model;
  Prompt prompt;
  std::string suffix;
  std::optional<bool> add_special_tokens;
};

struct DetokenizeRequest {
  std::string model;
  TokenIds tokens;
  bool skip_special_tokens = false;
};

}  // namespace spillway

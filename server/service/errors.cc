#include "server/service/errors.h"

#include <algorithm>

#include "absl/strings/cord.h"

namespace spillway {
namespace {

constexpr const char* kFieldPayload = "spillway/field";
constexpr const char* kIndexPayload = "spillway/index";
constexpr const char* kMemberPayload = "spillway/member";
constexpr const char* kProblemPayload = "spillway/problem";
constexpr const char* kCodePayload = "spillway/code";
constexpr const char* kTokensPayload = "spillway/tokens";
constexpr const char* kContextPayload = "spillway/context";

std::string PayloadOf(const absl::Status& status, const char* key) {
  return std::string(status.GetPayload(key).value_or(absl::Cord()));
}

void SetPayload(absl::Status& status, const char* key, std::string_view value) {
  status.SetPayload(key, absl::Cord(absl::string_view(value.data(), value.size())));
}

absl::Status WithFieldPath(absl::Status status, const FieldPath& path) {
  SetPayload(status, kFieldPayload, path.field);
  SetPayload(status, kIndexPayload, path.index ? std::to_string(*path.index) : "");
  SetPayload(status, kMemberPayload, path.member);
  return status;
}

}  // namespace

std::string FieldPath::ToString() const {
  if (!index) return field;
  return fmt::format("{}[{}]{}{}", field, *index, member.empty() ? "" : ".", member);
}

absl::Status WithParam(absl::Status status, std::string_view param) {
  return WithFieldPath(std::move(status), {std::string(param)});
}

absl::Status WithErrorCode(absl::Status status, std::string_view code) {
  SetPayload(status, kCodePayload, code);
  return status;
}

FieldPath FieldPathOf(const absl::Status& status) {
  const std::string index = PayloadOf(status, kIndexPayload);
  return {.field = PayloadOf(status, kFieldPayload),
          .index = index.empty() ? std::nullopt : std::optional<size_t>(std::stoull(index)),
          .member = PayloadOf(status, kMemberPayload)};
}

std::string ParamOf(const absl::Status& status) { return FieldPathOf(status).ToString(); }

std::string ErrorCodeOf(const absl::Status& status) { return PayloadOf(status, kCodePayload); }

absl::Status WithPromptOverflow(absl::Status status, PromptOverflow overflow) {
  SetPayload(status, kTokensPayload, std::to_string(overflow.tokens));
  SetPayload(status, kContextPayload, std::to_string(overflow.max_context));
  return status;
}

std::optional<PromptOverflow> PromptOverflowOf(const absl::Status& status) {
  const std::string tokens = PayloadOf(status, kTokensPayload);
  if (tokens.empty()) return std::nullopt;
  return PromptOverflow{std::stoull(tokens), std::stoull(PayloadOf(status, kContextPayload))};
}

absl::Status FieldError(const FieldPath& path, std::string_view problem) {
  absl::Status error = InvalidArgument("{} {}", path.ToString(), problem);
  SetPayload(error, kProblemPayload, problem);
  return WithFieldPath(std::move(error), path);
}

absl::Status RenameField(const absl::Status& error, std::string_view param) {
  const std::string problem = PayloadOf(error, kProblemPayload);
  if (problem.empty()) return WithParam(error, param);
  return WithErrorCode(FieldError({std::string(param)}, problem), ErrorCodeOf(error));
}

std::string Printable(std::string_view text) {
  constexpr size_t kLongest = 80;
  std::string excerpt(text.substr(0, kLongest));
  std::ranges::replace_if(
      excerpt, [](unsigned char byte) { return byte < ' ' || byte > '~'; }, '?');
  return fmt::format("'{}{}'", excerpt, text.size() > kLongest ? "..." : "");
}

}  // namespace spillway

#include "engine/text/jinja/template.h"

#include "engine/text/jinja/error.h"
#include "engine/text/jinja/evaluator.h"
#include "engine/text/jinja/limits.h"
#include "engine/text/utf8.h"

namespace spillway::jinja {
namespace {

// A message can quote a client's text, of any length.
std::string ShortMessage(const Error& error) {
  constexpr size_t kMaxBytes = 500;
  std::string message;
  AppendLossyUtf8(std::string_view(error.what()).substr(0, kMaxBytes), message);
  return message;
}

}  // namespace

absl::StatusOr<Template> Template::Parse(std::string source) {
  if (source.size() > kMaxSourceBytes) {
    return InvalidArgument("it is longer than {} MiB", kMaxSourceBytes >> 20);
  }
  if (!IsValidUtf8(source)) return InvalidArgument("it is not valid UTF-8");
  Template parsed;
  int line = 1;
  try {
    parsed.block_ = ParseSource(source, line);
  } catch (const Error& error) {
    return InvalidArgument("line {}: {}", line, ShortMessage(error));
  }
  parsed.source_ = std::move(source);
  return parsed;
}

absl::StatusOr<TracedText> Template::Render(const std::function<Dict()>& variables) const {
  int line = 0;
  try {
    const Meter meter;
    return RenderBlock(block_, variables(), line);
  } catch (const RaisedError& error) {
    return InvalidArgument("the chat template refused the request: {}", ShortMessage(error));
  } catch (const Error& error) {
    return InvalidArgument("the chat template failed {}: {}; check the messages and tools",
                           line == 0 ? "on its input" : fmt::format("at line {}", line),
                           ShortMessage(error));
  }
}

}  // namespace spillway::jinja

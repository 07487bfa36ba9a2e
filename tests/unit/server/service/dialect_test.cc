#include <gtest/gtest.h>

#include <string>
#include <string_view>

#include "server/api/openai/openai.h"
#include "server/api/responses/responses.h"
#include "server/service/errors.h"

namespace spillway {
namespace {

// Returns "param|code|message" as the client that sent `body` would get them.
std::string ErrorAsSeenBy(const Dialect& dialect, std::string_view body,
                          const absl::Status& error) {
  const ServedModel model{.name = "toy"};
  const absl::Status seen =
      dialect.read_request(body, model).value().writer->RenameErrorField(error);
  return fmt::format("{}|{}|{}", ParamOf(seen), ErrorCodeOf(seen), MessageOf(seen));
}

TEST(Dialect, ChatNamesTheLegacyFieldsThatARequestUsed) {
  const absl::Status bad_name = BadField(FieldPath{"tools", 0, "function.name"}, "is odd");
  EXPECT_EQ(ErrorAsSeenBy(kChatDialect, R"({"messages": []})", bad_name),
            "tools[0].function.name||tools[0].function.name is odd");
  constexpr std::string_view kLegacy = R"({"messages": [], "functions": [{"name": "f"}]})";
  EXPECT_EQ(ErrorAsSeenBy(kChatDialect, kLegacy, bad_name),
            "functions[0].name||functions[0].name is odd");
  EXPECT_EQ(ErrorAsSeenBy(kChatDialect, kLegacy, BadField("tool_choice", "names no tools")),
            "function_call||function_call names no tools");
}

TEST(Dialect, ResponsesNamesItsOwnFields) {
  const auto seen = [](const absl::Status& error) {
    return ErrorAsSeenBy(kResponsesDialect, R"({"input": "Hi", "truncation": "auto", "tools": [
        {"type": "web_search"}, {"type": "namespace", "name": "n", "tools": [{"name": "f"}]}]})",
                         error);
  };
  EXPECT_EQ(seen(BadField(FieldPath{"tools", 0, "function.name"}, "is odd")),
            "tools[1].tools[0].name||tools[1].tools[0].name is odd");
  EXPECT_EQ(seen(BadField(FieldPath{"tools", 0}, "is large")),
            "tools[1].tools[0]||tools[1].tools[0] is large");
  EXPECT_EQ(seen(BadField(FieldPath{"messages", 3, "role"}, "is odd")), "input||input is odd");
  EXPECT_EQ(seen(BadField("max_tokens", "is low")), "max_output_tokens||max_output_tokens is low");
  EXPECT_EQ(seen(WithErrorCode(WithParam(InvalidArgument("Too long"), "messages"),
                               "context_length_exceeded")),
            "input|context_length_exceeded|Too long (truncation: auto is not supported)");
}

}  // namespace
}  // namespace spillway

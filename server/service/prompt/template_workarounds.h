#pragma once

#include <cstdint>
#include <initializer_list>

#include "engine/text/reply/reply_syntax.h"
#include "server/service/prompt/template_json.h"

namespace spillway {

// A change to a conversation without which some chat templates would refuse it or drop its text.
enum class Workaround : uint8_t {
  // Content is a list of one text part, in place of a string.
  kSystemAsParts,
  kUserAsParts,
  kAssistantAsParts,
  kToolAsParts,
  // Empty content becomes an ellipsis.
  kFillSystem,
  kFillUser,
  kFillAssistant,
  kFillTool,
  // Adjacent messages of one role are merged. Of system messages, only the leading ones are.
  kMergeSystems,
  kMergeUsers,
  kMergeAssistants,
  // An empty message is put where the template needs one.
  kAddSystemFirst,
  kAddUserFirst,
  kAddUserAfterSystem,
  kAddUserIfNone,
  kAddAssistantAfterTool,
  // A message gets the user role, and stays in its place.
  kLeadingSystemAsUser,
  kSystemAfterUserAsUser,
  kSystemAfterAssistantAsUser,
  kSystemAfterToolAsUser,
  kDeveloperAfterUserAsUser,
  kDeveloperAfterAssistantAsUser,
  kDeveloperAfterToolAsUser,
  kFunctionAsUser,
  kToolAsUser,
  kToolWithoutCallAsUser,
  // Past calls are written into their message's content.
  kCallsAsText,
};

class Workarounds {
 public:
  constexpr Workarounds() = default;
  constexpr Workarounds(std::initializer_list<Workaround> workarounds) {
    for (const Workaround workaround : workarounds)
      bits_ |= uint32_t{1} << static_cast<int>(workaround);
  }

  [[nodiscard]] bool Has(Workaround workaround) const {
    return (bits_ & Workarounds{workaround}.bits_) != 0;
  }
  [[nodiscard]] Workarounds With(Workarounds more) const {
    more.bits_ |= bits_;
    return more;
  }

 private:
  uint32_t bits_ = 0;
};

// These leave at most one system message, followed by alternating user and assistant messages.
inline constexpr Workarounds kStrictOrder = {
    Workaround::kMergeSystems,
    Workaround::kMergeUsers,
    Workaround::kMergeAssistants,
    Workaround::kAddUserFirst,
    Workaround::kAddUserAfterSystem,
    Workaround::kAddUserIfNone,
    Workaround::kAddAssistantAfterTool,
    Workaround::kSystemAfterUserAsUser,
    Workaround::kSystemAfterAssistantAsUser,
    Workaround::kSystemAfterToolAsUser,
    Workaround::kDeveloperAfterUserAsUser,
    Workaround::kDeveloperAfterAssistantAsUser,
    Workaround::kDeveloperAfterToolAsUser,
    Workaround::kFunctionAsUser,
    Workaround::kToolWithoutCallAsUser,
};

// Takes an array of messages whose content is a string. Templates do not know the developer role,
// so it becomes `system` unless a workaround says otherwise. How a message is changed depends only
// on those before it, so a conversation that grows keeps its cached prefix.
TemplateJson ApplyWorkarounds(TemplateJson messages, Workarounds workarounds,
                              const ToolSyntax& tools);

}  // namespace spillway

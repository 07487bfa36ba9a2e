#pragma once

#include <cstdint>
#include <initializer_list>

#include "engine/text/reply/reply_syntax.h"
#include "server/service/prompt/template_json.h"

namespace spillway {

// A change to a conversation that some templates need, lest they refuse it or drop a text.
enum class Repair : uint8_t {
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
  // Neighbours of one role become one message. For system messages, only the leading ones do.
  kMergeSystems,
  kMergeUsers,
  kMergeAssistants,
  // An empty message is put where the template needs one.
  kAddSystemFirst,
  kAddUserFirst,
  kAddUserAfterSystem,
  kAddUserIfNone,
  kAddAssistantAfterTool,
  // A message becomes the user's, in its place.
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

class Repairs {
 public:
  constexpr Repairs() = default;
  constexpr Repairs(std::initializer_list<Repair> repairs) {
    for (const Repair repair : repairs) bits_ |= uint32_t{1} << static_cast<int>(repair);
  }

  [[nodiscard]] bool Has(Repair repair) const { return (bits_ & Repairs{repair}.bits_) != 0; }
  [[nodiscard]] Repairs With(Repairs more) const {
    more.bits_ |= bits_;
    return more;
  }

 private:
  uint32_t bits_ = 0;
};

// These leave at most one system message, and then the user and the assistant in turn.
inline constexpr Repairs kStrictOrder = {
    Repair::kMergeSystems,
    Repair::kMergeUsers,
    Repair::kMergeAssistants,
    Repair::kAddUserFirst,
    Repair::kAddUserAfterSystem,
    Repair::kAddUserIfNone,
    Repair::kAddAssistantAfterTool,
    Repair::kSystemAfterUserAsUser,
    Repair::kSystemAfterAssistantAsUser,
    Repair::kSystemAfterToolAsUser,
    Repair::kDeveloperAfterUserAsUser,
    Repair::kDeveloperAfterAssistantAsUser,
    Repair::kDeveloperAfterToolAsUser,
    Repair::kFunctionAsUser,
    Repair::kToolWithoutCallAsUser,
};

// Takes an array of messages whose content is a string. Templates do not know the developer role,
// so it becomes `system` unless a repair says otherwise. What becomes of a message depends only on
// those before it, so a conversation that grows keeps its cached prefix.
TemplateJson RepairMessages(TemplateJson messages, Repairs repairs, const ToolSyntax& tools);

}  // namespace spillway

#include "server/service/prompt/template_traits.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <functional>
#include <nlohmann/json.hpp>
#include <ranges>
#include <string>

#include "absl/strings/ascii.h"

namespace spillway {
namespace {

constexpr std::array<std::string_view, 7> kEffortLevels = {"none", "minimal", "low", "medium",
                                                           "high", "xhigh",   "max"};

ptrdiff_t RankOfEffort(std::string_view effort) {
  return std::ranges::find(kEffortLevels, effort) - kEffortLevels.begin();
}

bool QuotesWord(std::string_view source, std::string_view word) {
  return source.find(fmt::format("'{}'", word)) != std::string_view::npos ||
         source.find(fmt::format("\"{}\"", word)) != std::string_view::npos;
}

// Returns the levels that a template distinguishes, lowest first, or none if it accepts any value.
// `render` renders one conversation at a given effort.
std::vector<std::string_view> FindKnownEfforts(
    std::string_view source,
    const std::function<absl::StatusOr<std::string>(std::string_view effort)>& render) {
  // Some templates refuse a level that they do not know, and others silently take their default.
  const absl::StatusOr<std::string> fallback = render("unheard-of");
  bool knows_fallback = !fallback.ok();
  std::vector<std::string_view> known;
  for (const std::string_view level : kEffortLevels) {
    const absl::StatusOr<std::string> text = render(level);
    const bool is_fallback = text == fallback;
    if (!text.ok() || (is_fallback && !QuotesWord(source, level))) continue;
    known.push_back(level);
    knows_fallback = knows_fallback || is_fallback;
  }
  // If no level gives the template's default, that default may be nearer than any known level.
  if (!knows_fallback) known.clear();
  return known;
}

// A probe is a conversation written as one letter for each message: System, Developer, User,
// Assistant, an assistant's Call or Broken call, Tool and Function. A lower-case letter is a
// message that need not appear in the output: an empty one, or a call.
class TemplateProber {
 public:
  TemplateProber(const ChatTemplate& chat_template, bool with_tools)
      : template_(chat_template), tools_(TemplateJson::parse(with_tools ? kTools : "null")) {}

  // Returns the text of a probe's message. It is all digits, since templates may change the case of
  // letters.
  static std::string MarkOf(size_t index) { return fmt::format("7391402{}", index); }

  [[nodiscard]] absl::StatusOr<std::string> Render(std::string_view probe, Workarounds workarounds,
                                                   const TemplateJson* kwargs = nullptr) const {
    TemplateJson messages;
    for (size_t i = 0; i < probe.size(); ++i) messages.push_back(MessageOfLetter(probe[i], i));
    messages = ApplyWorkarounds(std::move(messages), workarounds, template_.reply_syntax().tools);
    return template_.Render({.messages = &messages, .tools = &tools_, .kwargs = kwargs});
  }

  // Says whether every message appears in the output. A developer message must also stay in its
  // place and leave the start of the prompt alone, or it would invalidate the cached prefix.
  [[nodiscard]] bool Shows(std::string_view probe, Workarounds workarounds) const {
    const absl::StatusOr<std::string> text = Render(probe, workarounds);
    if (!text.ok()) return false;
    std::vector<size_t> places;
    for (size_t i = 0; i < probe.size(); ++i) {
      if (absl::ascii_islower(probe[i])) continue;
      const size_t place = text->find(MarkOf(i));
      if (place == std::string::npos && probe[i] == 'C' && ReadsCall(probe, i, workarounds))
        continue;
      places.push_back(place);
    }
    if (std::ranges::count(places, std::string::npos) > 0) return false;
    if (probe.find('D') == std::string_view::npos) return true;
    const std::string before = Render(probe.substr(0, probe.find('D')), workarounds).value_or("");
    return std::ranges::is_sorted(places) && before.find(MarkOf(0)) == places.front();
  }

 private:
  // A template that fails on a broken call does read calls, and chooses what to show of them.
  [[nodiscard]] bool ReadsCall(std::string_view probe, size_t index,
                               Workarounds workarounds) const {
    if (workarounds.Has(Workaround::kCallsAsText)) return false;
    return !Render(std::string(probe).replace(index, 1, "B"), workarounds).ok();
  }

  static constexpr const char* kTools = R"([{"type": "function", "function": {
      "name": "probe", "description": "Probes.", "parameters": {"type": "object",
      "properties": {"key": {"type": "string", "description": "A key."}}, "required": ["key"]}}}])";

  static TemplateJson MessageOfLetter(char letter, size_t index) {
    constexpr std::string_view kLetters = "SDUACBTF";
    constexpr const char* kRoleOfLetter[] = {"system",    "developer", "user", "assistant",
                                             "assistant", "assistant", "tool", "function"};
    const char kind = absl::ascii_toupper(letter);
    const bool has_text = letter == kind && kind != 'C' && kind != 'B';
    TemplateJson message = {{"role", kRoleOfLetter[kLetters.find(kind)]},
                            {"content", has_text ? MarkOf(index) : ""}};
    if (kind == 'T') message["tool_call_id"] = "000000000";
    if (kind == 'B') message["tool_calls"][0] = TemplateJson::object();
    if (kind == 'C') {
      TemplateJson& call = message["tool_calls"][0];
      call = {{"id", "000000000"}, {"type", "function"}};
      call["function"]["name"] = "probe";
      call["function"]["arguments"]["key"] = MarkOf(index);
    }
    return message;
  }

  const ChatTemplate& template_;
  TemplateJson tools_;
};

struct WorkaroundTrial {
  Workarounds workarounds;
  std::vector<std::string_view> probes;
};

// A workaround is adopted if it makes a failing probe pass. Later trials build on earlier ones.
Workarounds FindWorkarounds(const TemplateProber& prober) {
  using enum Workaround;
  const WorkaroundTrial trials[] = {
      {{kUserAsParts}, {"U"}},
      {{kAddSystemFirst}, {"U"}},
      {{kAddSystemFirst, kFillSystem}, {"U"}},
      {{kAssistantAsParts}, {"UAU"}},
      {{kFillUser}, {"uAU"}},
      {{kFillAssistant}, {"UaU"}},
      {{kMergeUsers}, {"UU", "UAUU"}},
      {{kMergeAssistants}, {"UAAU"}},
      {{kSystemAsParts}, {"SU"}},
      {{kLeadingSystemAsUser}, {"SU"}},
      {{kFillSystem}, {"sU"}},
      {{kMergeSystems}, {"SSU"}},
      {{kToolAsParts}, {"UcT"}},
      {{kToolAsUser}, {"UcT"}},
      {{kCallsAsText}, {"UCT"}},
      {{kCallsAsText, kToolAsUser}, {"UCT"}},
      {{kFillTool}, {"UCt"}},
      {{kAddAssistantAfterTool}, {"UCTU"}},
      {{kAddUserFirst}, {"AU", "CTU"}},
      {{kAddUserAfterSystem}, {"SAU", "SCTU"}},
      {{kAddUserIfNone}, {"S", "A", "SA"}},
      {{kFunctionAsUser}, {"UF", "UAF", "UAFAU"}},
      {{kToolWithoutCallAsUser}, {"UT", "UAT", "TU", "STU"}},
      {{kSystemAfterUserAsUser}, {"US", "USU", "USSAU", "SUSAU"}},
      {{kSystemAfterAssistantAsUser}, {"UAS", "UASSU", "UASAU", "SUASU"}},
      {{kSystemAfterToolAsUser}, {"UCTS", "UCTSU", "SUCTSAU"}},
      {{kDeveloperAfterUserAsUser}, {"UD", "UDU", "UDDAU", "SUDAU"}},
      {{kDeveloperAfterAssistantAsUser}, {"UAD", "UADDU", "UADAU", "SUADU"}},
      {{kDeveloperAfterToolAsUser}, {"UCTD", "UCTDU", "SUCTDAU"}},
  };
  Workarounds taken;
  for (const WorkaroundTrial& trial : trials) {
    const Workarounds more = taken.With(trial.workarounds);
    const auto is_fixed = [&](std::string_view probe) {
      return !prober.Shows(probe, taken) && prober.Shows(probe, more);
    };
    if (std::ranges::any_of(trial.probes, is_fixed)) taken = more;
  }
  return taken;
}

// True for <tool_call>, and false for words and runs of white space.
bool LooksLikeMarkup(std::string_view token) {
  const auto is_punctuation = [](char byte) {
    return !absl::ascii_isalnum(byte) && !absl::ascii_isspace(byte);
  };
  return std::ranges::any_of(token, absl::ascii_isalpha) && is_punctuation(token.front()) &&
         is_punctuation(token.back());
}

// `written` is all that the template is known to write.
std::vector<int32_t> FindFramingTokens(std::string_view written, const ReplySyntax& syntax,
                                       const Tokenizer& tokenizer) {
  const std::vector<std::string_view> markers = MarkersOf(syntax);
  std::vector<int32_t> ids;
  for (const auto& [token, id] : tokenizer.added_tokens()) {
    if (tokenizer.IsSpecial(id)) continue;
    if (std::ranges::count(markers, token) > 0 ||
        (LooksLikeMarkup(token) && written.find(token) != std::string_view::npos)) {
      ids.push_back(id);
    }
  }
  return ids;
}

}  // namespace

std::string_view NearestEffort(std::string_view effort, std::span<const std::string_view> known) {
  const ptrdiff_t wanted = RankOfEffort(effort);
  if (known.empty() || wanted == std::ssize(kEffortLevels)) return effort;
  return std::ranges::min(known | std::views::reverse, {}, [&](std::string_view level) {
    return std::abs(RankOfEffort(level) - wanted);
  });
}

absl::Status CheckTemplateShowsMessages(const ChatTemplate& chat_template) {
  const TemplateProber prober(chat_template, /*with_tools=*/false);
  const absl::StatusOr<std::string> text = prober.Render("U", FindWorkarounds(prober));
  // A template that quotes the message in a refusal has read it, and tells clients what it wants.
  const std::string shown = text.ok() ? *text : MessageOf(text.status());
  if (shown.find(TemplateProber::MarkOf(0)) != std::string::npos) return absl::OkStatus();
  if (!text.ok()) return text.status();
  return absl::FailedPreconditionError(
      "the chat template leaves a user's message out of the prompt");
}

TemplateTraits ProbeTemplate(const ChatTemplate& chat_template, const Tokenizer& tokenizer) {
  const ReplySyntax& syntax = chat_template.reply_syntax();
  const TemplateProber plain(chat_template, /*with_tools=*/false);
  const TemplateProber with_tools(chat_template, /*with_tools=*/true);
  TemplateTraits traits = {.workarounds = FindWorkarounds(plain)};
  if (syntax.tools.style != ToolStyle::kNone)
    traits.workarounds_with_tools = FindWorkarounds(with_tools);

  traits.efforts = FindKnownEfforts(chat_template.source(), [&](std::string_view effort) {
    const TemplateJson kwargs = {{"reasoning_effort", effort}, {"enable_thinking", true}};
    return plain.Render("U", traits.workarounds, &kwargs);
  });

  // The source lacks the tokens that a template puts together, as from '<|' + role + '|>'.
  std::string written = chat_template.source() + chat_template.source(/*with_tools=*/true);
  for (const std::string_view probe : {"SUAU", "UCTAU"}) {
    written += plain.Render(probe, traits.workarounds).value_or("");
    written += with_tools.Render(probe, traits.workarounds_with_tools).value_or("");
  }
  traits.framing_tokens = FindFramingTokens(written, syntax, tokenizer);
  for (const std::string_view marker : {syntax.reasoning.open, syntax.reasoning.close}) {
    const std::optional<int32_t> id = tokenizer.FindToken(marker);
    if (id && !marker.empty() && !tokenizer.IsSpecial(*id)) traits.reply_markers.push_back(marker);
  }
  return traits;
}

}  // namespace spillway

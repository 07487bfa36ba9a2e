#include "server/service/reply/choice_writer.h"

#include <algorithm>
#include <set>
#include <span>
#include <utility>

#include "absl/strings/ascii.h"
#include "server/service/prompt/continuation.h"
#include "server/service/random_ids.h"

namespace spillway {
namespace {

void AddToolsToForm(const Conversation& conversation, ReplyForm& form) {
  const ToolChoice& choice = conversation.tool_choice;
  if (choice.mode == ToolChoice::Mode::kNone) return;
  const std::set<std::string_view> chosen(choice.names.begin(), choice.names.end());
  const bool needs_types = form.syntax.tools.style == ToolStyle::kQwenXml;
  for (const Tool& tool : conversation.tools) {
    if (!chosen.empty() && !chosen.contains(tool.name)) continue;
    ParameterTypes& types = form.tools[tool.name];
    if (needs_types) types = ReadParameterTypes(tool.parameters);
    if (tool.strict.value_or(false)) {
      form.strict_tools.insert(tool.name);
    } else {
      for (const std::string& alias : tool.aliases) form.tools.emplace(alias, types);
    }
  }
}

int64_t CountCodePoints(std::string_view text) {
  return std::ranges::count_if(text, [](unsigned char byte) { return (byte & 0xC0) != 0x80; });
}

const Prompt& PromptOfChoice(const GenerationRequest& request, int index) {
  return request.prompts[index / request.n];
}

// A reply in a chat starts a text of its own, so it has no leading space to keep.
std::span<const int32_t> ContinuedTokens(const Prompt& prompt, const TokenIds& ids,
                                         const ReplyRules* rules) {
  const auto* conversation = std::get_if<Conversation>(&prompt);
  if (conversation != nullptr && conversation->add_generation_prompt) return {};
  if (rules != nullptr && rules->starts_text) return {};
  return ids;
}

// The line breaks around a marker are dropped with it, so a stop string may have them too.
std::string StopNamingMarker(const std::vector<std::string>& stops, std::string_view marker) {
  const auto found = std::ranges::find_if(stops, [&](const std::string& stop) {
    return std::string(absl::StripAsciiWhitespace(stop)) == marker;
  });
  return found == stops.end() ? "" : *found;
}

bool IsMarkerToken(const ReplyRules* rules, int32_t id) {
  return rules != nullptr && std::ranges::count(rules->marker_tokens, id) > 0;
}

// Selects the stop strings that contain a special token, or those that do not. The parser's markers
// do not count as special.
std::vector<std::string> SelectStops(std::vector<std::string> stops, bool with_special,
                                     const Tokenizer& tokenizer, const ReplyRules* rules) {
  std::erase_if(stops, [&](const std::string& stop) {
    const auto is_no_marker = [&](int32_t id) { return !IsMarkerToken(rules, id); };
    return std::ranges::any_of(tokenizer.SpecialTokensIn(stop), is_no_marker) != with_special;
  });
  return stops;
}

}  // namespace

std::shared_ptr<const ReplyRules> MakeReplyRules(const Prompt& prompt, const TokenIds& ids,
                                                 const AnswerFormat& format,
                                                 const ServedModel& model) {
  const auto* conversation = std::get_if<Conversation>(&prompt);
  if (conversation == nullptr) return nullptr;
  auto rules = std::make_shared<ReplyRules>();
  ReplyForm& form = rules->form;
  form.syntax = model.chat_template->reply_syntax();
  const ReplyStart start = StartOfReply(*conversation, ids, model);
  const bool continues = conversation->continue_final_message;
  form.phase = start.phase;
  form.continues_text = !start.written.empty();
  if (start.by_assistant || !continues) AddToolsToForm(*conversation, form);
  if (form.phase == ReasoningPhase::kAfter && form.tools.empty() && !continues) return nullptr;

  rules->starts_text = start.by_assistant && !form.continues_text;
  // A format's grammar has read that space, so what the model writes next belongs to the answer.
  if (format.kind == AnswerFormat::Kind::kText || form.phase == ReasoningPhase::kInside) {
    rules->trimmed_space = start.trimmed_space;
  }

  if (form.phase == ReasoningPhase::kAfter) form.syntax.reasoning = {};
  if (form.tools.empty()) form.syntax.tools = {};
  form.formatted = format.kind != AnswerFormat::Kind::kText &&
                   conversation->tool_choice.mode != ToolChoice::Mode::kRequired;
  form.guided = format.kind != AnswerFormat::Kind::kText ||
                conversation->tool_choice.mode == ToolChoice::Mode::kRequired ||
                std::ranges::any_of(conversation->tools,
                                    [](const Tool& tool) { return tool.strict.value_or(false); });
  for (const std::string_view marker : MarkersOf(form.syntax)) {
    if (const auto id = model.tokenizer->FindToken(marker)) rules->marker_tokens.push_back(*id);
  }
  rules->parallel_calls = conversation->tool_choice.parallel;
  return rules;
}

ChoiceWriter::ChoiceWriter(const Tokenizer& tokenizer, const GenerationRequest& request, int index,
                           const TokenIds& prompt_ids, std::shared_ptr<const ReplyRules> rules)
    : tokenizer_(&tokenizer),
      index_(index),
      output_(request.output),
      writes_json_(request.format.kind == AnswerFormat::Kind::kJsonObject ||
                   request.format.kind == AnswerFormat::Kind::kJsonSchema),
      min_tokens_(request.stopping.min_tokens.value_or(0)),
      detokenizer_(tokenizer,
                   ContinuedTokens(PromptOfChoice(request, index), prompt_ids, rules.get()),
                   output_.skip_special_tokens),
      rules_(std::move(rules)),
      special_stop_matcher_(SelectStops(request.stopping.stop, true, tokenizer, rules_.get()),
                            output_.include_stop_str_in_output),
      stop_matcher_(SelectStops(request.stopping.stop, false, tokenizer, rules_.get()),
                    output_.include_stop_str_in_output) {
  if (rules_) {
    parser_.emplace(rules_->form);
    space_to_drop_ = rules_->trimmed_space;
    stop_after_reasoning_ =
        StopNamingMarker(request.stopping.stop, rules_->form.syntax.reasoning.close);
  }
  if (!output_.echo) return;
  echo_ = Echo{.ids = prompt_ids};
  if (const auto* text = std::get_if<std::string>(&PromptOfChoice(request, index))) {
    echo_->text = *text;
  }
}

void ChoiceWriter::Write(Delivery delivery, std::vector<ReplyChoice>& pieces) {
  if (echo_ && !delivery.prompt_scores.empty()) echo_->scores = std::move(delivery.prompt_scores);
  if (finished_ || (delivery.tokens.empty() && !delivery.ending)) return;
  if (echo_) {
    pieces.push_back(EchoPrompt(*std::move(echo_)));
    echo_.reset();
  }

  const bool has_stop_token = delivery.ending && delivery.ending->reason == EndReason::kStopToken;
  for (OutputToken& token : delivery.tokens) {
    const bool is_stop_token = has_stop_token && &token == &delivery.tokens.back();
    pieces.push_back(WriteToken(std::move(token), is_stop_token));
    if (Stopped() || special_stop_matcher_.stopped()) {
      Finish(FinishReason::kStop, pieces.back());
      return;
    }
  }
  if (!delivery.ending) return;
  if (delivery.tokens.empty()) pieces.push_back({.index = index_});
  Finish(has_stop_token ? FinishReason::kStop : FinishReason::kLength, pieces.back());
}

ReplyChoice ChoiceWriter::EchoPrompt(Echo echo) {
  ReplyChoice piece{.index = index_};
  // This decoder is never flushed, since a character that the prompt leaves unfinished comes out
  // with the completion.
  Detokenizer decoder(*tokenizer_, {}, /*skip_special_tokens=*/false);
  for (size_t i = 0; i < echo.ids.size(); ++i) {
    ReplyToken& token = piece.tokens.emplace_back();
    token.id = echo.ids[i];
    token.text_offset = text_offset_;
    if (i > 0 && i <= echo.scores.size()) {
      token.logprob = echo.scores[i - 1].logprob;
      token.top = std::move(echo.scores[i - 1].top);
    }
    const bool added_by_tokenizer = i == 0 && echo.text && tokenizer_->IsSpecial(token.id) &&
                                    !echo.text->starts_with(tokenizer_->TokenBytes(token.id));
    if (added_by_tokenizer) continue;
    const std::string text = decoder.Push(token.id);
    text_offset_ += CountCodePoints(text);
    piece.text += text;
  }
  if (echo.text) {
    // The client's own text is echoed, since the tokenizer may have normalized it.
    piece.text = *std::move(echo.text);
    text_offset_ = CountCodePoints(piece.text);
    for (ReplyToken& token : piece.tokens) {
      token.text_offset = std::min(token.text_offset, text_offset_);
    }
  }
  return piece;
}

ReplyChoice ChoiceWriter::WriteToken(OutputToken token, bool is_stop_token) {
  ++generated_tokens_;
  ReplyChoice piece{.index = index_, .generated_tokens = 1};
  piece.tokens.push_back({.id = token.token,
                          .logprob = output_.logprobs ? std::optional(token.logprob) : std::nullopt,
                          .top = std::move(token.top),
                          .text_offset = text_offset_});
  const bool is_special = tokenizer_->IsSpecial(token.token);
  const bool is_dropped = is_stop_token && !output_.include_stop_str_in_output;
  const bool is_marker = IsMarkerToken(rules_.get(), token.token);
  const bool armed = MayStop() && InContent();
  if (is_special && (is_dropped || (output_.skip_special_tokens && !is_marker))) {
    const std::string text =
        special_stop_matcher_.PushHidden(tokenizer_->TokenBytes(token.token), armed);
    if (!text.empty()) WriteText(text, piece);
  } else if (!is_dropped) {
    std::string text = detokenizer_.Push(token.token, /*keep=*/is_marker);
    DropRepeatedSpace(text);
    text_offset_ += CountCodePoints(text);
    WriteText(special_stop_matcher_.Push(text, armed), piece);
  }
  if (is_dropped) return piece;
  // Reasoning comes first, so this also counts the tokens of an opening marker that the parser held
  // back.
  if (parser_ && parser_->was_reasoning()) reasoning_tokens_ = generated_tokens_;
  if (!piece.reasoning.empty()) sent_reasoning_tokens_ = generated_tokens_;
  return piece;
}

void ChoiceWriter::DropRepeatedSpace(std::string& text) {
  const size_t repeated = std::ranges::mismatch(text, space_to_drop_).in1 - text.begin();
  text.erase(0, repeated);
  space_to_drop_.remove_prefix(text.empty() ? repeated : space_to_drop_.size());
}

bool ChoiceWriter::InContent() const {
  const bool in_reasoning = parser_ && parser_->was_reasoning() && !parser_->closed_reasoning();
  return !in_reasoning && calls_ == whole_calls_;
}

void ChoiceWriter::WriteText(const std::string& text, ReplyChoice& piece) {
  if (!parser_) {
    piece.text += stop_matcher_.Push(text, MayStop());
    return;
  }
  ReplyParts parts;
  const bool was_closed = parser_->closed_reasoning();
  parser_->Push(text, parts);
  if (stop_after_reasoning_.empty() || was_closed || !parser_->closed_reasoning() || !MayStop()) {
    WriteParts(std::move(parts), piece);
    return;
  }
  for (const ReplyPart& part : parts) {
    if (part.kind == ReplyPart::Kind::kReasoning) piece.reasoning += part.text;
  }
  if (output_.include_stop_str_in_output) piece.text += rules_->form.syntax.reasoning.close;
  stopped_after_reasoning_ = true;
}

void ChoiceWriter::WriteParts(ReplyParts parts, ReplyChoice& piece) {
  for (ReplyPart& part : parts) {
    if (part.kind == ReplyPart::Kind::kCall && calls_ > 0 && !rules_->parallel_calls) {
      has_all_calls_ = true;
    }
    if (Stopped()) return;
    switch (part.kind) {
      case ReplyPart::Kind::kReasoning:
        piece.reasoning += part.text;
        break;
      case ReplyPart::Kind::kContent:
        piece.text += stop_matcher_.Push(part.text, MayStop());
        break;
      case ReplyPart::Kind::kCall:
        piece.text += stop_matcher_.Flush();
        piece.tool_calls.push_back({.index = calls_++,
                                    .id = NewCallId(rules_->form.syntax.tools.style),
                                    .name = std::move(part.text)});
        break;
      case ReplyPart::Kind::kArguments:
        if (piece.tool_calls.empty()) piece.tool_calls.push_back({.index = calls_ - 1});
        piece.tool_calls.back().arguments += part.text;
        break;
      case ReplyPart::Kind::kCallEnd:
        ++whole_calls_;
        has_all_calls_ = !rules_->parallel_calls;
        break;
    }
  }
}

void ChoiceWriter::Finish(FinishReason reason, ReplyChoice& piece) {
  WriteText(special_stop_matcher_.Push(detokenizer_.Flush(), /*armed=*/false), piece);
  WriteText(special_stop_matcher_.Flush(), piece);
  if (parser_) {
    ReplyParts parts;
    parser_->Finish(/*cut_short=*/reason == FinishReason::kLength, parts);
    if (parser_->calls_ended_reasoning()) reasoning_tokens_ = sent_reasoning_tokens_;
    WriteParts(std::move(parts), piece);
  }
  piece.text += stop_matcher_.Flush();
  if (Stopped()) reason = FinishReason::kStop;
  if (calls_ > 0 && reason == FinishReason::kStop) {
    reason = whole_calls_ == calls_ ? FinishReason::kToolCalls : FinishReason::kLength;
  }
  piece.finish = reason;
  piece.stop_string = (stop_matcher_.stopped() ? stop_matcher_ : special_stop_matcher_).match();
  if (stopped_after_reasoning_) piece.stop_string = stop_after_reasoning_;
  finished_ = true;
}

}  // namespace spillway

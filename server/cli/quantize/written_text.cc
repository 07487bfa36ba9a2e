#include "server/cli/quantize/written_text.h"

#include "engine/checkpoint/weights_names.h"
#include "server/cli/perplexity/same_tokenizer.h"

namespace spillway {
namespace {

bool SameTemplate(const absl::StatusOr<ChatTemplate>& one,
                  const absl::StatusOr<ChatTemplate>& other) {
  if (!one.ok() || !other.ok()) return one.ok() == other.ok();
  return one->source() == other->source() &&
         one->source(/*with_tools=*/true) == other->source(/*with_tools=*/true);
}

absl::Status CopyDiffers(std::string_view part) {
  return absl::InternalError(fmt::format(
      "the result's {} would not be the source's, so it was not kept; gather the source's files "
      "in one folder and try again",
      part));
}

}  // namespace

absl::Status CheckWrittenText(const std::filesystem::path& folder, const ModelPaths& source,
                              const ServedModel& source_text) {
  SPILLWAY_ASSIGN_OR_RETURN(const OpenedModel original, OpenModel(source.model, source.base));
  SPILLWAY_ASSIGN_OR_RETURN(const OpenedModel written,
                            OpenModel(folder, folder / kUnverifiedFolder));
  if (written.generation != original.generation) {
    return CopyDiffers("generation defaults");
  }
  const absl::StatusOr<ServedModel> text =
      LoadServedModel({.folder = folder, .defaults = written.generation});
  if (!text.ok() || !SameTokenizer(*text->tokenizer, *source_text.tokenizer) ||
      text->tokenizer->special_tokens() != source_text.tokenizer->special_tokens()) {
    return CopyDiffers("tokenizer");
  }
  if (!SameTemplate(text->chat_template, source_text.chat_template)) {
    return CopyDiffers("chat template");
  }
  return absl::OkStatus();
}

}  // namespace spillway

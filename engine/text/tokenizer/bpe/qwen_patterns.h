#pragma once

// The patterns by which Qwen's tokenizers split text. Qwen3.5's keeps combining marks in their
// words. Its checkpoints name Qwen2's tokenizer class all the same, and some that were saved
// through that class hold Qwen2's pattern. So, as in transformers, the model's type decides.

#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <string_view>

namespace spillway {

inline constexpr std::string_view kQwen2Regex =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

// Replaces Qwen2's pattern among `components`, if the folder's model or tokenizer is Qwen3.5's.
void UseQwen35PatternIfDue(const std::filesystem::path& folder, const nlohmann::json& config,
                           nlohmann::json& components);

}  // namespace spillway

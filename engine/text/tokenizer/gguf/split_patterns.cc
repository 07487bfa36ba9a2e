#include "engine/text/tokenizer/gguf/split_patterns.h"

#include <fmt/core.h>

#include <utility>

namespace spillway {
namespace {

constexpr const char* kContraction = "(?i:'s|'t|'re|'ve|'m|'ll|'d)";
constexpr const char* kOneDigit = R"(\p{N})";
constexpr const char* kThreeDigits = R"(\p{N}{1,3})";
constexpr const char* kWordStart = R"([^\r\n\p{L}\p{N}]?)";
constexpr const char* kSpaces = R"(\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr const char* kGpt2Words =
    R"('(?:s|t|re|ve|m|ll|d)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

// The pattern that began with GPT-4. `letters` is the inside of a class.
std::string Gpt4Words(std::string_view digits, std::string_view letters = R"(\p{L})") {
  return fmt::format(R"({0}|{1}[{2}]+|{3}| ?[^\s{2}\p{{N}}]+[\r\n]*|{4})", kContraction, kWordStart,
                     letters, digits, kSpaces);
}

// GPT-4o's pattern, in which a capital starts a word. llama.cpp sees only ASCII's capitals, but the
// models were trained with all of them.
std::string CasedWords(std::string_view digits, bool contractions) {
  const std::string suffix = contractions ? fmt::format("{}?", kContraction) : "";
  return fmt::format(R"({0}{1}*{2}+{3}|{0}{1}+{2}*{3}|{4}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{5})",
                     kWordStart, R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])",
                     R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])", suffix, digits, kSpaces);
}

// Each row has its names between spaces.
std::vector<std::pair<std::string_view, SplitPattern>> SplitPatterns() {
  const std::string llama3 = Gpt4Words(kThreeDigits);
  const std::string gpt4o = CasedWords(kThreeDigits, true);
  const std::string digit_triples = "[0-9]{3}";
  const std::string ideographs = R"([\x{800}-\x{9FA5}\x{AC00}-\x{D7FF}]+)";
  const std::string bloom = R"( ?[^(\s|.,!?…。，、।۔،)]+)";
  return {
      {" gpt-2 phi-2 mpt olmo jais trillion gigachat a.x-4.0 mellum exaone4 granite-docling ",
       {{kGpt2Words}}},
      {" smollm starcoder refact command-r codeshell exaone minerva-7b mellum2 ",
       {{kOneDigit, kGpt2Words}}},
      {" llama-bpe llama3 llama-v3 falcon3 falcon-h1 midm-2.0 lfm2 ",
       {.regexes = {llama3}, .ignores_merges = true, .adds_bos = true}},
      {" glm4 glm5 ", {.regexes = {llama3}, .ignores_merges = true}},
      {" dbrx smaug-bpe chatglm-bpe ", {{llama3}}},
      {" minicpm5 ", {.regexes = {kThreeDigits, Gpt4Words(R"(\p{N}+)")}, .ignores_merges = true}},
      {" qwen2 deepseek-r1-qwen stablelm2 megrez kormo domyn-edge hunyuan solar-open grok-2 "
       "bailingmoe bailingmoe2 ",
       {{Gpt4Words(kOneDigit)}}},
      {" qwen35 ", {{Gpt4Words(kOneDigit, R"(\p{L}\p{M})")}}},
      {" seed-coder ",
       {{fmt::format(R"({}|{}\p{{L}}+|\p{{N}}| ?[^\s\p{{L}}\p{{N}}]+|{})", kContraction, kWordStart,
                     kSpaces)}}},
      {" tekken pixtral ",
       {.regexes = {CasedWords(kOneDigit, false)}, .ignores_merges = true, .adds_bos = true}},
      {" gpt-4o llama4 minimax-m2 kanana2 talkie ", {{gpt4o}}},
      {" deepseek-v3 hunyuan-dense joyai-llm hy_v4 ",
       {{kThreeDigits, R"([\x{4E00}-\x{9FA5}\x{3040}-\x{30FF}]+)",
         std::string(R"([!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+)"
                     R"(| ?[\p{P}\p{S}]+[\r\n]*|)") +
             kSpaces}}},
      {" deepseek-coder ", {{R"([\r\n])", R"(\s?\p{L}+)", R"(\s?\p{P}+)", ideographs, kOneDigit}}},
      // Its letters are those that have a case, other than Georgian and mathematical ones.
      {" deepseek-llm ",
       {{R"([\r\n])", R"(\s?[^\P{L&}\x{10C6}-\x{10FF}\x{2D00}-\x{2D2F}\x{1D400}-\x{1DFFF}]+)",
         R"(\s?[!-/:-~\x{FF01}-\x{FF0F}\x{FF1A}-\x{FF5E}\x{2018}-\x{201F}\x{3000}-\x{3002}]+)",
         R"(\s+$)", ideographs, R"(\p{N}+)"}}},
      {" falcon ", {{R"([\p{P}$+<=>^~|`]+)", kGpt2Words, digit_triples}}},
      {" default ", {{R"([\p{P}$+<=>^~|]+)", kGpt2Words, R"(\p{N}+)", digit_triples}}},
      {" bloom poro-chat gpt3-finnish ", {{bloom}}},
      {" viking ", {{bloom, kOneDigit}}},
  };
}

}  // namespace

std::optional<SplitPattern> FindSplitPattern(std::string_view name) {
  if (name.find(' ') != std::string_view::npos) return std::nullopt;
  const std::string spaced = fmt::format(" {} ", name);
  for (auto& [names, pattern] : SplitPatterns()) {
    if (names.find(spaced) != std::string_view::npos) return std::move(pattern);
  }
  return std::nullopt;
}

}  // namespace spillway

#include "server/cli/bench/random/random_shape.h"

#include <array>

namespace spillway {
namespace {

// Name, layers, hidden size, feed-forward size, heads, KV heads, head size, vocabulary, tied head.
constexpr std::array kRandomShapes = {
    RandomShape{"qwen2-7b", 28, 3584, 18944, 28, 4, 128, 152064, false},
    RandomShape{"qwen2.5-1.5b", 28, 1536, 8960, 12, 2, 128, 151936, true},
    RandomShape{"tiny", 2, 256, 512, 4, 2, 64, 1024, false},
    // At a skew of 1.2, these shares let a layer predict 87% of the next one's experts.
    RandomShape{"qwen3-30b-a3b",
                48,
                2048,
                768,
                32,
                4,
                128,
                151936,
                false,
                RandomFamily::kQwen3Moe,
                {.count = 128, .top_k = 8, .attention_share = 0.052F, .experts_share = 0.008F}},
    RandomShape{"mixtral-8x7b",
                32,
                4096,
                14336,
                32,
                8,
                128,
                32000,
                false,
                RandomFamily::kMixtral,
                {.count = 8, .top_k = 2, .attention_share = 0.12F, .experts_share = 0.01F}},
    // Its experts have a large share, so that a wrong one shows in a test.
    RandomShape{"tiny-moe",
                3,
                256,
                256,
                4,
                2,
                64,
                1024,
                false,
                RandomFamily::kQwen3Moe,
                {.count = 16, .top_k = 4, .attention_share = 0.05F, .experts_share = 0.2F}},
    RandomShape{"qwen3.5-35b-a3b",
                40,
                2048,
                512,
                16,
                2,
                256,
                248320,
                false,
                RandomFamily::kQwen35,
                {.count = 256,
                 .top_k = 8,
                 .attention_share = 0.032F,
                 .experts_share = 0.005F,
                 .shared_expert = true},
                {.attention_interval = 4, .key_heads = 16, .value_heads = 32, .head_dim = 128}},
    // In both, attention lies between recurrent layers, so that each reads what the other wrote.
    RandomShape{"tiny-hybrid",
                4,
                256,
                512,
                4,
                2,
                64,
                1024,
                false,
                RandomFamily::kQwen35,
                {},
                {.attention_interval = 3, .key_heads = 2, .value_heads = 4, .head_dim = 64}},
    RandomShape{"tiny-hybrid-moe",
                4,
                256,
                256,
                4,
                2,
                64,
                1024,
                false,
                RandomFamily::kQwen35,
                {.count = 16,
                 .top_k = 4,
                 .attention_share = 0.25F,
                 .experts_share = 0.15F,
                 .shared_expert = true},
                {.attention_interval = 3, .key_heads = 2, .value_heads = 4, .head_dim = 64}},
};

constexpr std::array kRandomFormats = {
    RandomFormat{.name = "gptq"},
    RandomFormat{.name = "gptq-act-order", .act_order = true},
    RandomFormat{.name = "gptq-2bit", .bits = 2},
    RandomFormat{.name = "gptq-3bit", .bits = 3},
    RandomFormat{.name = "gptq-8bit", .bits = 8},
    RandomFormat{.name = "awq", .layout = RandomLayout::kAwq},
    RandomFormat{.name = "hqq", .layout = RandomLayout::kHqqAlongInputs, .group_size = 64},
    RandomFormat{.name = "hqq-axis0", .layout = RandomLayout::kHqqAlongOutputs, .group_size = 64},
    RandomFormat{.name = "q4_k_m", .layout = RandomLayout::kGgufQ4KM},
    RandomFormat{.name = "iq2_m", .layout = RandomLayout::kGgufIq2M},
    RandomFormat{.name = "nvfp4", .layout = RandomLayout::kNvfp4, .group_size = 16},
    RandomFormat{.name = "fp8", .layout = RandomLayout::kFp8, .bits = 8},
    RandomFormat{.name = "float16", .layout = RandomLayout::kDense, .bits = 16},
};

}  // namespace

std::span<const RandomShape> RandomShapes() { return kRandomShapes; }

std::span<const RandomFormat> RandomFormats() { return kRandomFormats; }

}  // namespace spillway

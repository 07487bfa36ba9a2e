#pragma once

#include <array>
#include <cstdint>

namespace spillway {

inline constexpr int kMaxTopLogprobs = 20;

// One token's penalty counts and logit bias in one row. A row lists a token at most once.
struct TokenAdjustment {
  int32_t token = 0;
  int32_t times_generated = 0;
  int32_t in_prompt = 0;
  float bias = 0;  // minus infinity bans the token
};

// A token mask is a stamp (a version number), then a bit for each token: bit t % 32 of word
// 1 + t / 32 allows token t. It lies in staging memory, where a host thread may write it after the
// op has been queued, the stamp last. So a mask can be computed while the step that needs it runs.
constexpr int MaskWords(int vocab_size) { return 1 + (vocab_size + 31) / 32; }

// How one row of logits becomes a token. In order:
//  1. a token in the prompt or generated has its logit divided (if positive, else multiplied) by
//     repetition_penalty; a generated one then loses presence_penalty, and frequency_penalty for
//     each time; then the bias is added, and the tokens that the mask leaves out are banned;
//  2. temperature 0 takes the highest logit, the lowest id among equals; otherwise logits are
//     divided by it, and top_k, then top_p over what top_k kept, then min_p cut the tail, keeping
//     tokens that tie with the last one kept;
//  3. `uniform` picks from what is left. A device may lay the tokens out in any fixed order.
struct SampleRow {
  int32_t forced_token = -1;  // if not negative, this token is scored and nothing is drawn
  int32_t slot = -1;          // if not negative, the drawn token is also put in slot_tokens[slot]
  // slot_tokens[slot] was generated too, but too recently for `adjustments` to count it.
  int32_t count_slot_token = 0;
  int32_t top_logprobs = -1;  // alternatives to report; negative skips all log-probabilities
  int32_t first_adjustment = 0;
  int32_t adjustment_count = 0;
  int32_t top_k = 0;  // 0 is unlimited
  float top_p = 1;
  float min_p = 0;
  float temperature = 1;
  float repetition_penalty = 1;
  float presence_penalty = 0;
  float frequency_penalty = 0;
  float uniform = 0;  // in [0, 1)
  const uint32_t* mask = nullptr;
  uint32_t mask_stamp = 0;  // if the mask's stamp differs when the op runs, nothing is drawn
};

// For devices that sample on the host.
inline bool MaskIsLate(const SampleRow& row) {
  return row.mask != nullptr && __atomic_load_n(row.mask, __ATOMIC_ACQUIRE) != row.mask_stamp;
}

struct TokenLogprob {
  int32_t token = 0;
  float logprob = 0;
};

// Log-probabilities are those of the raw logits. They agree between `chosen` and `top`.
struct SampleResult {
  TokenLogprob chosen;
  int32_t finite = 0;  // 0 if any raw logit was NaN or infinite; the token is then still a valid id
  int32_t mask_was_late = 0;                      // the token is then valid, but was not drawn
  std::array<TokenLogprob, kMaxTopLogprobs> top;  // likeliest first, lowest id among equals
};

struct SampleOp {
  int rows = 0;
  int vocab_size = 0;
  int stride = 0;  // between rows of logits; a multiple of 4
  const float* logits = nullptr;
  const SampleRow* settings = nullptr;
  const TokenAdjustment* adjustments = nullptr;
  int32_t* slot_tokens = nullptr;
  SampleResult* results = nullptr;
  float* workspace = nullptr;  // as large as the logits
};

}  // namespace spillway

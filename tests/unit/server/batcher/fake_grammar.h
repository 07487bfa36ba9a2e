#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "server/batcher/token_constraint.h"

namespace spillway {

// Allows about half of the fake vocabulary, chosen by all of the output so far.
inline uint32_t FakeMask(std::span<const int32_t> output) {
  uint64_t hash = 7;
  for (const int32_t token : output) hash = (hash + token + 1) * 0x9e3779b97f4a7c15;
  return static_cast<uint32_t>(hash >> 40) | 1U << (4 + output.size() % 8);  // no stop token
}

// Answers a constraint with those masks, when the test lets it.
struct FakeGrammar {
  void Answer() {
    if (constraint->masks_given() > std::ssize(*heard)) return;
    const uint32_t mask = FakeMask(*heard);
    constraint->SetMask({&mask, 1});
  }

  std::shared_ptr<std::vector<int32_t>> heard = std::make_shared<std::vector<int32_t>>();
  std::shared_ptr<TokenConstraint> constraint = std::make_shared<TokenConstraint>(
      [tokens = heard](int32_t token) { tokens->push_back(token); });
  bool answering = true;
};

}  // namespace spillway

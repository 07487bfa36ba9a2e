#pragma once

#include <cstdint>

// The allocator keeps what each thread once needed, so a few huge grammars would leave the process
// gigabytes larger for good.

namespace spillway {

// Says that work which needed so much memory has ended.
void NoteGrammarWork(int64_t peak_bytes);
// Gives freed memory back to the system if there has been heavy work since the last call.
void ReturnGrammarMemory();

}  // namespace spillway

#pragma once

#include <atomic>
#include <cstddef>
#include <memory>

namespace spillway {

// Maps a file read-only. Reading a page that was since cut from the file, or that the disk cannot
// deliver, would end the process with SIGBUS. Here it sets `failed` instead, and the whole mapping
// reads as zeros from then on. Null, with errno set, if the file cannot be mapped.
std::shared_ptr<const std::byte> MapGuarded(int descriptor, size_t bytes,
                                            std::shared_ptr<std::atomic<bool>> failed);

}  // namespace spillway

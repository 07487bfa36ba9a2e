#pragma once

#include <chrono>
#include <cstddef>

// Bounds on the gRPC port, far above what real use brings. docs/grpc.md lists them.

namespace spillway {

inline constexpr size_t kMaxGrpcConnections = 4096;
inline constexpr size_t kMaxGrpcCalls = 8192;  // and as many probes, which are counted apart
inline constexpr size_t kMaxHealthWatchers = 256;
inline constexpr int kMaxReflectionThreads = 64;  // one for each open stream
inline constexpr int kMaxGrpcMetadataBytes = 32 << 10;

// A parsed field can take a hundred times the space that it has on the wire.
inline constexpr size_t kMaxProtoFields = size_t{1} << 20;
inline constexpr size_t kMaxProbeBytes = size_t{64} << 10;
// The smallest quota for gRPC's own buffers, which hold messages until they are complete.
inline constexpr size_t kMinGrpcBufferBytes = size_t{128} << 20;

// Beyond either of these limits, a stream's further requests stay unread.
inline constexpr size_t kMaxRequestsInStream = 256;
inline constexpr size_t kMaxUnsentBytesInStream = size_t{16} << 20;

inline constexpr size_t kMaxKserveIdBytes = 1024;  // every response repeats it
inline constexpr size_t kMaxKserveSettingsBytes = size_t{1} << 20;

// Calls count their waits in ticks.
inline constexpr std::chrono::milliseconds kCallTick(100);
// gRPC takes in a whole message before it looks at the size, so only time can bound what a caller
// without the key makes it hold. A real probe's request comes with its headers.
inline constexpr std::chrono::milliseconds kUnauthenticatedRequestTimeout(200);

inline constexpr std::chrono::seconds kGrpcHandshakeTimeout(20);
inline constexpr std::chrono::seconds kGrpcIdleTimeout(300);
inline constexpr std::chrono::seconds kGrpcPingInterval(10);
inline constexpr std::chrono::seconds kGrpcPingTimeout(60);

}  // namespace spillway

#pragma once

namespace spillway {

// Sends what gRPC and Protobuf would print on stderr to the server's log instead.
void CaptureLibraryLogs();

}  // namespace spillway

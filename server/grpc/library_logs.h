#pragma once

namespace spillway {

// What gRPC and Protobuf would print can quote a client's bytes, as often as the client likes. So
// the server's log gets only where gRPC complained, once, unless GRPC_VERBOSITY asks for the text.
void CaptureLibraryLogs();

}  // namespace spillway

#pragma once

namespace spillway {

// gRPC's and Protobuf's log messages can quote a client's bytes, as often as the client likes. So
// only each message's source location is logged, once, unless GRPC_VERBOSITY asks for the text.
void CaptureLibraryLogs();

}  // namespace spillway

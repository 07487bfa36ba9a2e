#include "server/grpc/open_calls.h"

#include <grpcpp/impl/codegen/server_callback_handlers.h>
#include <grpcpp/impl/rpc_service_method.h>

#include <utility>

#include "server/grpc/grpc_limits.h"

namespace spillway {
namespace {

// Lets the service notice a stalled stream first, and count it as that.
constexpr std::chrono::seconds kStallMargin(1);

absl::Status StreamClosed() {
  return absl::UnavailableError("the server is shutting down; send unanswered requests again");
}

}  // namespace

// What protoc's plugin would generate, but with every method as a stream of bytes both ways. On the
// wire, the other kinds of method are cases of that.
class OpenCalls::MethodTable final : public grpc::Service {
 public:
  MethodTable(OpenCalls& calls, std::vector<GrpcMethod> methods) : table_(std::move(methods)) {
    using Handler = grpc::internal::CallbackBidiHandler<grpc::ByteBuffer, grpc::ByteBuffer>;
    int index = 0;
    for (const GrpcMethod& method : table_) {
      AddMethod(new grpc::internal::RpcServiceMethod(
          method.path, grpc::internal::RpcMethod::BIDI_STREAMING, nullptr));
      const auto open = [&calls, &method](grpc::CallbackServerContext* context) {
        return calls.Open(method, *context);
      };
      MarkMethodRawCallback(index++, new Handler(open));
    }
  }

 private:
  const std::vector<GrpcMethod> table_;
};

OpenCalls::OpenCalls(Service& service, std::chrono::milliseconds stall_timeout)
    : service_(service),
      ticker_(kCallTick, [this, timeout_ticks = (stall_timeout + kStallMargin) / kCallTick] {
        CatchExceptions([&] {
          for (const std::shared_ptr<Call>& call : Snapshot()) call->Tick(timeout_ticks);
        }).IgnoreError();
      }) {}

std::unique_ptr<grpc::Service> OpenCalls::Serve(std::vector<GrpcMethod> methods) {
  return std::make_unique<MethodTable>(*this, std::move(methods));
}

Call* OpenCalls::Open(const GrpcMethod& method, grpc::CallbackServerContext& context) {
  const auto call = std::make_shared<Call>(*this, method, context);
  std::unique_lock lock(calls_mutex_);
  calls_[call.get()] = call;
  const size_t count = call->is_probe() ? ++probes_ : calls_.size() - probes_;
  absl::Status admission =
      call->is_request_stream() && streams_closed_ ? StreamClosed() : absl::Status();
  lock.unlock();
  if (count > kMaxGrpcCalls) {
    admission = absl::ResourceExhaustedError(
        fmt::format("the server has its limit of {} open calls; try again later", kMaxGrpcCalls));
  }
  call->Begin(std::move(admission));
  return call.get();
}

void OpenCalls::Remove(const Call& call) {
  const std::scoped_lock lock(calls_mutex_);
  if (call.is_probe()) --probes_;
  calls_.erase(&call);
}

void OpenCalls::CloseStreams() {
  {
    const std::scoped_lock lock(calls_mutex_);
    streams_closed_ = true;
  }
  for (const std::shared_ptr<Call>& call : Snapshot()) {
    if (call->is_request_stream()) call->StopReading(StreamClosed());
  }
}

std::vector<std::shared_ptr<Call>> OpenCalls::Snapshot() {
  const std::scoped_lock lock(calls_mutex_);
  std::vector<std::shared_ptr<Call>> calls;
  calls.reserve(calls_.size());
  for (const auto& [key, call] : calls_) calls.push_back(call);
  return calls;
}

}  // namespace spillway

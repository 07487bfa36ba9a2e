#include "server/grpc/generation_calls.h"

#include <mutex>
#include <optional>
#include <utility>

#include "server/grpc/call_context.h"
#include "server/grpc/translate.h"
#include "server/service/contained.h"

namespace spillway {
namespace {

// What unary and streaming calls share. gRPC holds back every reaction until the method's handler
// has returned, so they find `generation_` set. Only an update that ends the call can come sooner.
// OnUpdate must touch no member after Finish, which lets gRPC delete the call.
template <typename Reactor>
class GenerationCall : public Reactor {
 public:
  Reactor* Start(Service& service, grpc::CallbackServerContext& context, const char* method,
                 TranslateRequest translate, bool stream) {
    if (const absl::Status access = call_.emplace(service, context, method).access; !access.ok()) {
      this->Finish(ToProto(access));
      return this;
    }
    const auto read = [this, &service, stream,
                       translate = std::move(translate)]() -> absl::StatusOr<GenerationRequest> {
      SPILLWAY_ASSIGN_OR_RETURN(const ServedModel* model, service.FindModel());
      GenerationRequest request = translate();
      request.stream = stream;
      response().set_id(NewReplyId());
      response().set_model(model->name);
      if (request.output.logprobs) logprobs_tokenizer_ = model->tokenizer.get();
      return request;
    };
    generation_ = service.Generate(read, [this](const Update& update) {
      call_->record.Observe(update);
      OnUpdate(update);
    });
    generation_->Next();
    return this;
  }

  void OnCancel() override {
    call_->record.delivered = false;
    if (generation_) generation_->Cancel();
  }
  void OnDone() override { delete this; }

 protected:
  virtual v1::GenerateResponse& response() = 0;
  virtual void OnUpdate(const Update& update) = 0;

  void FillResponse(const Update& update) { ToProto(update, logprobs_tokenizer_, response()); }
  Generation& generation() { return *generation_; }

 private:
  std::optional<CallContext> call_;
  std::shared_ptr<Generation> generation_;
  const Tokenizer* logprobs_tokenizer_ = nullptr;
};

class UnaryCall final : public GenerationCall<grpc::ServerUnaryReactor> {
 public:
  explicit UnaryCall(v1::GenerateResponse& response) : response_(response) {}

 private:
  v1::GenerateResponse& response() override { return response_; }

  void OnUpdate(const Update& update) override {
    FillResponse(update);
    Finish(ToProto(update.end.value_or(absl::OkStatus())));
  }

  v1::GenerateResponse& response_;
};

class StreamCall final : public GenerationCall<grpc::ServerWriteReactor<v1::GenerateResponse>> {
 public:
  explicit StreamCall(grpc::CallbackServerContext& context) : context_(context) {}

  void OnWriteDone(bool ok) override {
    std::unique_lock lock(mutex_);
    writing_ = false;
    const std::optional<grpc::Status> failure = failure_;
    lock.unlock();
    if (failure) {
      Finish(*failure);
    } else {
      ok ? generation().Next() : generation().Cancel();
    }
  }

 private:
  v1::GenerateResponse& response() override { return response_; }

  // Only an error comes unasked, so only an error can meet a write under way.
  void OnUpdate(const Update& update) override {
    if (update.end && !update.end->ok()) {
      Fail(*update.end);
    } else if (update.end) {
      FillResponse(update);
      StartWriteAndFinish(&response_, grpc::WriteOptions(), grpc::Status::OK);
    } else if (update.choices.empty()) {
      generation().Next();
    } else {
      FillResponse(update);
      std::unique_lock lock(mutex_);
      writing_ = true;
      lock.unlock();
      StartWrite(&response_);
    }
  }

  void Fail(const absl::Status& error) {
    // A status would queue behind what a stalled reader does not take, and hold the call open.
    if (absl::IsDeadlineExceeded(error)) context_.TryCancel();
    std::unique_lock lock(mutex_);
    if (writing_) {
      failure_ = ToProto(error);
      return;
    }
    lock.unlock();
    Finish(ToProto(error));
  }

  grpc::CallbackServerContext& context_;
  v1::GenerateResponse response_;
  std::mutex mutex_;
  bool writing_ = false;
  std::optional<grpc::Status> failure_;  // waits for the write
};

class OffloadedCall final : public grpc::ServerUnaryReactor {
 public:
  OffloadedCall(Service& service, grpc::CallbackServerContext& context, const char* method)
      : call_(service, context, method) {}

  grpc::ServerUnaryReactor* Start(Service& service, std::function<absl::Status()> answer) {
    if (call_.access.ok()) {
      service.Offload([this, answer = std::move(answer)] { End(Contained(answer)); });
    } else {
      End(call_.access);
    }
    return this;
  }

  void OnCancel() override { call_.record.delivered = false; }
  void OnDone() override { delete this; }

 private:
  void End(const absl::Status& status) {
    call_.record.code = status.code();
    Finish(ToProto(status));
  }

  CallContext call_;
};

}  // namespace

grpc::ServerUnaryReactor* StartUnaryCall(Service& service, grpc::CallbackServerContext& context,
                                         const char* method, TranslateRequest translate,
                                         v1::GenerateResponse& response) {
  return (new UnaryCall(response))
      ->Start(service, context, method, std::move(translate), /*stream=*/false);
}

grpc::ServerWriteReactor<v1::GenerateResponse>* StartStreamCall(
    Service& service, grpc::CallbackServerContext& context, const char* method,
    TranslateRequest translate) {
  return (new StreamCall(context))
      ->Start(service, context, method, std::move(translate), /*stream=*/true);
}

grpc::ServerUnaryReactor* StartOffloadedCall(Service& service, grpc::CallbackServerContext& context,
                                             const char* method,
                                             std::function<absl::Status()> answer) {
  return (new OffloadedCall(service, context, method))->Start(service, std::move(answer));
}

}  // namespace spillway
